//! Reading an object's status and its conditions, whatever shape they have, and the verdict that they lead to.

use std::borrow::Cow;

use serde_json::Value;

use crate::json::{items, text};

/// A termination message can be 4 KiB of log. Of a long one, this much of each end is kept.
const MESSAGE_END: usize = 300;

pub(super) fn condition<'a>(object: &'a Value, name: &str, status: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).find(|found| found["type"] == name && found["status"] == status)
}

/// Whether the condition says itself that it is of an earlier generation. Some controllers write 0 for "unknown".
pub(super) fn is_outdated(object: &Value, condition: &Value) -> bool {
    condition["observedGeneration"].as_i64() > Some(0) && lag(object, condition) > Some(0)
}

/// By how many generations the `observedGeneration` in `report` is behind the object. `report` is the status or one
/// condition.
pub(super) fn lag(object: &Value, report: &Value) -> Option<i64> {
    let lag = object["metadata"]["generation"].as_i64()?.saturating_sub(report["observedGeneration"].as_i64()?);
    Some(if lag == 1 && status_raises_generation(object) { 0 } else { lag })
}

/// Whether the status is written without the status subresource. Each such write raises `metadata.generation`, so
/// `observedGeneration` is always one behind.
fn status_raises_generation(object: &Value) -> bool {
    let entries = || items(&object["metadata"]["managedFields"]);
    entries().any(|entry| entry["fieldsV1"]["f:status"].is_object())
        && entries().all(|entry| entry["subresource"] != "status")
}

pub(super) fn described(condition: &Value) -> String {
    let said = joined(&[text(&condition["reason"]), text(&condition["message"])]);
    if said.is_empty() { format!("{} is {}", text(&condition["type"]), text(&condition["status"])) } else { said }
}

pub(super) fn joined(parts: &[&str]) -> String {
    let parts = parts.iter().map(|part| part.trim().trim_end_matches('.'));
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

/// A time in an object, in seconds since 1970.
pub(super) fn seconds(time: &Value) -> Option<i64> {
    Some(time.as_str()?.parse::<k8s_openapi::jiff::Timestamp>().ok()?.as_second())
}

/// Shortens a long message by cutting out its middle, since a panic gives its cause first and a log gives it last.
pub(super) fn abridged(message: &str) -> Cow<'_, str> {
    if message.len() <= 2 * MESSAGE_END {
        return message.into();
    }
    let head = message.floor_char_boundary(MESSAGE_END);
    let tail = message.ceil_char_boundary(message.len() - MESSAGE_END);
    format!("{} ... {}", &message[..head], &message[tail..]).into()
}

/// How well one object runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Healthy,
    /// It may still get there. The text says what is missing.
    Progressing(String),
    /// Its controller has given up.
    Failed(String),
}

impl Verdict {
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Healthy => None,
            Self::Progressing(reason) | Self::Failed(reason) => Some(reason),
        }
    }
}

pub(super) fn unobserved() -> Verdict {
    Verdict::Progressing("its controller has not seen the change yet".into())
}
