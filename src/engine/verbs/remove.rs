//! `remove`.

use crate::engine::Engine;
use crate::engine::driver::{self, Request};
use crate::engine::execute::removal;
use crate::engine::machine::Goal;
use crate::engine::model::{AddonState, ApplyOptions, Context, DEFAULT_CONCURRENCY, RemoveOptions};
use crate::engine::survey::{Locked, inventory, journal};
use crate::error::{Error, ErrorKind};
use crate::report::{AddonReport, Outcome, Report};
use crate::state::JournalEntry;

impl Engine {
    /// Deletes an addon's objects, then its revisions and its record. It spares all that a prune would: what another
    /// addon declares, what others wrote, and what holds data of a kind that no prune block names.
    ///
    /// ```no_run
    /// # async fn example(engine: addon_channels::Engine) -> Result<(), addon_channels::Error> {
    /// engine.remove("metrics-server.addons.k8s.io", &addon_channels::RemoveOptions::new()).await.into_result()?;
    /// # Ok(()) }
    /// ```
    pub async fn remove(&self, addon: &str, options: &RemoveOptions) -> Report {
        let cx = self.context(DEFAULT_CONCURRENCY);
        if options.keep_objects {
            return Report::of_one(Box::pin(hand_over(&cx, addon, options.dry_run)).await, cx.warnings());
        }
        if options.dry_run {
            let preview = async {
                let addon = journal::find_addon(&cx, addon).await?;
                Box::pin(removal::run(&cx, None, &addon)).await.map_err(|error| error.in_addon(&addon.id.name))
            };
            return Report::of_one(preview.await, cx.warnings());
        }
        let report = driver::run(&cx, Request::Addon { name: addon, goal: &Goal::Remove }, &ApplyOptions::new()).await;
        Report { warnings: cx.warnings(), ..report }
    }
}

async fn hand_over(cx: &Context, name: &str, dry_run: bool) -> Result<AddonReport, Error> {
    let addon = find_at_rest(cx, name).await?;
    if matches!(inventory::entry_in_own_channel(cx, &addon).await, Ok(Some(_))) {
        cx.warn(format!("its channel still offers {}, so the next pass over that channel takes it back", addon.id));
    }
    if !dry_run {
        let forget = async |locked: &Locked| removal::hand_over(locked, &find_at_rest(&locked.cx, name).await?).await;
        Locked::run(cx, forget).await?;
    }
    let outcome = if dry_run { Outcome::Due } else { Outcome::Removed };
    Ok(AddonReport { installed: addon.record, ..AddonReport::new(&addon.id.name, &addon.id.namespace, outcome) })
}

/// Only the journal knows how to undo what a canary, or a process that was cut off, has changed for the time being.
async fn find_at_rest(cx: &Context, name: &str) -> Result<AddonState, Error> {
    let addon = journal::find_addon(cx, name).await?;
    let has_canary = addon.journal.open.as_ref().is_some_and(JournalEntry::is_in_canary);
    if has_canary || addon.journal.is_writing {
        let error = Error::new(ErrorKind::Config, "it cannot be handed over in the middle of a change");
        return Err(error.with_hint("Let a pass finish that, or roll it back").in_addon(&addon.id.name));
    }
    Ok(addon)
}
