//! The channel file: where it is, what it offers to a cluster, and the record of what is installed.

mod addon;
mod dependencies;
mod entry;
mod fields;
mod file;
mod hash;
mod location;
mod names;
mod prune;
mod range;
mod record;
mod selector;

pub(crate) use addon::{Addon, Manifest, NodeScope};
pub(crate) use dependencies::dependency_errors;
pub(crate) use entry::ChannelEntry;
pub(crate) use fields::{Notes, field};
pub(crate) use file::{Fetched, blank_channel};
#[cfg(feature = "oci")]
pub(crate) use hash::is_sha256;
pub(crate) use hash::{check_empty_is_meant, check_hash, manifest_hash, sha256, sha256_in};
pub(crate) use location::{Location, Place, canonical, normalised, without_secrets};
pub(crate) use names::{ADDON_LABEL, addon_name_problem};
pub(crate) use prune::PruneRule;
#[cfg(fuzzing)]
pub(crate) use range::Range;
pub(crate) use range::server_version;
pub use record::Record;
pub(crate) use record::{RECORD_PREFIX, location_without_secrets};
pub(crate) use selector::Selector;
