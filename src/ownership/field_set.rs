//! The set of paths in one managedFields entry.

use std::collections::BTreeSet;
use std::ops::Bound;

use serde_json::{Map, Value};

use super::path::{Path, Segment, shared_segments};

/// A sorted set of paths, in which everything under a path directly follows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FieldSet(BTreeSet<Path>);

impl FieldSet {
    /// Reads the `FieldsV1` format. It is `None` if any of it is not understood, since writing back a part would
    /// lose the rest.
    pub fn from_json(fields: &Value) -> Option<Self> {
        let mut set = Self::default();
        set.read(fields.as_object()?, &mut Vec::new())?;
        Some(set)
    }

    fn read(&mut self, node: &Map<String, Value>, path: &mut Path) -> Option<()> {
        if !path.is_empty() && (node.is_empty() || node.contains_key(".")) {
            self.0.insert(path.clone());
        }
        for (segment, below) in node.iter().filter(|(segment, _)| *segment != ".") {
            path.push(Segment::parse(segment)?);
            self.read(below.as_object()?, path)?;
            path.pop();
        }
        Some(())
    }

    pub fn to_json(&self) -> Value {
        let empty = || Value::Object(Map::new());
        let mut root = empty();
        for path in &self.0 {
            let node = path.iter().fold(&mut root, |node, segment| &mut node[segment.print()]);
            *node = empty();
            if self.has_below(path) {
                node["."] = empty();
            }
        }
        root
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Path> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, path: &[Segment]) -> bool {
        self.0.contains(path)
    }

    /// `path` itself, if it is a member, and the members below it.
    pub fn under<'a>(&'a self, path: &'a [Segment]) -> impl Iterator<Item = &'a Path> {
        self.0
            .range::<[Segment], _>((Bound::Included(path), Bound::Unbounded))
            .take_while(|member| member.starts_with(path))
    }

    /// Whether `path` or anything below it is a member.
    pub fn has_under(&self, path: &[Segment]) -> bool {
        self.under(path).next().is_some()
    }

    /// Whether anything strictly below `path` is a member.
    pub fn has_below(&self, path: &[Segment]) -> bool {
        self.under(path).any(|member| member.len() > path.len())
    }

    /// Whether `path` is a member, or lies under one.
    pub fn covers(&self, path: &[Segment]) -> bool {
        (1..=path.len()).any(|length| self.contains(&path[..length]))
    }

    pub fn remove_under(&mut self, path: &[Segment]) {
        for member in self.under(path).cloned().collect::<Vec<_>>() {
            self.0.remove(&member);
        }
    }

    pub fn insert(&mut self, path: Path) -> bool {
        self.0.insert(path)
    }

    pub fn remove(&mut self, path: &[Segment]) -> bool {
        self.0.remove(path)
    }

    /// Takes out the members that `chosen` picks, and returns them.
    pub fn take(&mut self, mut chosen: impl FnMut(&Path) -> bool) -> Self {
        self.0.extract_if(.., |path| chosen(path)).collect()
    }

    pub fn union(&self, other: &Self) -> Self {
        self.0.union(&other.0).cloned().collect()
    }

    pub fn difference(&self, other: &Self) -> Self {
        self.0.difference(&other.0).cloned().collect()
    }

    /// The members and everything that leads to them.
    pub fn with_ancestors(&self) -> Self {
        let unseen =
            self.with_shared_segments().flat_map(|(path, shared)| (shared..path.len()).map(|last| &path[..=last]));
        unseen.map(<[Segment]>::to_vec).collect()
    }

    /// Each member, and how many segments it shares with the one before. A walk over the set need not repeat those.
    pub fn with_shared_segments(&self) -> impl Iterator<Item = (&Path, usize)> {
        let mut previous: &[Segment] = &[];
        self.0.iter().map(move |path| (path, shared_segments(std::mem::replace(&mut previous, path), path)))
    }

    /// The members that lie under no other member.
    pub fn roots(&self) -> Vec<Path> {
        let mut roots: Vec<Path> = self.0.iter().cloned().collect();
        roots.dedup_by(|path, root| path.starts_with(root));
        roots
    }
}

impl FromIterator<Path> for FieldSet {
    fn from_iter<I: IntoIterator<Item = Path>>(paths: I) -> Self {
        Self(paths.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn sets() -> impl Strategy<Value = FieldSet> {
        let segment = prop_oneof![
            "[ab.:\"é]{0,2}".prop_map(|name| Segment::field(&name)),
            ("[ab<\\\\]", 0..2).prop_map(|(name, port)| Segment::key(
                &json!({"name": name, "port": port}),
                &["name".into(), "port".into()]
            )),
            "[ab]".prop_map(|value| Segment::value(&json!(value))),
            (0..2usize).prop_map(Segment::Index),
        ];
        prop::collection::vec(prop::collection::vec(segment, 1..4), 0..20).prop_map(FieldSet::from_iter)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_printed_parses_back(set in sets()) {
            prop_assert_eq!(FieldSet::from_json(&set.to_json()), Some(set));
        }

        #[test]
        fn union_and_difference_agree_with_membership(a in sets(), b in sets()) {
            let (union, difference) = (a.union(&b), a.difference(&b));
            for path in a.iter().chain(b.iter()) {
                prop_assert!(union.contains(path));
                prop_assert_eq!(difference.contains(path), !b.contains(path));
            }
            prop_assert_eq!(difference.union(&b), union);
        }

        #[test]
        fn ancestors_are_all_the_beginnings_of_members(set in sets()) {
            let beginnings = set.iter().flat_map(|path| (1..=path.len()).map(|length| path[..length].to_vec()));
            prop_assert_eq!(set.with_ancestors(), beginnings.collect());
        }

        #[test]
        fn roots_partition_the_set(set in sets()) {
            let roots = set.roots();
            let regathered: Vec<_> = roots.iter().flat_map(|root| set.under(root)).collect();
            prop_assert_eq!(regathered, set.iter().collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_dot_marks_a_member_that_has_children() {
        let set = FieldSet::from_json(&json!({"f:a": {".": {}, "f:b": {}}, "f:c": {"f:d": {}}})).unwrap();
        assert!(
            set.contains(&[Segment::field("a")])
                && !set.contains(&[Segment::field("c")])
                && set.has_below(&[Segment::field("c")])
        );
    }

    #[test]
    fn an_unknown_segment_spoils_the_whole_set() {
        assert_eq!(FieldSet::from_json(&json!({"f:a": {}, "x:b": {}})), None);
    }
}
