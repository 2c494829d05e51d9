//! What the cluster remembers of addons.

pub(crate) mod records;
pub(crate) mod revision;
pub(crate) mod revisions;
