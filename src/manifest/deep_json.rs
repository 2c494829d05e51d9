//! JSON that may be nested deeper than serde_json allows by default.

use serde::Deserialize;
use serde::de::Error as _;
use serde_json::{Deserializer, Error, Value};

/// Deep enough for the deepest allowed manifest and its managedFields, yet shallow enough not to overflow a thread's
/// stack.
const MAX_DEPTH: usize = 450;

pub(crate) fn read_json(bytes: &[u8]) -> Result<Value, Error> {
    serde_json::from_slice(bytes).or_else(|_| {
        if depth(bytes) > MAX_DEPTH {
            return Err(Error::custom(format!("the JSON is nested deeper than {MAX_DEPTH} levels")));
        }
        let mut deserializer = Deserializer::from_slice(bytes);
        deserializer.disable_recursion_limit();
        let value = Value::deserialize(&mut deserializer)?;
        deserializer.end().map(|()| value)
    })
}

fn depth(json: &[u8]) -> usize {
    let mut depth = 0_usize;
    let mut deepest = 0;
    let mut in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => _ = bytes.next(),
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nested(depth: usize) -> Vec<u8> {
        format!(r#"{}"[[\"{{"{}"#, r#"{"a":"#.repeat(depth), "}".repeat(depth)).into()
    }

    #[test]
    fn reads_up_to_its_own_depth() {
        assert_eq!(serde_json::to_vec(&read_json(&nested(MAX_DEPTH)).unwrap()).unwrap(), nested(MAX_DEPTH));
        for depth in [MAX_DEPTH + 1, 100_000] {
            assert!(read_json(&nested(depth)).unwrap_err().to_string().contains("deeper than 450"));
        }
    }

    #[test]
    fn refuses_what_follows_the_value() {
        assert!(read_json(&[nested(200), b"x".into()].concat()).is_err());
    }
}
