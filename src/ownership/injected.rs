//! Tells what a mutating webhook added from what the API server defaulted. Neither has an owner in managedFields.

use std::collections::HashSet;
use std::ptr;

use serde_json::Value;

use super::field_set::FieldSet;
use super::indexed::Indexed;
use super::managed_fields::{FieldsEntry, fields_of};
use super::parts::leaves_of;
use super::path::{Path, Segment, is_string_map};
use super::shape::Shape;

/// Prefixes of the labels and annotations that the API server itself writes.
const SERVERS_OWN: [&str; 6] = [
    "autoscaling.alpha.kubernetes.io/",
    "batch.kubernetes.io/",
    "controller-uid",
    "deprecated.daemonset.",
    "job-name",
    "kubernetes.io/metadata.name",
];

/// The fields inside the `dropped` structs and maps that none of `entries` holds. Lists are left to [`injected`].
pub(crate) fn unowned_in(live: &Value, dropped: &[Path], entries: &[FieldsEntry], shape: &Shape) -> FieldSet {
    let live = Indexed::new(live);
    let held = fields_of(entries, |_| true);
    let inside = |part: &Path| {
        let mut leaves = live.get(part).map(|value| leaves_of(value, part, shape)).unwrap_or_default();
        leaves.retain(|leaf| {
            leaf != part && !leaf[part.len() - 1..].iter().any(Segment::is_item) && !held.has_under(leaf)
        });
        leaves
    };
    dropped.iter().flat_map(inside).collect()
}

/// The list items, labels or annotations directly under `path` of which nothing is in `held`, as a field set that would
/// own them. A webhook must have added them, since the server defaults only struct fields, apart from [`SERVERS_OWN`].
pub(super) fn injected(live: &Indexed<'_>, path: &[Segment], held: &FieldSet, shape: &Shape) -> FieldSet {
    let whole = match live.get(path) {
        Some(whole) if whole.is_array() || is_string_map(path) => whole,
        _ => return FieldSet::default(),
    };
    // An old entry may spell an item's key differently, so the items themselves are compared.
    let owned = held.under(path).filter_map(|member| live.get(member.get(..=path.len())?));
    let owned: HashSet<_> = owned.map(ptr::from_ref).collect();
    let is_servers_own =
        |at: &[Segment]| matches!(at, [.., Segment::Field(key)] if SERVERS_OWN.iter().any(|own| key.starts_with(own)));
    let mut parts = shape.parts(path, whole);
    parts.retain(|(at, part)| !owned.contains(&ptr::from_ref(*part)) && !is_servers_own(at));
    parts.into_iter().flat_map(|(at, part)| leaves_of(part, &at, shape).into_iter().chain([at])).collect()
}
