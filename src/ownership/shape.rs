//! Which of an object's maps and lists are atomic, and which lists have keys. This is inferred from managedFields, so
//! no OpenAPI schema is needed.

use std::collections::HashMap;

use serde_json::Value;
use smol_str::SmolStr;

use super::managed_fields::FieldsEntry;
use super::path::{Path, Segment, child, is_list_key, is_string_map};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// Owned and replaced whole.
    Atomic,
    Fields,
    /// A list whose items are told apart by these fields.
    Keyed(Vec<String>),
    Set,
}

/// The form at each path. Paths are stored without their list items, so that what is learnt from one item applies to
/// its siblings too.
#[derive(Debug, Default)]
pub(crate) struct Shape(HashMap<Vec<SmolStr>, Form>);

impl Shape {
    pub fn of<'a>(entries: impl IntoIterator<Item = &'a FieldsEntry>) -> Self {
        let mut forms = HashMap::new();
        for (path, shared) in entries.into_iter().flat_map(|entry| entry.fields.with_shared_segments()) {
            let unseen = path.iter().enumerate().skip(shared);
            for (depth, segment) in unseen.filter(|(depth, _)| *depth == 0 || !path[depth - 1].is_item()) {
                let form = match segment {
                    Segment::Field(_) => Form::Fields,
                    Segment::Key(_) => Form::Keyed(segment.key_fields().into_keys().collect()),
                    Segment::Value(_) => Form::Set,
                    Segment::Index(_) => Form::Atomic,
                };
                forms.insert(names(&path[..depth]), form);
            }
            forms.entry(names(path)).or_insert(Form::Atomic);
        }
        Self(forms)
    }

    /// Marks the struct at `path` as not atomic. managedFields alone may not show that, since they record an empty
    /// struct exactly as they record an atomic one.
    pub fn open(&mut self, path: &[Segment]) {
        self.0.insert(names(path), Form::Fields);
    }

    /// The form of `value`, which is at `path`. Where managedFields say nothing, the usual case is assumed: a map has
    /// separately owned fields, and a list is atomic. A pod template's `nodeSelector` is the one common map that is
    /// atomic.
    pub(super) fn form(&self, path: &[Segment], value: &Value) -> &Form {
        let known = if path.last().is_some_and(Segment::is_item) { None } else { self.0.get(&names(path)) };
        match (value, known) {
            (Value::Object(_), None) if path.ends_with(&["template", "spec", "nodeSelector"].map(Segment::field)) => {
                &Form::Atomic
            }
            (Value::Object(_), None | Some(Form::Fields)) => &Form::Fields,
            // Labels and annotations are never atomic, but managedFields record an empty map as if it were.
            (Value::Object(_), _) if is_string_map(path) => &Form::Fields,
            (Value::Array(_), Some(form @ (Form::Keyed(_) | Form::Set))) => form,
            _ => &Form::Atomic,
        }
    }

    /// The parts directly inside `value`, which is at `path`. A list item's key fields are left out, since they cannot
    /// be removed without the item.
    pub fn parts<'v>(&self, path: &[Segment], value: &'v Value) -> Vec<(Path, &'v Value)> {
        let items = || value.as_array().into_iter().flatten();
        let segments: Vec<_> = match self.form(path, value) {
            Form::Atomic => Vec::new(),
            Form::Fields => {
                value.as_object().into_iter().flatten().map(|(name, part)| (Segment::field(name), part)).collect()
            }
            Form::Keyed(names) => items().map(|item| (Segment::key(item, names), item)).collect(),
            Form::Set => items().map(|item| (Segment::value(item), item)).collect(),
        };
        let parts = segments.into_iter().map(|(segment, part)| (child(path, segment), part));
        parts.filter(|(path, part)| !part.is_null() && !is_list_key(path)).collect()
    }
}

fn names(path: &[Segment]) -> Vec<SmolStr> {
    path.iter()
        .filter_map(|segment| if let Segment::Field(name) = segment { Some(name.clone()) } else { None })
        .collect()
}
