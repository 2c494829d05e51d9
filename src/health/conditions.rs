//! Reading an object's status and its conditions, whatever shape they have.

use serde_json::Value;

pub(super) fn condition<'a>(object: &'a Value, name: &str, status: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).find(|found| found["type"] == name && found["status"] == status)
}

pub(super) fn described(condition: &Value) -> String {
    let said = joined(&[text(&condition["reason"]), text(&condition["message"])]);
    if said.is_empty() { format!("{} is {}", text(&condition["type"]), text(&condition["status"])) } else { said }
}

pub(super) fn joined(parts: &[&str]) -> String {
    let parts = parts.iter().map(|part| part.trim().trim_end_matches('.'));
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A time in an object, in seconds since 1970.
pub(super) fn seconds(time: &Value) -> Option<i64> {
    Some(time.as_str()?.parse::<k8s_openapi::jiff::Timestamp>().ok()?.as_second())
}
