//! Writes JSON values as YAML that this crate, kubectl and kOps all read back unchanged.

use std::borrow::Cow;
use std::fmt::Write;

use serde_json::Value;

use super::scalar::{self, Meaning};
use crate::text::is_unsafe;

/// Longer keys are written in the explicit `? key` form, which YAML requires above 1,024 characters.
const MAX_SIMPLE_KEY: usize = 1000;

/// Block style with sorted keys, so that equal values give equal text. No control character appears raw.
pub(crate) fn to_yaml(value: &Value) -> String {
    if let Value::String(text) = value {
        return format!("{}\n", quoted(text));
    }
    let mut yaml = String::new();
    write_value(&mut yaml, value, 0);
    yaml
}

/// Continues the current line, and ends with a line break. Further lines start at `indent`.
fn write_value(yaml: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Object(map) if !map.is_empty() => {
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            for (index, (key, value)) in entries.into_iter().enumerate() {
                pad(yaml, if index == 0 { 0 } else { indent });
                write_entry(yaml, key, value, indent);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(yaml, if index == 0 { 0 } else { indent });
                yaml.push_str("- ");
                write_value(yaml, item, indent + 2);
            }
        }
        Value::String(text) if fits_a_block(text) => write_block(yaml, text, indent),
        Value::String(text) => _ = writeln!(yaml, "{}", inline(text)),
        other => _ = writeln!(yaml, "{other}"),
    }
}

fn write_entry(yaml: &mut String, key: &str, value: &Value, indent: usize) {
    let key = inline(key);
    let is_long = key.len() > MAX_SIMPLE_KEY;
    _ = if is_long { write!(yaml, "? {key}\n{:indent$}:", "") } else { write!(yaml, "{key}:") };
    let own_line = match value {
        Value::Object(map) if !map.is_empty() => Some(indent + 2),
        Value::Array(items) if !items.is_empty() => Some(indent),
        _ => None,
    };
    yaml.push(if own_line.is_some() { '\n' } else { ' ' });
    pad(yaml, own_line.unwrap_or(0));
    write_value(yaml, value, own_line.unwrap_or(indent + 2));
}

fn pad(yaml: &mut String, width: usize) {
    yaml.extend(std::iter::repeat_n(' ', width));
}

fn fits_a_block(text: &str) -> bool {
    text.contains('\n')
        && !text.trim().is_empty()
        && !text.trim_start_matches('\n').starts_with('\t')
        && text.chars().all(|c| matches!(c, '\n' | '\t') || !needs_escape(c))
}

fn write_block(yaml: &mut String, text: &str, indent: usize) {
    let indentation = if text.trim_start_matches('\n').starts_with(' ') { "2" } else { "" };
    let (body, chomping) = match text.strip_suffix('\n') {
        None => (text, "-"),
        Some(body) => (body, if body.ends_with('\n') { "+" } else { "" }),
    };
    _ = writeln!(yaml, "|{indentation}{chomping}");
    for line in body.split('\n') {
        pad(yaml, if line.is_empty() { 0 } else { indent });
        _ = writeln!(yaml, "{line}");
    }
}

fn inline(text: &str) -> Cow<'_, str> {
    if is_plain(text) { text.into() } else { quoted(text).into() }
}

fn is_plain(text: &str) -> bool {
    let is_flag = text.starts_with("--") && text[2..].starts_with(|c: char| c.is_ascii_alphabetic());
    // Some YAML parsers would read these as dates, times or base-60 numbers.
    let is_date_like = text.starts_with(|c: char| c.is_ascii_digit()) && text.contains([':', '-']);
    (is_flag || text.starts_with(|c: char| c.is_ascii_alphanumeric() || matches!(c, '/' | '_' | '$')))
        && !is_date_like
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.chars().any(needs_escape)
        && scalar::resolve(text) == Meaning::Text
}

fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(c.escape_default()),
            _ if needs_escape(c) => _ = write!(quoted, "\\u{:04x}", u32::from(c)),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}

/// True for characters that a terminal acts on, and for those that YAML 1.1 forbids or treats as a line break.
fn needs_escape(c: char) -> bool {
    matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}') || is_unsafe(c)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::manifest::{decode, documents};

    #[test]
    fn writes_what_a_person_would() {
        let value = json!({"z": [{"b": [], "a": "no"}, ["--v=2", 1.5]], "script": "a\n\n b\n", "m": {"bell": "\u{7}"}});
        let expected =
            "m:\n  bell: \"\\u0007\"\nscript: |\n  a\n\n   b\nz:\n- a: \"no\"\n  b: []\n- - --v=2\n  - 1.5\n";
        assert_eq!(to_yaml(&value), expected);
    }

    fn text() -> impl Strategy<Value = String> {
        let awkward = "[ \t\n\r:#'\"\\\\a0.e_<&*!|>%@,\\[\\]{}?~\u{1b}\u{85}\u{a0}\u{2028}\u{feff}-]{0,8}";
        prop_oneof![awkward, "[ \t\na#-]{0,8}", "no|null|<<|---|0x1|1e3|\\.inf|k{1100}", any::<String>()]
    }

    fn value() -> impl Strategy<Value = Value> {
        let fraction = any::<f64>().prop_filter("whole", |float| float.fract() != 0.0).prop_map(Value::from);
        let scalar = prop_oneof![
            6 => text().prop_map(Value::from),
            1 => any::<Option<bool>>().prop_map(Value::from),
            1 => any::<i64>().prop_map(Value::from),
            1 => fraction,
        ];
        scalar.prop_recursive(4, 24, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn yaml_and_json_both_read_back_the_same(value in value()) {
            let value = json!({"root": value});
            let yaml = to_yaml(&value);
            prop_assert!(yaml.chars().all(|c| matches!(c, '\n' | '\t') || !c.is_control()));
            for written in [yaml, value.to_string(), format!("{value:#}")] {
                let text = decode(written.as_bytes()).unwrap();
                let read: Vec<_> = documents(&text).map(|document| document.map(|node| node.to_value())).collect();
                prop_assert_eq!(read, [Ok(value.clone())], "{}", written);
            }
        }
    }
}
