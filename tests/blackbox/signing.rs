//! git in the jail signs with the user's SSH key, after a prompt, and never has the key.

use crate::world::*;

pub fn sign_with(w: &World, signing_key: &str) {
    w.outside(&format!(
        r#"mkdir -m 700 ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519
        echo "dev@example.com $(cat ~/.ssh/id_ed25519.pub)" > ~/signers
        git config --global gpg.format ssh; git config --global gpg.ssh.allowedSignersFile ~/signers
        git config --global user.signingkey {signing_key}"#
    ));
}

const COMMIT: &str = "git commit -qS --allow-empty -m 'Mend the roof'";

#[test]
fn a_commit_and_a_tag_are_signed_after_a_prompt_that_names_them() {
    world(|w| {
        sign_with(w, "~/.ssh/id_ed25519");
        let script =
            format!("set -e; {COMMIT}; git tag -sm release v1; git verify-commit HEAD; cat ~/.ssh/* || true");
        let seen = w.jail(&w.approver("exit 0"), &script).success();
        assert_lacks(&seen, w.outside("sed -n 4p ~/.ssh/id_ed25519").trim());
        w.outside("git verify-commit HEAD; git verify-tag v1");
        let fingerprint = w.outside("ssh-keygen -lf ~/.ssh/id_ed25519.pub | cut -d' ' -f2");
        for part in [r#""kind":"sign""#, "commit", "Mend the roof", "tag", "v1", fingerprint.trim()] {
            assert_has(&serde_json::json!(w.asked()).to_string(), part);
        }
    });
}

#[test]
fn without_a_yes_nothing_is_signed() {
    world(|w| {
        sign_with(w, "~/.ssh/id_ed25519.pub");
        for options in [&w.approver("exit 1")[..], &["--log", "/opt/data/log"]] {
            assert_has(&w.jail(options, COMMIT).stderr, "not signed");
        }
        assert_eq!(w.outside("git log --format=%s"), "first\n");
        assert_has(&w.read("/opt/data/log"), r#""kind":"sign","verdict":"deny""#);
    });
}

#[test]
fn a_key_that_lives_only_in_an_agent_signs() {
    world(|w| {
        sign_with(w, r#""key::$(cat ~/.ssh/id_ed25519.pub)""#);
        let agent = w.command(&["ssh-agent", "-D", "-a", "/run/user/4242/agent"]).start();
        agent.wait_for("SSH_AUTH_SOCK");
        w.set_env("SSH_AUTH_SOCK", "/run/user/4242/agent");
        w.outside("ssh-add -q; rm ~/.ssh/id_ed25519*");
        w.jail(&w.approver("exit 0"), COMMIT).success();
        w.outside("git verify-commit HEAD");
    });
}

#[test]
fn only_gits_objects_are_signed_and_the_jails_own_keys_need_no_prompt() {
    world(|w| {
        sign_with(w, "~/.ssh/id_ed25519.pub");
        let sign = |namespace: &str| {
            format!(
                "$(git config gpg.ssh.program) -Y sign -n {namespace} -f ~/.ssh/id_ed25519.pub file.txt\n"
            )
        };
        w.jail(&w.approver("exit 0"), &(sign("git") + &sign("file")));
        let own = "ssh-keygen -qt ed25519 -N '' -f /tmp/own; git -c user.signingkey=/tmp/own.pub commit -qS --allow-empty -m own";
        w.jail(&w.approver("exit 0"), own).success();
        assert_eq!((w.exists("file.txt.sig"), w.asked().len()), (false, 0));
    });
}
