//! What has been done to an addon.

use serde::Serialize;

use crate::text::words;

/// An addon's history, as [`Engine::history`](crate::Engine::history) gives it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct History {
    /// The addon's name.
    pub name: String,
    /// The Namespace that holds its record.
    pub namespace: String,
    /// Oldest first.
    pub history: Vec<HistoryEntry>,
}

/// One install, upgrade, rollback or removal.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HistoryEntry {
    /// Its number, for [`RollbackOptions::to`](crate::RollbackOptions::to).
    pub revision: u64,
    /// When it began, in RFC 3339. For a release that kOps installed, when it was first seen.
    pub time: String,
    /// The user, if the API server can tell it, and the host.
    pub by: String,
    /// How it ended.
    pub outcome: HistoryOutcome,
    /// The `id` of the release that it led to.
    pub id: String,
    /// The `manifestHash` of that release.
    pub manifest_hash: String,
    /// The digest of the patches that it was applied with, if there were any.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub patches_digest: String,
    /// That release's container images, sorted.
    pub images: Vec<String>,
    /// Why it failed, in one line.
    pub failure: Option<String>,
}

words! {
    /// How an entry of a history ended.
    HistoryOutcome {
        /// The release was applied and recorded.
        Updated = "updated",
        /// The addon went back to this release.
        RolledBack = "rolled-back",
        /// The addon was removed.
        Removed = "removed",
        /// It stopped for the reason in `failure`.
        Failed = "failed",
        /// Another entry, or another program, took its place before it was recorded.
        Superseded = "superseded",
        /// Its objects are applied, and their health is being waited for.
        RollingOut = "rolling-out",
        /// It is under way, or was cut off and waits for the next pass.
        Unfinished = "unfinished",
    }
}
