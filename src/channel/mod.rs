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
pub(crate) use dependencies::{check_dependencies, dependency_errors};
pub(crate) use entry::Entry;
pub(crate) use fields::{Notes, field};
pub(crate) use file::Fetched;
pub(crate) use hash::{check_hash, check_upload, is_sha256, manifest_hash, sha256};
#[cfg(feature = "cli")]
pub(crate) use location::normalised;
pub(crate) use location::{Location, Place, canonical, without_secrets};
pub(crate) use names::{ADDON_LABEL, addon_name_problem};
pub(crate) use prune::PruneRule;
#[cfg(fuzzing)]
pub(crate) use range::Range;
pub(crate) use range::server_version;
pub(crate) use record::RECORD_PREFIX;
pub use record::Record;
pub(crate) use selector::Selector;
