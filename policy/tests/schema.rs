//! The schema has exactly the keys that the parser takes, at every depth.
#![cfg(test)]

use std::collections::BTreeSet;

use egressjail_policy::{Layer, SCHEMA};
use serde_json::{Value, json};

/// Puts a value at one place of an otherwise valid policy.
type Place<'a> = &'a dyn Fn(Value) -> Value;

/// The parser lists a table's keys when it meets an unknown one. `None` if it has no such table there.
fn parsers_keys(place: Place) -> Option<BTreeSet<String>> {
    let text = toml::to_string(&place(json!({ "zzzz": 1 }))).unwrap();
    let error = Layer::parse("p", &text).err()?.to_string();
    let keys = error.split_once("unknown key `zzzz`")?.1.split_once("the keys here: ")?.1.split_once(')')?.0;
    Some(keys.split(", ").map(String::from).collect())
}

fn forms<'a>(root: &'a Value, schema: &'a Value) -> Vec<&'a Value> {
    match (schema["$ref"].as_str(), schema["anyOf"].as_array()) {
        (Some(name), _) => forms(root, root.pointer(&name[1..]).unwrap()),
        (_, Some(any)) => any.iter().flat_map(|form| forms(root, form)).collect(),
        _ => vec![schema],
    }
}

fn compare(root: &Value, schema: &Value, name: &str, place: Place, faults: &mut Vec<String>) {
    let forms = forms(root, schema);
    let table = forms.iter().find(|form| form["properties"].is_object());
    let members = table.and_then(|table| table["properties"].as_object()).cloned().unwrap_or_default();
    let (ours, theirs) =
        (BTreeSet::from_iter(members.keys().cloned()), parsers_keys(place).unwrap_or_default());
    faults.extend(theirs.difference(&ours).map(|key| format!("add `{key}` to the \"properties\" of {name}")));
    faults.extend(
        ours.difference(&theirs).map(|key| format!("remove `{key}` from {name}, or mend its \"examples\"")),
    );
    for (key, member) in &members {
        let table = table.unwrap();
        assert_eq!(table["additionalProperties"], false, "{name} must have \"additionalProperties\": false");
        let within = |value| {
            let mut whole = table["examples"].get(0).cloned().unwrap_or(json!({}));
            whole[key] = value;
            // Without it, the keys of a login's refresh are refused before they are read.
            if key == "fields" {
                whole["token_url"] = json!("https://example.com/token");
            }
            place(whole)
        };
        compare(root, member, &format!("{name}.{key}"), &within, faults);
    }
    for each in forms.iter().map(|form| &form["additionalProperties"]).filter(|each| each.is_object()) {
        let key = if name.ends_with(".fields") { "/name" } else { "NAME" };
        compare(root, each, &format!("{name}.NAME"), &|value| place(json!({ key: value })), faults);
    }
}

#[test]
fn the_schema_and_the_parser_have_the_same_keys() {
    let (root, mut faults) = (serde_json::from_str(SCHEMA).unwrap(), Vec::new());
    compare(&root, &root, "policy", &|value| value, &mut faults);
    assert!(
        faults.is_empty(),
        "In policy/policy.schema.json:\n  {}\nCopy a neighbour: a table has \"type\": \"object\", \"properties\" and \
         \"additionalProperties\": false, and a list has \"anyOf\". `policy show` follows the schema.",
        faults.join("\n  ")
    );
}
