//! The real opencode, with no policy file, against the stand-in APIs.

use serde_json::json;

use crate::agent::*;
use crate::world::*;

const AUTH: &str = "~/.local/share/opencode/auth.json";

#[test]
fn a_saved_key_works_and_the_conversation_can_be_continued() {
    world(|w| {
        provider(w, "/oauth/token");
        w.write(AUTH, json!({"anthropic": {"type": "api", "key": KEY}}).to_string());
        assert_eq!(turn(w, &["opencode", "run", "--auto", "first-words"]).header("x-api-key"), KEY);
        assert_has(&turn(w, &["opencode", "run", "--auto", "-c", "again"]).text(), "first-words");
    });
}

#[test]
fn an_expired_subscription_is_renewed() {
    world(|w| {
        provider(w, "/oauth/token");
        let login = json!({
            "type": "oauth", "access": OLD_ACCESS, "refresh": OLD_REFRESH, "expires": 1_000_000, "accountId": "account-1",
        });
        w.write(AUTH, json!({"openai": login}).to_string());
        assert_refreshed(w, &turn(w, &["opencode", "run", "--auto", "go"]), AUTH);
    });
}

#[test]
fn the_hosts_conversations_are_hidden_until_one_is_imported() {
    world(|w| {
        w.model_runs("true");
        w.set_env("ANTHROPIC_API_KEY", KEY);
        w.outside("opencode run --auto elsewhere-42");
        provider(w, "/oauth/token");
        assert_lacks(&turn(w, &["opencode", "run", "--auto", "-c", "go"]).text(), "elsewhere-42");
        let id = w.outside("opencode session list | grep -o 'ses_[A-Za-z0-9]*'");
        w.outside(&format!(
            "opencode export {} > chat.json; egressjail opencode import chat.json",
            id.trim()
        ));
        assert_has(&turn(w, &["opencode", "run", "--auto", "-s", id.trim(), "go"]).text(), "elsewhere-42");
    });
}

#[test]
fn full_screen_works() {
    world(|w| {
        provider(w, "/oauth/token");
        w.set_env("ANTHROPIC_API_KEY", KEY);
        assert_eq!(full_screen_turn(w, "opencode --auto --prompt go", &[]).header("x-api-key"), KEY);
    });
}
