//! What the cluster remembers of addons. docs/compatibility.md has the stored formats.
//!
//! An [`AddonId`] names an addon. Its [`AddonState`] is kept in annotations of a Namespace, which [`records`] reads
//! and writes. Its last releases are kept in Secrets, as [`Revisions`], each of which loads as a [`Release`]. Its
//! [`Journal`] is a Secret too, with a [`JournalEntry`] for each install, upgrade, rollback and removal. One
//! [`policy`] is for all addons.

mod addon;
mod follow_up;
mod journal;
mod journal_entry;
mod journal_store;
mod notes;
pub(crate) mod policy;
pub(crate) mod records;
mod release;
mod relocate;
pub(crate) mod revision;
mod revision_store;
mod secrets;

pub(crate) use self::addon::{AddonId, AddonState};
pub(crate) use self::follow_up::{FollowUp, HealthWatch, PATIENCE, PodListing, Postponed};
pub(crate) use self::journal::{Journal, JournalBody, Undo, UnreadChange, Work};
pub(crate) use self::journal_entry::{
    ANOTHER_PROGRAM, Canary, CanarySet, CanaryState, Head, JournalEntry, Phase, PodMarks, Refused, Verb, Wait,
    failure_text, shortened_failure,
};
pub(crate) use self::journal_store::Unfinished;
pub(crate) use self::notes::{Hold, Listing, Note, Signer};
pub(crate) use self::release::Release;
pub(crate) use self::relocate::relocate;
pub(crate) use self::revision_store::{Revisions, StoredRevision};
pub(crate) use self::secrets::delete_secrets;
