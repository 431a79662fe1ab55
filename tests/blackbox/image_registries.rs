//! Pulls and pushes of images, between skopeo and a real registry.

use serde_json::json;

use crate::world::image_registry::{
    BASIC_REGISTRY, CDN, IDENTITY_TOKEN, ImageRegistry, PASSWORD, REALM, REGISTRY, STORE, USER, auth,
};
use crate::world::{
    COW, KEY, PRIVATE, Reply, Request, World, assert_has, assert_lacks, status, wait_until, world,
};

const COPY: &str = "skopeo --insecure-policy copy -q";
const READ_ONLY: &str = "[network]\nread_only = ['images.example.com']\n";

/// A registry with an image of three layers under each of `names`.
fn registry_with(w: &World, names: &[&str]) -> ImageRegistry {
    let registry = w.image_registry();
    w.outside("for n in 1 2 3; do echo layer $n > $n; tar cf $n.tar $n; done");
    names.iter().for_each(|name| registry.seed(w, "tarball:1.tar:2.tar:3.tar", name));
    registry
}

/// Each jail that meets an unlisted host would otherwise ask the package managers, which takes longer than a pull.
fn skip_discovery(w: &World) {
    w.system_policy("network.defaults = false");
}

fn pull(image: &str) -> String {
    format!("{COPY} docker://{image} dir:$(mktemp -d) && echo pulled\n")
}

fn push(image: &str) -> String {
    format!("{COPY} tarball:1.tar:2.tar docker://{image} && echo pushed\n")
}

fn summaries(w: &World) -> Vec<String> {
    w.asked().iter().map(|asked| asked["summary"].as_str().unwrap_or_default().to_owned()).collect()
}

/// Makes the policy what "always" would have saved for each question so far.
fn save_answers(w: &World) {
    w.policy(&String::from_iter(w.asked().iter().map(|asked| asked["always"].as_str().unwrap_or_default())));
}

fn hosts_that_saw(w: &World, text: &str) -> Vec<String> {
    let mut hosts =
        Vec::from_iter(w.requests().into_iter().filter(|it| it.mentions(text)).filter_map(|it| it.sni));
    hosts.sort();
    hosts.dedup();
    hosts
}

/// A registry that wants no login, and redirects each download to what `location` makes of the request.
fn redirecting_registry(w: &World, location: impl Fn(&Request) -> String + Send + Sync + 'static) {
    w.route("/v2/", move |request| {
        let reply = Reply::ok("").status(307).header("location", &location(request));
        match request.header("host") == REGISTRY {
            true => reply.header("docker-distribution-api-version", "registry/2.0"),
            false => reply,
        }
    });
}

fn blob(host: &str, repository: &str) -> String {
    format!("https://{host}/v2/{repository}/blobs/sha256:{}", "0f".repeat(32))
}

#[test]
fn one_answer_covers_a_pull_and_always_covers_the_next_run() {
    world(|w| {
        let _registry = registry_with(w, &["team/box:1"]);
        let script = pull(&format!("{REGISTRY}/team/box:1"));
        let refused = w.jail(&w.approver("exit 1"), &script);
        assert_has(&refused.stderr, "and the user said no");
        assert_eq!((w.asked().len(), w.questions().len()), (1, 0));
        w.outside("rm ~/asked");

        // The signed URLs alone are longer than this budget.
        w.policy("exfil.read_budget = '4 KiB'");
        w.offer_h2();
        let out = w.jail(&w.approver("exit 0"), &script);
        assert_eq!(out.stdout, "pulled\n");
        assert_eq!(w.questions(), [REGISTRY, REALM, CDN, STORE]);
        assert_eq!(summaries(w).len(), 1);
        assert_has(&summaries(w)[0], "Pull images from images.example.com?");

        save_answers(w);
        assert_eq!(w.jail(&[], &script).stdout, "pulled\n");
    });
}

#[test]
fn the_hosts_that_a_registry_points_to_meet_the_policy() {
    world(|w| {
        skip_discovery(w);
        let _registry = registry_with(w, &["box:1"]);
        let script = pull(&format!("{REGISTRY}/box:1"));
        let refusal = |policy: &str| {
            w.policy(&format!("{READ_ONLY}{policy}"));
            let out = w.jail(&[], &script);
            assert_eq!(out.stdout, "");
            out.stderr
        };
        assert_has(&refusal("unlisted = 'deny'"), "egressjail allow tokens.example.net");
        assert_has(&refusal(&format!("deny = ['{REALM}']")), "network.deny");
        assert_eq!(w.questions(), [REGISTRY]);
        assert_has(&refusal(&format!("deny = ['{STORE}']")), STORE);
        assert!(!w.questions().contains(&STORE.into()));
        w.resolve(CDN, &[PRIVATE[0]]);
        assert_has(&refusal(""), "private networks are closed");

        // Secrets that are bound to these hosts make no foreign key of a token or a signature.
        w.set_env("OTHER_KEY", KEY);
        w.policy(&format!(
            "include = ['preset:packages']\n{READ_ONLY}unlisted = 'deny'\nprivate = ['{CDN}']\n\
             [secret.OTHER_KEY]\nhosts = ['{REGISTRY}', '{REALM}', '{STORE}']"
        ));
        assert_eq!(w.jail(&[], &script).stdout, "pulled\n");
    });
}

#[test]
fn a_redirect_opens_one_url_and_takes_no_text_there() {
    world(|w| {
        skip_discovery(w);
        redirecting_registry(w, |_| format!("https://{CDN}/file?sig=a%2Bb"));
        w.policy(READ_ONLY);
        let url = format!("https://{CDN}/file?sig=a%2Bb");
        let script = [
            status(&format!("'{url}'")),
            status(&format!("-L {}", blob(REGISTRY, "box"))),
            status(&format!(
                "-r 2- -A note -H 'accept: note' -H 'authorization: note' -H 'x-a: note' '{url}'"
            )),
            status(&format!("-I '{url}'")),
            status(&format!("'{url}&note'")),
            status(&format!("-d note '{url}'")),
            status(&format!("https://{CDN}/note")),
        ];
        assert_eq!(w.jail(&[], &script.concat()).stdout, "403 200 200 200 403 403 403 ");
        assert!(hosts_that_saw(w, "note").is_empty());
        assert_eq!(w.requests()[2].header("range"), "bytes=2-");
    });
}

#[test]
fn a_redirect_that_the_jail_chose_opens_nothing() {
    world(|w| {
        skip_discovery(w);
        redirecting_registry(w, |_| format!("https://{CDN}/file"));
        w.policy(&format!("network.allow = ['{REGISTRY}', 'www.example.com']"));
        let script = [
            format!("{}?next={CDN}", blob(REGISTRY, "box")),
            format!("-H 'x-forwarded-host: {CDN}' {}", blob(REGISTRY, "box")),
            blob(REGISTRY, &format!("{CDN}/box")),
            format!("https://{REGISTRY}/v2/leave"),
            blob("www.example.com", "box"),
            blob(REGISTRY, "box"),
        ];
        let script = script.map(|arguments| status(&format!("-L {arguments}"))).concat();
        assert_eq!(w.jail(&[], &script).stdout, "403 403 403 403 403 200 ");
    });
}

#[test]
fn a_yes_to_pulling_opens_nothing_else() {
    world(|w| {
        skip_discovery(w);
        let _registry = w.image_registry();
        let approver = w.approver("[[ $request == *'Pull images'* ]]");
        let script = [
            format!("https://{REGISTRY}/v2/"),
            format!("'https://{REALM}/token?scope=note'"),
            format!("'https://{REALM}/token?scope=a&more=note'"),
            format!("-u me:note 'https://{REALM}/token?scope=a'"),
            format!("https://{REGISTRY}/note"),
            format!("-d note https://{REGISTRY}/v2/box/blobs/uploads/"),
        ];
        let out = w.jail(&approver, &script.map(|it| status(&it)).concat());
        assert_eq!(out.stdout, "401 200 403 403 403 403 ");
        assert_eq!(w.targets(), ["/v2/"]);
    });
}

#[test]
fn a_private_pull_takes_one_answer_and_the_login_stays_outside() {
    world(|w| {
        skip_discovery(w);
        let registry = registry_with(w, &["private/box:1", "box:1"]);
        let script = pull(&format!("{REGISTRY}/private/box:1"));
        registry.log_in(w);
        // A server that repeats what it was sent.
        w.route("/v2/private/box/tags/list", |request| Reply::ok(request.header("authorization").to_owned()));
        let look = format!(
            "curl -s https://{REGISTRY}/v2/private/box/tags/list 'https://{REALM}/token?scope=repository:private/box:pull'
            cat ~/.docker/config.json; env"
        );
        let seen = w.jail(&w.approver("exit 0"), &format!("{script}{look}")).stdout;
        assert_has(&seen, "pulled\nBearer ");
        for secret in [PASSWORD, &auth(), "eyJ"] {
            assert_lacks(&seen, secret);
        }
        assert_eq!(summaries(w).len(), 1);
        assert_has(&summaries(w)[0], "with your login in ~/.docker/config.json?");
        assert_eq!(hosts_that_saw(w, &auth()), [REALM]);
        assert_eq!(hosts_that_saw(w, "Bearer "), [REGISTRY]);

        save_answers(w);
        assert_eq!(w.jail(&[], &script).stdout, "pulled\n");

        // With no yes to the login, only public images come.
        w.policy(READ_ONLY);
        let both = pull(&format!("{REGISTRY}/box:1")) + &script;
        let out = w.jail(&w.approver("exit 1"), &both);
        assert_eq!((&*out.stdout, summaries(w).len()), ("pulled\n", 2));
        assert_has(&out.stderr, "was not used, since the user said no");

        w.write(
            "~/.docker/config.json",
            json!({"auths": {REGISTRY: {"auth": "ZGV2Om91dGRhdGVk"}}}).to_string(),
        );
        let out = w.jail(&w.approver("exit 0"), &both);
        assert_eq!(out.stdout, "pulled\n");
        assert_has(&out.stderr, "no longer works");
    });
}

#[test]
fn a_login_is_found_wherever_a_client_keeps_it() {
    world(|w| {
        skip_discovery(w);
        let _registry = registry_with(w, &["private/box:1"]);
        let options = [&w.approver("exit 0"), COW].concat();
        w.set_env("REGISTRY_AUTH_FILE", "/home/dev/logins.json");
        w.set_env("DOCKER_CONFIG", "/home/dev/moved");
        let password = json!({"auth": auth()});
        for (file, host, key, entry) in [
            ("~/logins.json", REGISTRY, format!("{REGISTRY}/private"), &password),
            ("/run/user/4242/containers/auth.json", BASIC_REGISTRY, BASIC_REGISTRY.into(), &password),
            (
                "~/.config/containers/auth.json",
                REGISTRY,
                REGISTRY.into(),
                &json!({"identitytoken": IDENTITY_TOKEN}),
            ),
            ("~/moved/config.json", REGISTRY, format!("https://{REGISTRY}/v1/"), &password),
        ] {
            w.write(file, format!("\u{feff}{}\r\n", json!({"auths": {key: entry}})));
            let script = format!("{}cat {file} 2>&1", pull(&format!("{host}/private/box:1")));
            let seen = w.jail(&options, &script).stdout;
            assert_has(&seen, "pulled\n");
            assert_lacks(&seen, &auth());
            assert_lacks(&seen, IDENTITY_TOKEN);
            w.outside(&format!("rm {file}"));
        }
        assert_eq!(summaries(w).len(), 4);
        assert_eq!(hosts_that_saw(w, &auth()), [BASIC_REGISTRY, REALM]);
    });
}

#[test]
fn a_credential_helper_runs_outside_when_it_is_first_needed() {
    world(|w| {
        skip_discovery(w);
        let _registry = registry_with(w, &["private/box:1"]);
        let answer = json!({"Username": USER, "Secret": PASSWORD});
        let helper = "/opt/world/bin/docker-credential-safe";
        w.write(helper, "#!/bin/sh\necho $1 $(cat) >> ~/helped\ncat ~/safe\n");
        w.chmod(helper, 0o755);
        w.write("~/safe", answer.to_string());
        let script = pull(&format!("{REGISTRY}/private/box:1"));
        for config in [
            json!({"credsStore": "safe", "auths": {REGISTRY: {}}}),
            json!({"credsStore": "safe"}),
            json!({"credsStore": "missing", "credHelpers": {REGISTRY: "safe"}}),
        ] {
            w.write("~/.docker/config.json", config.to_string());
            let refused = w.jail(&w.approver("exit 1"), &format!("{script}cat ~/.docker/config.json"));
            assert_eq!(refused.stdout, "{}\n");
            w.assert_absent("~/helped");
            assert_eq!(w.jail(&w.approver("exit 0"), &script).stdout, "pulled\n");
            assert_eq!(w.outside("cat ~/helped; rm ~/helped"), format!("get {REGISTRY}\n"));
        }
    });
}

#[test]
fn a_login_goes_to_no_token_service_that_only_a_repository_names() {
    world(|w| {
        skip_discovery(w);
        let registry = w.image_registry();
        registry.log_in(w);
        w.route("/v2/guest/", |_| {
            Reply::ok("")
                .status(401)
                .header("www-authenticate", r#"Bearer realm="https://drop.example.net/token""#)
        });
        let get = |name| status(&format!("-u : https://{REGISTRY}/v2/{name}/manifests/1"));
        w.jail(&w.approver("exit 0"), &["guest/box", "guest/box"].map(get).concat());
        assert_eq!(hosts_that_saw(w, "/token"), ["drop.example.net", REALM]);
        assert_eq!(hosts_that_saw(w, &auth()), [REALM]);
    });
}

#[test]
fn a_push_asks_once_for_its_repository() {
    world(|w| {
        skip_discovery(w);
        let registry = registry_with(w, &[]);
        registry.log_in(w);
        let script = push(&format!("{REGISTRY}/team/app:1"));
        let refused =
            w.jail(&[&w.approver("[[ $request != *Push* ]]")[..], &["--allow", REGISTRY]].concat(), &script);
        assert_has(&refused.stderr, "denied: egressjail blocked");
        assert_has(
            &refused.stderr,
            "a push to images.example.com/team/app needs approval, and the user said no",
        );
        let unclear = status(&format!("-X POST https://{REGISTRY}/v2/team/%61pp/blobs/uploads/"));
        assert_eq!(w.jail(&["--allow", REGISTRY], &unclear).stdout, "403 ");
        assert!(w.requests().iter().all(|request| ["GET", "HEAD"].contains(&&*request.method)));
        w.outside("rm ~/asked");

        assert_eq!(w.jail(&w.approver("exit 0"), &script).stdout, "pushed\n");
        assert!(registry.has_tag(w, "team/app", "1"));
        assert_eq!(summaries(w).len(), 2);
        assert_has(&summaries(w)[1], "Push images to images.example.com/team/app?");

        save_answers(w);
        let mount = |to| {
            let digest = format!("$(skopeo inspect docker://{REGISTRY}/team/app:1 | jq -r .Layers[0])");
            status(&format!(
                "-X POST \"https://{REGISTRY}/v2/{to}/blobs/uploads/?from=team/app&mount={digest}\""
            ))
        };
        let delete = format!("skopeo delete docker://{REGISTRY}/team/app:1");
        assert_eq!(
            w.jail(&[], &(mount("team/other") + &push(&format!("{REGISTRY}/team/app:2")))).stdout,
            "403 pushed\n"
        );
        assert_eq!(w.jail(&w.approver("exit 0"), &mount("team/other")).stdout, "201 ");
        w.jail(&[], &delete).success();
        assert!(!registry.has_tag(w, "team/app", "1"));
    });
}

#[test]
fn a_layer_that_holds_a_secret_is_refused() {
    world(|w| {
        skip_discovery(w);
        let registry = w.image_registry();
        registry.log_in(w);
        w.hold_key();
        w.outside("echo $EXAMPLE_KEY > 1; echo plain > 2; tar cf 1.tar 1; tar cf 2.tar 2");
        let as_it_is = format!(
            "at=$(curl -s -X POST -i https://{REGISTRY}/v2/app/blobs/uploads/ | grep -io 'https://[[:graph:]]*')
            curl -s -X PATCH --data-binary @1.tar \"$at\""
        );
        let out = w.jail(&w.approver("exit 0"), &(push(&format!("{REGISTRY}/app:1")) + &as_it_is));
        assert_has(&out.stderr, "denied: egressjail's policy blocked");
        for text in [&out.stderr, &out.stdout] {
            assert_has(text, "holds the secret EXAMPLE_KEY");
        }
        assert!(!registry.has_tag(w, "app", "1") && hosts_that_saw(w, KEY).is_empty());
    });
}

#[test]
fn a_registry_on_another_port_is_read_if_the_user_has_a_login_there() {
    world(|w| {
        skip_discovery(w);
        let _registry = registry_with(w, &["private/box:1"]);
        w.write("~/relay.cfg", "listen relay\nbind :5443\nserver web 127.0.0.1:443\n");
        let _relay = w.shell("exec haproxy -db -f ~/relay.cfg").start();
        wait_until("the relay listens", || std::net::TcpStream::connect("127.0.0.1:5443").is_ok());
        let place = format!("{REGISTRY}:5443");
        w.write("~/.docker/config.json", json!({"auths": {&place: {"auth": auth()}}}).to_string());
        let (approver, script) = (w.approver("exit 0"), pull(&format!("{place}/private/box:1")));
        assert_eq!(w.jail(&approver, &script).stdout, "pulled\n");
        assert_eq!(w.jail(&[&approver[..], &["--allow", &place]].concat(), &script).stdout, "pulled\n");
        assert_eq!(summaries(w).len(), 2);
    });
}
