//! Deleting an addon's objects: [`candidates`] lists them, and a [`Pruner`] deletes each that `rules::guards` allows.

pub(crate) mod candidates;
mod contents;
mod delete;
mod other_addons;

pub(crate) use self::delete::{Pruner, Reach};
pub(crate) use self::other_addons::{OtherAddons, known_only_by_labels};
