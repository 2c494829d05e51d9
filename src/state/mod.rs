//! What the cluster remembers of addons. docs/compatibility.md has the stored formats.
//!
//! An [`AddonId`] names an addon. Its [`AddonState`] is kept in annotations of a Namespace, which [`records`] reads
//! and writes. Its last releases are kept in Secrets, as [`Revisions`], each of which loads as a [`Release`]. Its
//! [`Journal`] is a Secret too, with an [`JournalEntry`] for each install, upgrade, rollback and removal. One
//! [`policy`] is for all addons.

mod addon;
mod canary;
mod entry;
mod follow_up;
mod hold;
mod journal;
mod journals;
mod listing;
mod note;
mod packing;
pub(crate) mod policy;
mod previous;
pub(crate) mod records;
mod release;
mod relocate;
pub(crate) mod revision;
mod revisions;
mod signer;

pub(crate) use self::addon::{AddonId, AddonState};
pub(crate) use self::canary::{Canary, CanarySet, CanaryState, PodMarks};
pub(crate) use self::entry::{
    ANOTHER_PROGRAM, Head, JournalEntry, Phase, Refused, Verb, Wait, failure_text, shortened_failure,
};
pub(crate) use self::follow_up::{FollowUp, HealthWatch, PATIENCE, PodListing, Postponed};
pub(crate) use self::hold::Hold;
pub(crate) use self::journal::{Journal, JournalBody, Undo, UnreadChange, Work};
pub(crate) use self::journals::{Unfinished, delete_stale_secrets};
pub(crate) use self::listing::Listing;
pub(crate) use self::note::Note;
pub(crate) use self::release::Release;
pub(crate) use self::relocate::relocate;
pub(crate) use self::revisions::{Revisions, StoredRevision};
pub(crate) use self::signer::Signer;
