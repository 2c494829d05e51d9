//! Who owns which fields, which managedFields an object should have, and what an apply would then leave.
//!
//! Server-side apply removes a field only if our managedFields entry owns it and no other entry does. This module
//! arranges for that to be true of the fields that a release drops, and of no others. Kubernetes itself leaves such
//! fields stuck: <https://github.com/kubernetes/kubernetes/issues/99003>.
//!
//! The numbered rules are in docs/repair.md. These terms are used throughout:
//!
//! - An *entry* ([`FieldsEntry`]) is one item of `metadata.managedFields`. It *holds*, or owns, the paths in its
//!   field set. A path is a list of [`Segment`]s.
//! - *Our* entry is the `Apply` entry of the field manager `kops`.
//! - An *installer* is our entry, or one that an earlier version of kOps left when it installed the addon.
//! - A *part* is anything in an object that can have its own owner: a field, a map key or a list item.
//! - An *atomic* map, struct or list is owned and replaced as a whole, and so has no parts.
//! - The manifest *declares* the parts that it has. A release *drops* those that only an earlier one declared.
//! - `live` is the object in the cluster, and `fresh` is what a dry run of creating it from the manifest gives.

mod defaults;
mod evidence;
mod field_set;
mod foreign_data;
mod ignored;
mod indexed;
mod injected;
mod managed_fields;
mod merge;
mod parts;
mod patches;
mod path;
mod repair;
mod shape;
mod snapshot;
mod takeover;
mod unchanged;

pub(crate) use self::defaults::{has_null, resolve_nulls, with_keys, with_visible_nulls};
pub(crate) use self::evidence::{is_stored_as, is_zero, last_applied, quantity};
pub(crate) use self::field_set::FieldSet;
pub(crate) use self::foreign_data::{as_found, filled_placeholders, is_worth_keeping, placeholders_for, strangers_key};
pub(crate) use self::ignored::ignore;
pub(crate) use self::indexed::Indexed;
pub(crate) use self::injected::unowned_in;
pub(crate) use self::managed_fields::{
    APPLIER, BOOKKEEPER, FieldsEntry, Role, UNKNOWN_WRITER, entries_of, fields_of, has_new_work_by_hand, has_ours,
    was_written_by_us,
};
pub(crate) use self::merge::{merged, without};
pub(crate) use self::parts::{
    beyond, cautiously_merged, differing, filled, has_unexplained_fields, leaves, leaves_of, only, still_as_installed,
    undeclared, unowned_empty_lists,
};
pub(crate) use self::patches::{difference, owners_patch, owners_step, repair_patch, strict_repair_patch};
pub(crate) use self::path::{Path, Segment, is_string_map, lookup, spelt};
pub use self::repair::{Repair, RepairReason};
pub(crate) use self::shape::Shape;
pub(crate) use self::snapshot::Snapshot;
pub(crate) use self::takeover::{Ownership, Takeover};
pub(crate) use self::unchanged::{content, has_same_content, is_unchanged_by};
