//! Verdicts on SSH commands.
#![cfg(test)]

use egressjail_policy::{Host, Layer, Policy, SshTarget, SshVerdict};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn target(alias: &str, host: &str, port: u16) -> SshTarget {
    let (alias, host) = (Host::parse(alias).unwrap(), Host::parse(host).unwrap());
    SshTarget { given_port: (alias == host).then_some(port), alias, host, port, user: "dev".into() }
}

fn verdict(layers: &[&str], target: &SshTarget, command: &str) -> &'static str {
    let policy = Policy::new(layers.iter().map(|text| Layer::parse("p", text).unwrap()).collect()).unwrap();
    match policy.decide_ssh(target, command) {
        SshVerdict::Allow(_) => "allow",
        SshVerdict::Ask(_) => "ask",
        SshVerdict::Deny(_) => "deny",
    }
}

fn rule(action: &str, host: &str, more: &str) -> String {
    format!("[[ssh]]\nhost = '{host}'\naction = '{action}'\n{more}\n")
}

#[test]
fn a_star_that_allows_takes_no_shell_syntax() {
    let (allow, nas) = (rule("allow", "nas", "command = 'docker logs *'"), target("nas", "nas", 22));
    assert_eq!(verdict(&[&allow], &nas, "docker logs -n 5 'my app'"), "allow");
    for rest in ["a; b", "a && b", "a | b", "$(b)", "`b`", "a\nb", "a > b", "<(b)", "a & b", "a\rb"] {
        assert_eq!(verdict(&[&allow], &nas, &format!("docker logs {rest}")), "ask", "{rest}");
    }
    let deny = rule("deny", "nas", "command = 'rm *'") + &rule("allow", "nas", "");
    for (command, expected) in [("rm $x", "deny"), ("ls &&  rm\t-r a", "deny"), ("rmdir a", "allow")] {
        assert_eq!(verdict(&[&deny], &nas, command), expected, "{command}");
    }
}

#[test]
fn rules_go_by_either_name_the_port_and_the_user() {
    let (nas, allow) = (target("nas", "10.0.0.5", 2222), rule("allow", "nas", ""));
    for (more, expected) in [
        (String::new(), "allow"),
        (rule("deny", "10.0.0.*", ""), "deny"),
        (rule("deny", "10.0.0.5:22", ""), "allow"),
        (rule("ask", "10.0.0.5", "user = 'd*'"), "ask"),
        (rule("ask", "10.0.0.5", "user = 'root'"), "allow"),
        ("[network]\ndeny = ['10.0.0.5']".into(), "deny"),
        ("[network]\ndeny = ['nas']".into(), "deny"),
    ] {
        assert_eq!(verdict(&[&(allow.clone() + &more)], &nas, "id"), expected, "{more}");
    }
    for (pattern, host, port, expected) in [
        ("nas", "nas", 2222, "ask"),
        ("*.a.test", "x.y.a.test", 22, "allow"),
        ("*.a.test", "a.test", 22, "ask"),
        ("web-*.test", "web-1.test", 22, "allow"),
        ("web-*.test", "web-1.other.test", 22, "ask"),
        ("10.0.0.*", "10.0.0.test", 22, "ask"),
        ("*", "any.test", 22, "allow"),
    ] {
        assert_eq!(
            verdict(&[&rule("allow", pattern, "")], &target(host, host, port), "id"),
            expected,
            "{host}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 500, ..Default::default() })]

    #[test]
    fn a_saved_rule_allows_its_command_and_no_longer_one(command in r#"x[a*\\"';\n\x7fé ]{0,8}"#) {
        let nas = target("nas", "nas.test", 2222);
        let saved = nas.rule_for(&command);
        prop_assert_eq!(verdict(&[&saved], &nas, &command), "allow");
        prop_assert_eq!(verdict(&[&saved], &nas, &format!("{command}a")), "ask");
    }
}
