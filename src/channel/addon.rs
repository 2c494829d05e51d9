//! One addon as a channel offers it.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::record::SYSTEM_GENERATION;
use super::{Location, PruneRule, Record};
use crate::error::Error;

pub(super) const DEFAULT_NAMESPACE: &str = "kube-system";

#[derive(Clone, Debug)]
pub(crate) struct Addon {
    pub name: String,
    /// The Namespace that holds the record. It is not a default namespace for the addon's objects.
    pub namespace: String,
    /// The channel's location as it is recorded, without credentials or query.
    pub channel: String,
    /// Whether that location had a query.
    pub has_query: bool,
    pub id: String,
    /// The version that its author gives it, for people. It decides nothing.
    pub version: Option<String>,
    /// Empty if the channel gives none.
    pub hash: String,
    /// The public key, in DER, that verified the channel's signature. If it is set, the manifest's hash is always
    /// checked, whatever the options say.
    pub signed_by: Option<Bytes>,
    pub rolling_update: Option<NodeScope>,
    pub needs_pki: bool,
    pub prune: Vec<PruneRule>,
    pub depends_on: Vec<String>,
    pub manifest: Manifest,
    /// A mistake in its entry. It fails this addon, and leaves the channel's others alone.
    pub fault: Option<Error>,
}

/// Where an addon's objects come from. It displays as the file's name.
#[derive(Clone)]
pub(crate) enum Manifest {
    At(Location),
    Inline {
        file: String,
        contents: Bytes,
    },
    /// The entry's `manifest` is missing, invalid or not allowed.
    Unusable(Error),
}

/// The nodes that have to be replaced after an upgrade.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum NodeScope {
    ControlPlane,
    Workers,
    All,
}

impl Addon {
    /// An addon with every optional field at its default.
    pub fn new(name: &str, channel: &str, manifest: Manifest) -> Self {
        Self {
            name: name.into(),
            namespace: DEFAULT_NAMESPACE.into(),
            channel: channel.into(),
            has_query: false,
            id: String::new(),
            version: None,
            hash: String::new(),
            signed_by: None,
            rolling_update: None,
            needs_pki: false,
            prune: Vec::new(),
            depends_on: Vec::new(),
            manifest,
            fault: None,
        }
    }

    /// The record to write once it is installed without patches.
    pub fn record(&self) -> Record {
        Record {
            channel: self.channel.clone(),
            id: self.id.clone(),
            manifest_hash: self.hash.clone(),
            patches_digest: String::new(),
            system_generation: SYSTEM_GENERATION,
            has_query: self.has_query,
        }
    }

    pub fn is_due(&self, installed: Option<&Record>) -> bool {
        installed
            .is_none_or(|record| !record.same_manifest(&self.record()) || record.system_generation < SYSTEM_GENERATION)
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(location) => location.fmt(f),
            Self::Inline { file, .. } => f.write_str(file),
            Self::Unusable(_) => f.write_str("(no manifest)"),
        }
    }
}

/// Leaves out the contents, which may hold Secrets.
impl fmt::Debug for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
