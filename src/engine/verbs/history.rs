//! `history`.

use crate::engine::Engine;
use crate::engine::model::DEFAULT_CONCURRENCY;
use crate::engine::survey::journal;
use crate::error::Error;
use crate::report::{History, HistoryEntry, HistoryOutcome};
use crate::state::{JournalEntry, Phase, Verb};
use crate::text::{printable, timestamp};

impl Engine {
    /// The addon's last 20 installs, upgrades, rollbacks and removals, oldest first, and the one that is unfinished.
    ///
    /// ```no_run
    /// # async fn example(engine: addon_channels::Engine) -> Result<(), addon_channels::Error> {
    /// for entry in engine.history("coredns.addons.k8s.io").await?.history {
    ///     println!("{} {} by {}", entry.revision, entry.outcome, entry.by);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn history(&self, addon: &str) -> Result<History, Error> {
        let cx = self.context(DEFAULT_CONCURRENCY);
        let addon = journal::find_addon(&cx, addon).await?;
        // The history is stored in Secrets. Without access to them, fail rather than show an incomplete one.
        cx.revisions().await.map_err(|failure| failure.while_("reading the history"))?;
        let journal = Box::pin(journal::load_whole(&cx, &addon)).await?;
        Ok(History {
            name: addon.id.name,
            namespace: addon.id.namespace,
            history: journal.entries().map(told).collect(),
        })
    }
}

pub(super) fn told(entry: &JournalEntry) -> HistoryEntry {
    let outcome = match (entry.phase, entry.verb) {
        (Phase::Landed, Verb::Install) => HistoryOutcome::Updated,
        (Phase::Landed, Verb::Rollback) => HistoryOutcome::RolledBack,
        (Phase::Landed, Verb::Remove) => HistoryOutcome::Removed,
        _ if entry.failure.is_some() => HistoryOutcome::Failed,
        (Phase::Superseded, _) => HistoryOutcome::Superseded,
        _ if entry.is_rolling_out() => HistoryOutcome::RollingOut,
        _ => HistoryOutcome::Unfinished,
    };
    HistoryEntry {
        revision: entry.revision,
        time: timestamp(entry.time),
        by: printable(&entry.by).into_owned(),
        outcome,
        id: entry.to.id.clone(),
        manifest_hash: entry.to.manifest_hash.clone(),
        patches_digest: entry.to.patches_digest.clone(),
        images: entry.images.clone(),
        failure: entry.failure.as_ref().map(|failure| printable(failure).into_owned()),
    }
}
