//! The parts of a repair that need the server. Rules 1 to 4 are in `ownership`, and docs/repair.md has all six.

pub(super) mod blocking_fields;
pub(super) mod forgotten;
pub(super) mod owners;
pub(super) mod patch;
pub(super) mod service;
pub(super) mod stale_defaults;
pub(super) mod stuck_fields;
#[cfg(test)]
mod tests;
