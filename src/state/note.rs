//! The notes that name a release which was rolled back, or which is on its way in.

use serde::{Deserialize, Serialize};

use crate::channel::Record;

const NOTE_VERSION: u32 = 1;

/// Names a release in a skip or pending annotation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Note {
    version: u32,
    id: String,
    manifest_hash: String,
    /// How the release failed, unless a person asked for the rollback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Whether a pending release is one that a rollback leads to.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rollback: bool,
}

impl Note {
    pub fn new(release: &Record, failure: Option<String>) -> Self {
        let Record { id, manifest_hash, .. } = release.clone();
        Self { version: NOTE_VERSION, id, manifest_hash, failure, rollback: false }
    }

    pub fn of_rollback(target: &Record) -> Self {
        Self { rollback: true, ..Self::new(target, None) }
    }

    pub fn names(&self, release: &Record) -> bool {
        (&self.id, &self.manifest_hash) == (&release.id, &release.manifest_hash)
    }

    pub fn release(&self) -> Record {
        Record { id: self.id.clone(), manifest_hash: self.manifest_hash.clone(), ..Record::default() }
    }
}
