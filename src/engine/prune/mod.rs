//! Deleting an addon's objects: [`candidates`] lists them, and a [`Pruner`] deletes each that `rules::deletion` allows.

mod callers;
pub(crate) mod candidates;
mod delete;
mod other_addons;
mod users;

pub(crate) use self::delete::Pruner;
pub(crate) use self::other_addons::OtherAddons;
pub(crate) use self::users::UserSearch;
