//! What the cluster remembers of addons. docs/compatibility.md has the stored formats.
//!
//! An [`AddonId`] names an addon. Its [`AddonState`] is kept in annotations of a Namespace, which [`records`] reads
//! and writes. Its last releases are kept in Secrets, as [`Revisions`], each of which loads as a [`Release`]. Its
//! [`Journal`] is a Secret too, with an [`Entry`] for each install, upgrade, rollback and removal.

mod addon;
mod entry;
mod failures;
mod journal;
mod journals;
mod note;
mod packing;
mod previous;
pub(crate) mod records;
mod release;
mod relocate;
pub(crate) mod revision;
mod revisions;

pub(crate) use self::addon::{AddonId, AddonState};
#[cfg(test)]
pub(crate) use self::entry::Head;
pub(crate) use self::entry::{Entry, Phase, Verb, Wait};
pub(crate) use self::failures::last_failures;
pub(crate) use self::journal::{Journal, Undo, Work};
pub(crate) use self::journals::{Unfinished, delete_orphans};
pub(crate) use self::note::Note;
pub(crate) use self::release::Release;
pub(crate) use self::relocate::relocate;
pub(crate) use self::revisions::{Revisions, Stored};
