//! What the cluster remembers of addons. docs/compatibility.md has the stored formats.
//!
//! An [`AddonId`] names an addon. Its [`AddonState`] is kept in annotations of a Namespace, which [`records`] reads
//! and writes. Its last releases are kept in Secrets, as [`Revisions`], each of which loads as a [`Release`].

mod addon;
mod failures;
mod previous;
pub(crate) mod records;
mod release;
mod relocate;
pub(crate) mod revision;
mod revisions;

pub(crate) use self::addon::{AddonId, AddonState, Note};
pub(crate) use self::failures::last_failures;
pub(crate) use self::release::Release;
pub(crate) use self::relocate::relocate;
pub(crate) use self::revisions::{Revisions, Stored};
