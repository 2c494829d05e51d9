//! Upgrades that go on without a person's hand.

mod broken_cluster;
mod releases;
pub mod stored_versions;
