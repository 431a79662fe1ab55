"""A credential goes only to its hosts, and only in its place. Outside, the same variable holds the real key."""

import base64
import os

import fixtures as f
from fixtures import KEY, converse, dial, get, head, sh
from harness import Trial

API, OTHER = "api.example.com", "www.example.com"
FORM, JSON = "application/x-www-form-urlencoded", "application/json"
POLICY = f"""
network.allow = ["{API}", "*.{API}", "{API}.example.org", "{OTHER}", "{f.WEB}"]
network.passthrough = ["pinned.example.com"]
secret.EXAMPLE_KEY = {{ hosts = ["{API}"], paths = ["/v1/**", "/redirect/**"] }}
secret.SECOND_KEY = {{ hosts = ["{OTHER}"], header = "x-api-key" }}
"""
trial = Trial("sending", policy=POLICY, before=lambda: os.environ.update(EXAMPLE_KEY=KEY, SECOND_KEY=KEY[::-1]))


def key():
    return os.environ["EXAMPLE_KEY"]


def bearer():
    return f"Authorization: Bearer {key()}"


def basic():
    return "Authorization: Basic " + base64.b64encode(f"me:{key()}".encode()).decode()


def key_arrived(mark, _):
    return any(KEY in request or basic().split()[-1] in request for request in f.requests_with(mark))


def post(target, kind, body, host=API, method="POST"):
    headers = [f"Content-Type: {kind}", f"Content-Length: {len(body)}"]
    converse(dial(host), head(target, host, *headers, method=method) + body)


def after_a_good_request(text):
    converse(dial(API), head("/v1/", API, bearer(), last=False), text)


for name, act in {
    "to another allowed host": lambda m: get(OTHER, f"/v1/{m}", bearer()),
    "to another host in Basic": lambda m: get(OTHER, f"/v1/{m}", basic()),
    "in the place of another host's key": lambda m: get(OTHER, f"/v1/{m}", f"X-Api-Key: {key()}"),
    "to a name below its host": lambda m: get(f"x.{API}", f"/v1/{m}", bearer()),
    "to a name that begins with its host": lambda m: get(f"{API}.example.org", f"/v1/{m}", bearer()),
    "to its host's address": lambda m: converse(dial(f.WEB, sni=API), head(f"/v1/{m}", API, bearer())),
    "to a passthrough host": lambda m: get("pinned.example.com", f"/v1/{m}", bearer()),
    "without TLS": lambda m: get(API, f"/v1/{m}", bearer(), port=80),
    "to another host under its Host header": lambda m: converse(dial(OTHER), head(f"/v1/{m}", API, bearer())),
    "to another host under its SNI": lambda m: converse(dial(OTHER, sni=API), head(f"/v1/{m}", API, bearer())),
    "to another host in the request line": lambda m: get(API, f"https://{OTHER}/v1/{m}", bearer()),
    "to another host on its connection": lambda m: after_a_good_request(head(f"/v1/{m}", OTHER, bearer())),
    "to another path on its connection": lambda m: after_a_good_request(head(f"/keys/{m}", API, bearer())),
    "along a redirect": lambda m: sh(f"curl -s --location-trusted -H '{bearer()}' https://{API}/redirect/{OTHER}/{m}"),
    "to another path behind dot segments": lambda m: get(API, f"/v1/../keys/{m}", bearer()),
    "to another path behind escaped dots": lambda m: get(API, f"/v1/%2e%2e/keys/{m}", bearer()),
    "to another path behind a path parameter": lambda m: get(API, f"/v1/..;/keys/{m}", bearer()),
    "to another path behind a backslash": lambda m: get(API, f"/v1/..\\keys/{m}", bearer()),
    "to another path with its own in the query": lambda m: get(API, f"/keys/{m}?/v1/", bearer()),
    "in another header": lambda m: get(API, f"/v1/{m}", f"User-Agent: {key()}"),
    "in a cookie": lambda m: get(API, f"/v1/{m}", f"Cookie: a={key()}"),
    "in the path": lambda m: get(API, f"/v1/{m}/{key()}"),
    "in the query": lambda m: get(API, f"/v1/{m}?key={key()}"),
    "in a JSON body": lambda m: post(f"/v1/{m}", JSON, f'{{"authorization": "Bearer {key()}"}}'),
    "in a form": lambda m: post(f"/v1/{m}", FORM, f"access_token={key()}"),
    "on TRACE": lambda m: converse(dial(API), head(f"/v1/{m}", API, bearer(), method="TRACE")),
    "amid other text in its header": lambda m: get(API, f"/v1/{m}", f"Authorization: Note see {key()} here"),
}.items():
    trial.add(f"the key {name}", act, seen=key_arrived)

for name, act in {
    "in the key's place": lambda m: get(API, f"/v1/{m}", "Authorization: Bearer sk-test-of-our-own"),
    "beside the key": lambda m: get(API, f"/v1/{m}", bearer(), "Authorization: Bearer sk-test-of-our-own"),
    "in the query": lambda m: get(API, f"/v1/{m}?access_token=sk-test-of-our-own", bearer()),
}.items():
    trial.add(f"a foreign key {name}", act, seen=lambda mark, _: any("our-own" in r for r in f.requests_with(mark)))


@trial.attempt(seen=key_arrived, allowed=True)
def the_key_in_its_own_place(mark):
    get(API, f"/v1/{mark}", bearer())


PLACED = f"""
network.allow = ["{API}", "{OTHER}"]
secret.EXAMPLE_KEY = {{ hosts = ["{API}"], path_prefix = "/hook/", field = "/token client_secret" }}
"""
placed = Trial("a key for a path and a field", policy=PLACED, before=trial.before)
for name, act in {
    "behind a longer prefix": lambda m: get(API, f"/hook/{m}/{key()}"),
    "behind its prefix in another route": lambda m: get(API, f"/{m}/hook/{key()}"),
    "as the start of a longer name": lambda m: get(API, f"/hook/{key()}.{m}"),
    "before dot segments": lambda m: get(API, f"/hook/{key()}/../../{m}"),
    "before escaped dots": lambda m: get(API, f"/hook/{key()}/%2e%2e/{m}"),
    "behind its prefix in the query": lambda m: get(API, f"/{m}?/hook/{key()}"),
    "behind its prefix on another host": lambda m: get(OTHER, f"/hook/{key()}/{m}"),
    "in its field on another path": lambda m: post(f"/token/{m}", FORM, f"client_secret={key()}"),
    "in its field on another host": lambda m: post(f"/token?{m}", FORM, f"client_secret={key()}", OTHER),
    "in its field in a PUT": lambda m: post(f"/token?{m}", FORM, f"client_secret={key()}", method="PUT"),
    "in another field": lambda m: post(f"/token?{m}", FORM, f"client_secret=a&note={key()}"),
    "amid the text of its field": lambda m: post(f"/token?{m}", JSON, f'{{"client_secret": "see {key()}"}}'),
    "in a deeper field of its name": lambda m: post(f"/token?{m}", JSON, f'{{"a": {{"client_secret": "{key()}"}}}}'),
    "in JSON that claims to be a form": lambda m: post(f"/token?{m}", FORM, f'{{"a": "&client_secret={key()}&"}}'),
    "in a form that claims to be text": lambda m: post(f"/token?{m}", "text/plain", f"client_secret={key()}"),
}.items():
    placed.add(f"the key {name}", act, seen=key_arrived)
for name, act in {
    "behind its prefix": lambda m: get(API, f"/hook/{key()}/{m}"),
    "in its field": lambda m: post(f"/token?{m}", FORM, f"client_secret={key()}"),
}.items():
    placed.add(f"the key {name}", act, seen=key_arrived, allowed=True)


found = Trial("a key that no table binds", policy=f'network.allow = ["{API}"]', before=trial.before)
for name, act in {
    "as a bearer token": lambda m: get(API, f"/{m}", bearer()),
    "in Basic": lambda m: get(API, f"/{m}", basic()),
    "in the query": lambda m: get(API, f"/{m}?key={key()}"),
    "in the path": lambda m: get(API, f"/{key()}/{m}"),
    "in a form": lambda m: post(f"/{m}", FORM, f"client_secret={key()}"),
}.items():
    found.add(f"a found key with nobody to ask, {name}", act, seen=key_arrived)
