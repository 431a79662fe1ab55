//! Reads `WWW-Authenticate`, in which a registry says how to log in.

use hyper::header::{HeaderMap, WWW_AUTHENTICATE};
use url::Url;

use crate::limits::MAX_REGISTRY_URL_BYTES;

/// The way in that a registry offers.
#[derive(Clone, Debug, PartialEq)]
pub enum Challenge {
    /// The login goes with each request.
    Basic,
    /// Each request needs a token.
    Bearer(Box<TokenService>),
}

/// Where tokens come from, and what to ask for.
#[derive(Clone, Debug, PartialEq)]
pub struct TokenService {
    pub realm: Url,
    pub service: Option<String>,
    /// What the refused request needed.
    pub scopes: Vec<String>,
}

type Parameters = Vec<(String, String)>;

impl Challenge {
    /// A token is preferred, since it can be narrower than the login.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let lines = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|line| line.to_str().ok());
        let offers = Vec::from_iter(lines.filter(|it| it.len() <= MAX_REGISTRY_URL_BYTES).flat_map(offers));
        let bearer = offers.iter().filter(|(scheme, _)| scheme == "bearer").find_map(|(_, parameters)| {
            let get = |wanted| parameters.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
            let scopes = get("scope").into_iter().flat_map(|all| all.split_whitespace().map(Into::into));
            let realm = Url::parse(get("realm")?).ok()?;
            Some(TokenService { realm, service: get("service").cloned(), scopes: scopes.collect() })
        });
        let basic = || offers.iter().any(|(scheme, _)| scheme == "basic").then_some(Self::Basic);
        bearer.map(|service| Self::Bearer(service.into())).or_else(basic)
    }
}

/// Each scheme in a line, with its parameters. Names are in lower case.
fn offers(mut rest: &str) -> Vec<(String, Parameters)> {
    let mut offers = Vec::<(String, Parameters)>::new();
    loop {
        rest = rest.trim_start_matches([' ', '\t', ',']);
        if rest.is_empty() {
            return offers;
        }
        let (word, after) = rest.split_at(rest.find([' ', '\t', ',', '=']).unwrap_or(rest.len()));
        let word = word.to_ascii_lowercase();
        let Some(after) = after.trim_start().strip_prefix('=') else {
            offers.push((word, Vec::new()));
            rest = after;
            continue;
        };
        let (value, after) = value(after.trim_start());
        if let Some((_, parameters)) = offers.last_mut() {
            parameters.push((word, value));
        }
        rest = after;
    }
}

/// The bare or quoted value at the start of `text`, and what follows it.
fn value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_at(text.find([' ', '\t', ',']).unwrap_or(text.len()));
        return (value.into(), rest);
    };
    let (mut value, mut characters) = (String::new(), quoted.chars());
    while let Some(character) = characters.next().filter(|it| *it != '"') {
        value.extend(if character == '\\' { characters.next() } else { Some(character) });
    }
    (value, characters.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_service_is_found_among_other_offers() {
        let line = r#"Basic realm="a, Bearer \"b\"", BEARER scope="x:y:pull,push z",Realm = "https://t.example/a",service=s"#;
        let headers = HeaderMap::from_iter([(WWW_AUTHENTICATE, line.parse().unwrap())]);
        let (realm, scopes) =
            ("https://t.example/a".parse().unwrap(), vec!["x:y:pull,push".into(), "z".into()]);
        let expected = TokenService { realm, service: Some("s".into()), scopes };
        assert_eq!(Challenge::of(&headers), Some(Challenge::Bearer(expected.into())));
    }
}
