//! A repository's name is safe in a scope and in a rule, and no quoted text passes for a challenge's realm.

use hyper::header::{HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use proxy::parsers::{RegistryChallenge, RegistryRoute};

pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    for route in ["GET", "POST", "PUT", "DELETE"].iter().filter_map(|method| RegistryRoute::of(method, &text))
    {
        assert!(route.repository.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c)));
        assert!(route.repository.split('/').all(|part| part != ".."));
        assert!(route.scopes(&text).iter().all(|scope| scope.matches(':').count() == 2));
    }
    let challenge = |line: &str| {
        let line = HeaderValue::from_str(line).ok()?;
        RegistryChallenge::of(&HeaderMap::from_iter([(WWW_AUTHENTICATE, line)]))
    };
    challenge(&text);
    let quoted = text.replace('\\', "\\\\").replace('"', "\\\"");
    match challenge(&format!(r#"Bearer service="{quoted}",realm="https://t.example/""#)) {
        Some(RegistryChallenge::Bearer(found)) => {
            assert_eq!(
                (found.realm.as_str(), found.service.as_deref()),
                ("https://t.example/", Some(&*text))
            );
        }
        other => assert_eq!(other, None),
    }
}
