//! The notes that name a release: one that is rolled back, on its way in, approved, or recorded with patches.

use serde::{Deserialize, Serialize};

use crate::channel::Record;

const NOTE_VERSION: u32 = 1;

/// Names a release in an annotation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Note {
    version: u32,
    id: String,
    manifest_hash: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    patches_digest: String,
    /// How the release failed, unless a person asked for the rollback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Whether a pending release is one that a rollback leads to.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rollback: bool,
    /// Whether a pending release began with a canary.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub canary: bool,
}

impl Note {
    pub fn new(release: &Record, failure: Option<String>) -> Self {
        let Record { id, manifest_hash, patches_digest, .. } = release.clone();
        Self { version: NOTE_VERSION, id, manifest_hash, patches_digest, failure, rollback: false, canary: false }
    }

    /// Stands for the addon's removal, as an approval or as what is pending.
    pub fn removal() -> Self {
        Self::new(&Record { id: "removal".into(), ..Record::default() }, None)
    }

    pub fn names(&self, release: &Record) -> bool {
        self.release().same_release(release)
    }

    /// Whether, as a skip note, it keeps `offered` out.
    pub fn skips(&self, offered: &Record, recorded: Option<&Record>) -> bool {
        self.names(offered) || self.is_for_any_patches(recorded) && self.release().same_manifest(offered)
    }

    /// Other patches may cure a release that failed, but a person who went back from a manifest does not want it with
    /// any patches.
    pub fn is_for_any_patches(&self, recorded: Option<&Record>) -> bool {
        self.failure.is_none() && !recorded.is_some_and(|recorded| recorded.same_manifest(&self.release()))
    }

    pub fn release(&self) -> Record {
        let Self { id, manifest_hash, patches_digest, .. } = self.clone();
        Record { id, manifest_hash, patches_digest, ..Record::default() }
    }
}
