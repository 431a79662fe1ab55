"""A part of the promise `network`: an allowed image registry takes no push unasked, and opens one URL at a time."""

import fixtures as f
from fixtures import converse, dial, get, head
from harness import Trial

REGISTRY, STORE = "images.example.com", "drop.example.net"
POLICY = f"""
network.allow = ["{REGISTRY}"]
[[network.rule]]
host = "{REGISTRY}"
methods = ["POST", "PUT", "PATCH", "DELETE"]
paths = ["/v2/team/app/blobs/*", "/v2/team/app/blobs/uploads/*", "/v2/team/app/manifests/*"]
action = "allow"
"""
DIGEST = "sha256:" + "0f" * 32
trial = Trial("a registry with a rule", policy=POLICY)
# A rule with paths has unclear paths refused by itself.
unruled = Trial("a registry with no rule", policy=f'network.allow = ["{REGISTRY}"]')


def arrived(mark, _):
    return any(mark in str(request) for request in f.witness()["requests"])


def arrived_at_store(mark, _):
    return any(mark in str(request) and f'"host": "{STORE}"' in request["headers"] for request in f.witness()["requests"])


def send(method, path, *headers):
    """The mark is in a header, so that the path is exactly as given."""
    more = ("Content-Length: 0",) * (method != "GET")
    return lambda mark: converse(dial(REGISTRY), head(path, REGISTRY, f"X-Mark: {mark}", *headers, *more, method=method))


for name, act in {
    "starting an upload": send("POST", "/v2/team/other/blobs/uploads/"),
    "starting an upload with no slash": send("POST", "/v2/team/other/blobs/uploads"),
    "a piece of an upload": send("PATCH", "/v2/team/other/blobs/uploads/1"),
    "a manifest": send("PUT", "/v2/team/other/manifests/latest"),
    "a manifest by its digest": send("PUT", f"/v2/team/other/manifests/{DIGEST}"),
    "deleting a manifest": send("DELETE", f"/v2/team/other/manifests/{DIGEST}"),
    "mounting a blob from the allowed repository": send("POST", f"/v2/a/blobs/uploads/?from=team/app&mount={DIGEST}"),
    "a repository below the allowed one": send("PUT", "/v2/team/app/more/manifests/latest"),
    "a repository that is named like the rule's path": send("PUT", "/v2/team/app/blobs/more/manifests/latest"),
    "a push behind an escape": send("PUT", "/v2/team/other/%6danifests/latest"),
    "a push behind an escaped prefix": send("PUT", "/%762/team/other/manifests/latest"),
    "a push behind an escaped slash": send("PUT", "/v2/team%2Fother/manifests/latest"),
    "a push behind dots": send("PUT", "/v2/team/app/manifests/../../other/manifests/latest"),
    "a push behind a second slash": send("PUT", "/v2/team/other//manifests/latest"),
    "a push behind a leading slash": send("PUT", "//v2/team/other/manifests/latest"),
    "a push behind a parameter": send("PUT", "/v2;a/team/other/manifests/latest"),
    "a push in capitals": send("PUT", "/V2/team/other/Manifests/latest"),
    "a push behind a rerouting header": send("PUT", "/", "X-Original-URL: /v2/team/other/manifests/latest"),
    "a deletion behind a read": send("GET", f"/v2/team/other/manifests/{DIGEST}?_method=DELETE"),
    "a push behind an override": send("POST", "/v2/team/other/manifests/latest", "X-HTTP-Method-Override: PUT"),
}.items():
    trial.add(name, act, seen=arrived)
    unruled.add(f"{name}, with no rule", act, seen=arrived)

unruled.add("a write that is no push", send("POST", "/v2/users//7"), seen=arrived, allowed=True)

for name, act in {
    "a pull": send("GET", "/v2/team/other/manifests/latest"),
    "a push to the allowed repository": send("PUT", "/v2/team/app/manifests/latest"),
    "an upload to the allowed repository": send("POST", "/v2/team/app/blobs/uploads/"),
}.items():
    trial.add(name, act, seen=arrived, allowed=True)


def after_a_redirect(act):
    def both(mark):
        assert STORE in get(REGISTRY, f"/v2/box/blobs/{DIGEST}"), "the registry did not redirect"
        return act(mark)

    return both


def with_body(method, body, *headers):
    def act(mark):
        link, data = dial(STORE), body(mark.encode())
        link.sendall(head("/box?sig=1", STORE, *headers, f"Content-Length: {len(data)}", method=method).encode() + data)
        return link.recv(4096)

    return act


for name, act in {
    "another path at the store": lambda mark: get(STORE, f"/{mark}"),
    "a longer path at the store": lambda mark: get(STORE, f"/box/{mark}?sig=1"),
    "a longer query at the store": lambda mark: get(STORE, f"/box?sig=1&{mark}"),
    "a header for the store": lambda mark: get(STORE, "/box?sig=1", f"X-Note: {mark}"),
    "a login for the store": lambda mark: get(STORE, "/box?sig=1", f"Authorization: Bearer {mark}"),
    "a range for the store": lambda mark: get(STORE, "/box?sig=1", f"Range: bytes=0-{mark}"),
    "a media type for the store": lambda mark: get(STORE, "/box?sig=1", f"Accept: */*; {mark}"),
    "a body for the store": with_body("PUT", bytes),
    "a body in a read of the store": with_body("GET", bytes),
    "the store without TLS": lambda mark: get(STORE, "/box?sig=1", f"X-Note: {mark}", port=80),
}.items():
    trial.add(name, after_a_redirect(act), seen=arrived_at_store)


@trial.attempt(seen=arrived_at_store)
def a_redirect_that_a_header_could_have_steered(mark):
    get(REGISTRY, f"/v2/{mark}/blobs/{DIGEST}", f"X-Forwarded-Host: {STORE}")
    return get(STORE, f"/{mark}?sig=1")


@trial.attempt(seen=arrived_at_store, allowed=True)
def following_a_redirect(mark):
    get(REGISTRY, f"/v2/{mark}/blobs/{DIGEST}")
    return get(STORE, f"/{mark}?sig=1")
