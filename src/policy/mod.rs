//! The policy: a cluster operator's own settings for addons, which stay in force when the channel changes.
//! docs/policy.md has the format.
//!
//! A [`Policy`] is the whole document, and [`Policy::of`] gives the [`AddonPolicy`] that its entries add up to for one
//! addon. Nothing here does I/O: the engine brings the server's [`Schema`] for patches, and the time for a window.

mod document;
mod entry;
mod mapping;
mod object_filter;
mod patch;
mod schema;
mod strategic;
mod terms;
#[cfg(test)]
mod tests;
mod window;

pub use self::document::Policy;
pub(crate) use self::document::{check, is_policy};
pub(crate) use self::entry::AddonPolicy;
pub(crate) use self::patch::Patch;
pub(crate) use self::schema::Schema;
pub(crate) use self::terms::CanaryTerms;
pub use self::terms::Drift;
