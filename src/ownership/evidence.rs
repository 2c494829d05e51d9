//! The last-applied annotation as evidence of what an earlier release declared.

use serde_json::Value;

use crate::manifest::{LAST_APPLIED, Object, read_json};

/// The manifest that kubectl last applied to `live`.
pub(crate) fn last_applied(live: &Value) -> Option<Value> {
    let applied = read_json(live["metadata"]["annotations"][LAST_APPLIED].as_str()?.as_bytes()).ok()?;
    // A UID means that somebody applied an exported object. That has everybody's fields, and so proves nothing.
    if !applied["metadata"]["uid"].is_null() {
        return None;
    }
    Some(Object::from_value(applied.clone()).map_or(applied, |object| object.value()))
}

/// Whether the server would store `declared` as `stored`. It omits zero values, rewrites quantities in canonical form,
/// and fills in defaults. Extra keys are accepted as defaults only inside lists: elsewhere, somebody may have added
/// them to a map.
pub(crate) fn is_stored_as(declared: &Value, stored: &Value) -> bool {
    is_same(declared, stored, false)
}

fn is_same(declared: &Value, stored: &Value, in_list: bool) -> bool {
    match (declared, stored) {
        (Value::Object(declared), Value::Object(stored)) => {
            (in_list || stored.keys().all(|name| declared.contains_key(name)))
                && declared
                    .iter()
                    .all(|(name, value)| stored.get(name).map_or(is_zero(value), |kept| is_same(value, kept, in_list)))
        }
        (Value::Array(declared), Value::Array(stored)) => {
            declared.len() == stored.len() && declared.iter().zip(stored).all(|(item, kept)| is_same(item, kept, true))
        }
        _ => {
            declared == stored
                || quantity(declared).zip(quantity(stored)).is_some_and(|(a, b)| (a - b).abs() <= a.abs() * 1e-12)
        }
    }
}

pub(crate) fn is_zero(value: &Value) -> bool {
    value.is_null() || *value == "" || *value == false || *value == 0 || value.as_array().is_some_and(Vec::is_empty)
}

/// The numeric value of a number, or of a Kubernetes quantity such as `500m` or `1Gi`.
pub(crate) fn quantity(value: &Value) -> Option<f64> {
    let Some(text) = value.as_str() else { return value.as_f64() };
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = |units: &[&str]| units.iter().zip(0..).find(|(known, _)| **known == unit).map(|(_, power)| power);
    let decimal = power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]).map(|power| 1000f64.powi(power - 3));
    let binary = power(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|power| 1024f64.powi(power + 1));
    Some(number.parse::<f64>().ok()? * decimal.or(binary)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn respelling_is_the_same_value() {
        assert!(is_stored_as(
            &json!({"cpu": 0.5, "memory": "1024Mi", "x": ""}),
            &json!({"cpu": "500m", "memory": "1Gi"})
        ));
        assert!(!is_stored_as(&json!("1G"), &json!("1Gi")));
    }

    #[test]
    fn a_map_with_a_key_added_is_another_value() {
        assert!(!is_stored_as(&json!({"role": "master"}), &json!({"role": "master", "zone": "a"})));
    }
}
