//! `remove`.

use crate::engine::Engine;
use crate::engine::driver::{self, Request};
use crate::engine::execute::removal;
use crate::engine::machine::Goal;
use crate::engine::model::{ApplyOptions, DEFAULT_CONCURRENCY, RemoveOptions};
use crate::engine::survey::journal;
use crate::report::Report;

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
