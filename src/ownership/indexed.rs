//! Fast lookup of many paths in one object. Searching a long list once for each of its items would take quadratic time.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use serde_json::Value;

use super::path::Segment;

/// Up to this length, searching a list is faster than making an index of it.
const SHORT: usize = 16;

/// Where each item of a list is. A list that breaks its schema can have two items with one key:
/// <https://github.com/kubernetes/kubernetes/issues/113482>.
type Positions = HashMap<Segment, Vec<usize>>;

/// An object that remembers where the items of its long lists are.
pub(crate) struct Indexed<'a> {
    root: Cow<'a, Value>,
    lists: Lists,
}

/// The indexes of lists, by each list's address and the names of its key fields.
#[derive(Default)]
pub(super) struct Lists(Mutex<HashMap<(usize, Vec<String>), Positions>>);

impl<'a> Indexed<'a> {
    pub fn new(root: &'a Value) -> Self {
        Self { root: Cow::Borrowed(root), lists: Lists::default() }
    }

    pub fn owning(root: Value) -> Self {
        Self { root: Cow::Owned(root), lists: Lists::default() }
    }

    pub fn root(&self) -> &Value {
        &self.root
    }

    /// As [`lookup`](super::lookup).
    pub fn get(&self, path: &[Segment]) -> Option<&Value> {
        path.iter().try_fold(self.root(), |value, segment| match value {
            Value::Array(items) if items.len() > SHORT => items.get(*self.lists.positions(items, segment).first()?),
            _ => segment.within(value),
        })
    }

    /// Like [`Self::has`], but a field whose value is null counts too.
    pub fn mentions(&self, path: &[Segment]) -> bool {
        match path {
            [parent @ .., Segment::Field(name)] => {
                self.get(parent).is_some_and(|parent| parent.get(name.as_str()).is_some())
            }
            _ => self.has(path),
        }
    }

    pub fn has(&self, path: &[Segment]) -> bool {
        self.get(path).is_some()
    }
}

impl Lists {
    /// The positions of the items that `segment` names. The list must not change while `self` lives.
    pub fn positions(&self, items: &[Value], segment: &Segment) -> Vec<usize> {
        if matches!(segment, Segment::Field(_) | Segment::Index(_)) {
            return Vec::from_iter(segment.position(items));
        }
        let names: Vec<_> = segment.key_fields().into_keys().collect();
        let mut lists = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let positions = lists.entry((items.as_ptr().addr(), names)).or_insert_with_key(|(_, names)| {
            let mut positions = Positions::new();
            for (position, item) in items.iter().enumerate() {
                let segment = if names.is_empty() { Segment::value(item) } else { Segment::key(item, names) };
                positions.entry(segment).or_default().push(position);
            }
            positions
        });
        match positions.get(segment) {
            Some(found) => found.clone(),
            // A search also finds an item that leaves out a key field.
            None if items.len() <= SHORT => Vec::from_iter(segment.position(items)),
            None => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::ownership::lookup;

    #[test]
    fn finds_what_a_search_finds() {
        let ports: Vec<_> =
            (0..40).map(|n| json!({"port": n / 2, "protocol": (n % 2 == 1).then_some("UDP")})).collect();
        let object = json!({"ports": ports, "names": (0..40).collect::<Vec<_>>()});
        let indexed = Indexed::new(&object);
        for (list, item, exists) in [
            ("ports", r#"k:{"port":7,"protocol":"TCP"}"#, true),
            ("ports", r#"k:{"port":7,"protocol":"UDP"}"#, true),
            ("ports", r#"k:{"port":70,"protocol":"UDP"}"#, false),
            ("ports", "i:39", true),
            ("ports", "f:port", false),
            ("names", "v:3", true),
            ("names", "v:40", false),
        ] {
            let path = [Segment::field(list), Segment::parse(item).unwrap()];
            assert_eq!((indexed.get(&path), indexed.has(&path)), (lookup(&object, &path), exists), "{item}");
        }
    }
}
