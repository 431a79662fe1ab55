//! The real Gemini CLI, with no policy file, against the stand-in API.

use serde_json::json;

use crate::agent::*;
use crate::world::*;

const HEADLESS: [&str; 4] = ["gemini", "--yolo", "--skip-trust", "-p"];

#[test]
fn a_key_works_through_a_gateway_and_its_sandbox_gives_way() {
    world(|w| {
        provider(w, "/token");
        w.write("~/.gemini/.env", format!("GEMINI_API_KEY={KEY}\n"));
        w.write(
            "~/.gemini/settings.json",
            r#"{"tools": {"sandbox": "docker"}, "security": {"toolSandboxing": true}}"#,
        );
        w.set_env("GOOGLE_GEMINI_BASE_URL", "https://gateway.example.com/google");
        let request = turn(w, &[&HEADLESS[..], &["go"]].concat());
        assert_eq!((request.header("host"), request.header("x-goog-api-key")), ("gateway.example.com", KEY));
    });
}

#[test]
fn an_expired_subscription_is_renewed() {
    world(|w| {
        provider(w, "/token");
        let file = "~/.gemini/oauth_creds.json";
        let login = json!({
            "access_token": OLD_ACCESS, "refresh_token": OLD_REFRESH, "token_type": "Bearer", "expiry_date": 1_000_000,
        });
        w.write(file, login.to_string());
        w.write("~/.gemini/settings.json", r#"{"security": {"auth": {"selectedType": "oauth-personal"}}}"#);
        assert_refreshed(w, &turn(w, &[&HEADLESS[..], &["go"]].concat()), file);
    });
}

#[test]
fn it_resumes_only_this_project() {
    world(|w| {
        w.set_env("GEMINI_API_KEY", KEY);
        resumes_only_this_project(
            w,
            &HEADLESS,
            &["gemini", "--yolo", "--skip-trust", "--resume", "latest", "-p"],
        );
    });
}

#[test]
fn full_screen_asks_nothing_about_the_key() {
    world(|w| {
        provider(w, "/token");
        w.set_env("GEMINI_API_KEY", KEY);
        let request = full_screen_turn(w, "gemini --yolo --skip-trust -i go", &[]);
        assert_eq!(request.header("x-goog-api-key"), KEY);
    });
}
