//! Compares a release's output with the current output. Additions do not break compatibility.

use std::collections::BTreeSet;

use serde_json::Value;

/// The path of each key, and the type of each value that is not null.
pub fn fields(document: &Value) -> BTreeSet<String> {
    let below = |step: String, inner| fields(inner).into_iter().map(move |rest| format!("{step}{rest}"));
    let mut found: BTreeSet<_> = match document {
        Value::Object(keys) => keys.iter().flat_map(|(key, inner)| below(format!(".{key}"), inner)).collect(),
        Value::Array(items) => items.iter().flat_map(|item| below("[]".into(), item)).collect(),
        Value::String(_) => [": text".into()].into(),
        Value::Number(_) => [": number".into()].into(),
        Value::Bool(_) => [": boolean".into()].into(),
        Value::Null => [].into(),
    };
    found.insert(String::new());
    found
}

#[track_caller]
pub fn assert_all_kept(what: &str, then: BTreeSet<String>, now: BTreeSet<String>) {
    let lost: Vec<_> = then.difference(&now).collect();
    assert!(then.len() > 1 && lost.is_empty(), "{what} has lost {lost:#?}");
}

/// Whether every value is still there, with a list's items in their order.
fn holds(then: &Value, now: &Value) -> bool {
    match (then, now) {
        (Value::Object(keys), _) => keys.iter().all(|(key, inner)| holds(inner, &now[key])),
        (Value::Array(then), Value::Array(now)) => {
            let mut now = now.iter();
            then.iter().all(|item| now.any(|other| holds(item, other)))
        }
        _ => then == now,
    }
}

#[track_caller]
pub fn assert_holds(what: &str, then: &Value, now: &Value) {
    assert!(holds(then, now), "{what} was\n{:.2000}\nand is\n{:.2000}", then.to_string(), now.to_string());
}

#[test]
fn only_a_loss_is_a_break() {
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    let (then, grown) =
        (json(r#"{ "a": [{ "b": 1, "c": null }] }"#), json(r#"{ "a": [0, { "b": 1, "c": null, "d": 2 }] }"#));
    assert!(fields(&then).is_subset(&fields(&grown)) && holds(&then, &grown));
    for broken in
        [r#"{ "a": [] }"#, r#"{ "a": [{ "b": "1", "c": null }] }"#, r#"{ "e": [{ "b": 1, "c": null }] }"#]
    {
        assert!(!fields(&then).is_subset(&fields(&json(broken))) && !holds(&then, &json(broken)), "{broken}");
    }
}
