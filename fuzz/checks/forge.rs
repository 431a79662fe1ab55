//! No text hides a mutation that follows it, and a login file yields only what it holds.

use credentials::forges::scalars;
use proxy::parsers::{graphql_actions, rest_actions};

pub fn check(input: &[u8]) {
    let _ = graphql_actions(input);
    let text = String::from_utf8_lossy(input);
    // It has a name, or the word `query` before it would make it a query that is named `mutation`.
    let query = format!("{text}\nmutation M {{ deleteRef(input: {{refId: \"a\"}}) {{ clientMutationId }} }}");
    if let Ok(actions) = graphql_actions(serde_json::json!({ "query": query }).to_string().as_bytes()) {
        assert!(actions.iter().any(|action| !action.only_reads()));
    }
    let (target, body) = text.split_once('\n').unwrap_or((&text, ""));
    for method in ["PUT", "PATCH", "DELETE"] {
        if let Some(actions) = rest_actions(method, target, body.as_bytes()) {
            assert!(actions.iter().any(|action| !action.only_reads()));
        }
    }
    assert!(scalars(&text).values().all(|value| text.contains(value)));
}
