//! What others have done to an object, and an apply would undo.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::engine::model::ObjectChange;
use crate::engine::rules::kinds::is_allocated;
use crate::health::expires;
use crate::identity::ObjectRef;
use crate::manifest::{LAST_APPLIED, Object};
use crate::ownership::{
    BOOKKEEPER, FieldSet, FieldsEntry, Indexed, Path, Segment, Shape, entries_of, fields_of, is_zero, leaves_of, spelt,
    undeclared,
};
use crate::report::{Risk, RiskKind};
use crate::text::listed;

const PATHS_NAMED: usize = 10;

/// For each field manager, the values that it has set and that would be overwritten or removed.
pub(crate) fn lost_edits(id: &ObjectRef, live: &Value, foreseen: &Value) -> Vec<Risk> {
    let entries = entries_of(live).unwrap_or_default();
    // Changing a field takes it away from its owner. So a manager that still shares a field with us has not changed it.
    let installed = fields_of(&entries, |entry| entry.role().is_installer());
    let (before, after) = (Indexed::new(live), Indexed::new(foreseen));
    let mut by_manager: BTreeMap<_, FieldSet> = BTreeMap::new();
    for entry in entries.iter().filter(|entry| is_editor(entry)) {
        for path in entry.fields.iter().filter(|path| !installed.contains(path) && !is_bookkeeping(path)) {
            let Some(value) = before.get(path).filter(|value| !is_allocated(id, path, value)) else { continue };
            let is_lost = match after.get(path) {
                None => path.last().is_some_and(Segment::is_item) || !entry.fields.has_below(path),
                // A struct or an item that stays may well change in fields that are not this manager's.
                Some(new) => new != value && !entries.iter().any(|entry| entry.fields.has_below(path)),
            };
            if is_lost {
                by_manager.entry(&entry.manager).or_default().insert(path.clone());
            }
        }
    }
    let risk = |(manager, paths): (&String, FieldSet)| {
        let paths = listed(paths.roots().iter().map(|path| spelt(path)), PATHS_NAMED);
        Risk::new(RiskKind::LostEdit, format!("{paths}, set by {manager}"))
    };
    by_manager.into_iter().map(risk).collect()
}

/// Whether the entry is somebody else's edit. Of the subresources only `status` is excluded, since `kubectl scale` also
/// writes through one.
fn is_editor(entry: &FieldsEntry) -> bool {
    !entry.role().may_be_installer() && entry.subresource != "status" && entry.manager != BOOKKEEPER
}

fn is_bookkeeping(path: &Path) -> bool {
    path.first() == Some(&Segment::field("status")) || path.last() == Some(&Segment::field(LAST_APPLIED))
}

/// The parts of `manifest` that `live` lacks, and that an apply would add.
pub(crate) fn missing_parts(live: &Value, manifest: &Value, foreseen: &Value) -> Vec<Path> {
    let entries = [live, foreseen].map(|object| entries_of(object).unwrap_or_default());
    let foreseen = Indexed::new(foreseen);
    let shape = Shape::of(entries.iter().flatten());
    let declared = Indexed::new(manifest);
    // A map may be missing as a whole, although only some of its keys are new.
    let split = |path: Path| match declared.get(&path) {
        Some(part) if !path.last().is_some_and(Segment::is_item) => leaves_of(part, &path, &shape),
        _ => vec![path],
    };
    undeclared(manifest, live, &shape).into_iter().flat_map(split).filter(|path| foreseen.has(path)).collect()
}

/// Warns if the apply would bring back an object or a field that somebody removed.
///
/// A removal leaves no trace in managedFields. But whatever the `installed` release declares was there once, so if it
/// is `missing` now, it was removed. The exception is a zero value, which the server may never have stored. That counts
/// only if the new manifest has the same value, since the dry run shows that this one is stored.
pub(crate) fn undone_removal(one: &ObjectChange, missing: &[Path], installed: &Object) -> Option<Risk> {
    if one.exists == Some(false) {
        let was_deleted = !expires(installed.id.group_kind(), &installed.value());
        return was_deleted.then(|| Risk::new(RiskKind::LostEdit, "somebody deleted it, and it would come back"));
    }
    if missing.is_empty() {
        return None;
    }
    let (installed, manifest) = (Indexed::owning(installed.value()), Indexed::owning(one.object.value()));
    let was_there =
        |path: &&Path| installed.get(path).is_some_and(|old| !is_zero(old) || manifest.get(path) == Some(old));
    let removed: BTreeSet<_> = missing.iter().filter(was_there).map(|path| spelt(path)).collect();
    let message = format!("{}, which somebody removed, would come back", listed(&removed, PATHS_NAMED));
    (!removed.is_empty()).then(|| Risk::new(RiskKind::LostEdit, message))
}
