//! Paths into an object, as managedFields spells them.

use std::collections::BTreeMap;

use serde_json::Value;
use smol_str::SmolStr;

pub(crate) type Path = Vec<Segment>;

/// Paths are copied a great deal, so their texts are of a type that is copied without an allocation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Segment {
    /// A field of a struct, or a key of a map.
    Field(SmolStr),
    /// The list item with these key fields, as canonical JSON.
    Key(SmolStr),
    /// The item of a set with this value, as canonical JSON.
    Value(SmolStr),
    Index(usize),
}

impl Segment {
    pub fn field(name: &str) -> Self {
        Self::Field(name.into())
    }

    /// The segment that names `item` in a set.
    pub fn value(item: &Value) -> Self {
        Self::Value(item.to_string().into())
    }

    /// The segment that names `item` in a list whose key fields are `names`.
    pub fn key(item: &Value, names: &[String]) -> Self {
        let implied = |name: &str| implied_key(name).map(Value::from);
        let key =
            names.iter().filter_map(|name| Some((name, present(item.get(name)).cloned().or_else(|| implied(name))?)));
        Self::Key(serde_json::json!(key.collect::<BTreeMap<_, _>>()).to_string().into())
    }

    pub fn parse(text: &str) -> Option<Self> {
        match text.split_at_checked(2)? {
            ("f:", name) => Some(Self::field(name)),
            ("k:", key) => {
                let fields: BTreeMap<String, Value> = serde_json::from_str(key).ok()?;
                Some(Self::Key(serde_json::to_string(&fields).ok()?.into()))
            }
            ("v:", value) => Some(Self::value(&serde_json::from_str(value).ok()?)),
            ("i:", index) => index.parse().ok().map(Self::Index),
            _ => None,
        }
    }

    pub fn print(&self) -> String {
        match self {
            Self::Field(name) => format!("f:{name}"),
            Self::Key(key) => format!("k:{key}"),
            Self::Value(value) => format!("v:{value}"),
            Self::Index(index) => format!("i:{index}"),
        }
    }

    pub fn is_item(&self) -> bool {
        !matches!(self, Self::Field(_))
    }

    /// The key fields of a list item; none for any other segment.
    pub fn key_fields(&self) -> BTreeMap<String, Value> {
        if let Self::Key(key) = self { serde_json::from_str(key).unwrap_or_default() } else { BTreeMap::new() }
    }

    /// Where the item that this segment names is in `items`.
    pub fn position(&self, items: &[Value]) -> Option<usize> {
        match self {
            Self::Field(_) => None,
            Self::Index(index) => (*index < items.len()).then_some(*index),
            Self::Value(text) => {
                let value: Value = serde_json::from_str(text).ok()?;
                items.iter().position(|item| *item == value)
            }
            Self::Key(_) => {
                let key = self.key_fields();
                // A manifest may leave out a key field that has a default.
                let could_be = |item: &Value| {
                    key.iter().any(|(name, _)| present(item.get(name)).is_some())
                        && key.iter().all(|(name, value)| match present(item.get(name)) {
                            Some(given) => given == value,
                            None => implied_key(name).is_none_or(|implied| value == implied),
                        })
                };
                let is_exactly = |item: &Value| key.iter().all(|(name, value)| item.get(name) == Some(value));
                items.iter().position(is_exactly).or_else(|| items.iter().position(could_be))
            }
        }
    }

    /// What this segment leads to in `value`. A null counts as absent, as it does on the server.
    pub fn within<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        present(match self {
            Self::Field(name) => value.get(name.as_str()),
            item => value.get(item.position(value.as_array()?)?),
        })
    }
}

/// The default of a list's key field. In built-in kinds only a port's `protocol` has one, and it matters because two
/// ports often differ in nothing else.
fn implied_key(name: &str) -> Option<&'static str> {
    (name == "protocol").then_some("TCP")
}

fn present(value: Option<&Value>) -> Option<&Value> {
    value.filter(|value| !value.is_null())
}

pub(crate) fn lookup<'a>(object: &'a Value, path: &[Segment]) -> Option<&'a Value> {
    path.iter().try_fold(object, |value, segment| segment.within(value))
}

pub(super) fn child(path: &[Segment], segment: Segment) -> Path {
    [path, &[segment]].concat()
}

/// How many segments the two have in common at their start.
pub(super) fn shared_segments(one: &[Segment], other: &[Segment]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

/// Whether `path` ends in one of the key fields of the list item that holds it.
pub(super) fn is_list_key(path: &[Segment]) -> bool {
    matches!(path, [.., item, Segment::Field(name)] if item.key_fields().contains_key(name.as_str()))
}

/// A path for people: `spec.containers[name=main].args`, `metadata.labels["example.org/tier"]`.
pub(crate) fn spelt(path: &[Segment]) -> String {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let spell = |segment: &Segment| match segment {
        Segment::Field(name) if name.contains(['.', '/', ' ']) => format!("[{name:?}]"),
        Segment::Field(name) => format!(".{name}"),
        Segment::Key(_) => {
            let fields: Vec<_> =
                segment.key_fields().iter().map(|(name, value)| format!("{name}={}", plain(value))).collect();
            format!("[{}]", fields.join(","))
        }
        Segment::Value(value) => format!("[{value}]"),
        Segment::Index(index) => format!("[{index}]"),
    };
    path.iter().map(spell).collect::<String>().trim_start_matches('.').into()
}

/// Whether this is a map of labels or annotations, also in a template.
pub(crate) fn is_string_map(path: &[Segment]) -> bool {
    let [.., Segment::Field(parent), Segment::Field(name)] = path else { return false };
    parent == "metadata" && (name == "labels" || name == "annotations")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_port_without_a_protocol_is_the_tcp_one() {
        let ports = [json!({"port": 53}), json!({"port": 80, "protocol": "UDP"})];
        let position = |key: &str| Segment::parse(key).unwrap().position(&ports);
        assert_eq!(position(r#"k:{"port":53,"protocol":"TCP"}"#), Some(0));
        assert_eq!(position(r#"k:{"port":53,"protocol":"UDP"}"#), None);
        assert_eq!(position(r#"k:{"port":80,"protocol":"UDP"}"#), Some(1));
    }

    #[test]
    fn a_key_is_the_same_however_it_is_spelt() {
        assert_eq!(Segment::parse(r#"k:{"b": "\u003c", "a": 1}"#), Segment::parse(r#"k:{"a":1,"b":"<"}"#));
    }

    #[test]
    fn paths_read_well() {
        let path = ["f:spec", r#"k:{"name":"main"}"#, "f:a.b/c"].map(|segment| Segment::parse(segment).unwrap());
        assert_eq!(spelt(&path), r#"spec[name=main]["a.b/c"]"#);
    }
}
