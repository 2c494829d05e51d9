//! Who owns which fields, which managedFields an object should have, and what an apply would then leave.
//!
//! Server-side apply removes a field only if our entry holds it and no other entry does. Everything here serves to
//! make that true of what a release drops, and of nothing else. Kubernetes itself leaves such fields stuck:
//! <https://github.com/kubernetes/kubernetes/issues/99003>.

mod entry;
mod evidence;
mod field_set;
mod ignored;
mod indexed;
mod injected;
mod list_keys;
mod merge;
mod nulls;
mod parts;
mod patches;
mod path;
mod placeholders;
mod repair;
mod settled;
mod shape;
mod snapshot;
mod takeover;

pub(crate) use self::entry::{
    APPLIER, BOOKKEEPER, Entry, Role, UNKNOWN_WRITER, entries_of, fields_of, has_new_work_by_hand, has_ours,
};
pub(crate) use self::evidence::{LAST_APPLIED, is_stored_as, is_zero, last_applied, quantity};
pub(crate) use self::field_set::FieldSet;
pub(crate) use self::ignored::ignore;
pub(crate) use self::indexed::Indexed;
pub(crate) use self::injected::unowned_in;
pub(crate) use self::list_keys::with_keys;
pub(crate) use self::merge::{merged, without};
pub(crate) use self::nulls::{has_null, resolve_nulls, with_visible_nulls};
pub(crate) use self::parts::{
    beyond, cautiously_merged, differing, filled, leaves, leaves_of, only, still_as_installed, undeclared,
    unowned_empty_lists,
};
pub(crate) use self::patches::{difference, owners_patch, owners_step, repair_patch, strict_repair_patch};
pub(crate) use self::path::{Path, Step, is_string_map, lookup, spelt};
pub(crate) use self::placeholders::{filled_placeholders, placeholders_for};
pub use self::repair::{Repair, RepairReason};
pub(crate) use self::settled::{content, is_settled};
pub(crate) use self::shape::Shape;
pub(crate) use self::snapshot::Snapshot;
pub(crate) use self::takeover::{History, Takeover};
