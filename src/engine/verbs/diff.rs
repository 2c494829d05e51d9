//! `diff`: what applying every addon would really do.

use crate::cluster::{Call, each, optional};
use crate::engine::Engine;
use crate::engine::install::pipeline as install;
use crate::engine::model::context::Context;
use crate::engine::model::options::ApplyOptions;
use crate::engine::model::release::Release;
use crate::engine::observe::text_diff as view;
use crate::engine::resolve::load;
use crate::engine::resolve::survey;
use crate::error::Error;
use crate::report::{Action, AddonDiff, Diff, ObjectDiff, Outcome};
use crate::source::Channel;

impl Engine {
    /// Compares every addon, due or not, with the cluster. It asks the server through dry runs and writes nothing.
    ///
    /// ```no_run
    /// use addon_channels::{ApplyOptions, Channel};
    ///
    /// # async fn example(engine: addon_channels::Engine) {
    /// let diff = engine.diff(&[Channel::url("addons/channel.yaml")], &ApplyOptions::new()).await;
    /// if diff.has_changes() {
    ///     println!("an apply would change the cluster");
    /// }
    /// # }
    /// ```
    pub async fn diff(&self, channels: &[Channel], options: &ApplyOptions) -> Diff {
        let (cx, mut diff) = (self.context(options.concurrency), Diff::default());
        if let Err(error) = Box::pin(compare(&cx, channels, options, &mut diff)).await {
            diff.errors.push(error);
        }
        Diff { warnings: cx.into_warnings(), ..diff }
    }
}

async fn compare(cx: &Context<'_>, channels: &[Channel], options: &ApplyOptions, diff: &mut Diff) -> Result<(), Error> {
    let survey = survey::take(cx, channels).await?;
    diff.errors.clone_from(&survey.unread);
    let offers = survey.chosen(options)?;
    let (mut releases, mut bad_files) = (Vec::new(), Vec::new());
    for loaded in load::releases(cx, &offers, options.verify_hashes).await? {
        bad_files.push(loaded.map(|release| releases.push(release)).err());
    }
    install::show(cx, &mut releases, &survey, options).await;

    let mut releases = releases.into_iter();
    for (offer, bad_file) in offers.into_iter().zip(bad_files) {
        let name = offer.addon.name.clone();
        let (error, objects) = match bad_file {
            Some(error) => (Some(error.in_addon(&name)), Vec::new()),
            None => {
                let Some(release) = releases.next() else { break };
                (release.report.error.clone(), objects(cx, release).await?)
            }
        };
        let outcome = match offer.report(options).outcome {
            _ if error.is_some() => Outcome::Failed,
            Outcome::Current if objects.iter().any(ObjectDiff::is_change) => Outcome::Drifted,
            outcome => outcome,
        };
        diff.addons.push(AddonDiff { name, outcome, error, objects });
    }
    Ok(())
}

async fn objects(cx: &Context<'_>, release: Release) -> Result<Vec<ObjectDiff>, Error> {
    let mut objects = Vec::new();
    for mut item in release.items {
        // An object of a kind that is not served yet has had no rehearsal.
        let as_new = || (view::unified(&item.object.id, None, Some(&item.object.value())), Vec::new());
        let (diff, additions) = item.view.take().map_or_else(as_new, |view| *view);
        objects.push(ObjectDiff { report: item.report(false), diff, additions });
    }
    let candidates = release.candidates.into_iter().flatten();
    let settled: Vec<_> =
        candidates.filter_map(|candidate| Some((candidate.resource.path(&candidate.id), candidate.report?))).collect();
    let pruned = each(cx.api.concurrency(), settled, async |(path, report)| {
        let live =
            if report.action == Action::Pruned { optional(cx.api.object(Call::get(&path)).await)? } else { None };
        Ok::<_, Error>(ObjectDiff {
            diff: view::unified(&report.object, live.as_ref(), None),
            report,
            additions: Vec::new(),
        })
    });
    for object in pruned.await {
        objects.push(object?);
    }
    Ok(objects)
}
