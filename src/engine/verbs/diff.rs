//! `diff`: what applying every addon would really do.

use std::collections::HashMap;

use crate::cluster::{Call, Class, Write, each, optional};
use crate::engine::Engine;
use crate::engine::execute::{nodes, pipeline};
use crate::engine::machine::due;
use crate::engine::model::{
    ApplyOptions, Candidate, Change, ChangeSet, Context, DeleteResult, Deletion, ObjectChange, Offer, Plan, Preview,
    Progress,
};
use crate::engine::observe::preview;
use crate::engine::rules::drift::has_drifted;
use crate::engine::rules::kinds::ADMISSION;
use crate::engine::rules::refusal::{disarms, is_of_a_webhook};
use crate::engine::rules::{configuration, risks};
use crate::engine::survey::{self, inventory, orphans};
use crate::engine::target;
use crate::error::Error;
use crate::identity::ObjectKey;
use crate::manifest::Object;
use crate::policy::Policy;
use crate::report::{Action, AddonDiff, Diff, ObjectDiff, ObjectReport, Outcome, Risk, RiskKind, unified};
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
        diff(self.context(options.concurrency), channels, options).await
    }

    /// As [`Engine::diff`], if `draft` were the cluster's policy.
    pub async fn diff_with_policy(&self, channels: &[Channel], options: &ApplyOptions, draft: &Policy) -> Diff {
        diff(self.context(options.concurrency).with_policy(draft.clone()), channels, options).await
    }
}

async fn diff(cx: Context, channels: &[Channel], options: &ApplyOptions) -> Diff {
    let mut diff = Diff::default();
    if let Err(error) = Box::pin(compare(&cx, channels, options, &mut diff)).await {
        diff.errors.push(error);
    }
    diff.risks.sort_by_key(|risk| risk.kind);
    Diff { warnings: cx.warnings(), ..diff }
}

async fn compare(cx: &Context, channels: &[Channel], options: &ApplyOptions, diff: &mut Diff) -> Result<(), Error> {
    let survey = survey::take(cx, channels).await?;
    diff.errors = survey.errors();
    let offers = due::chosen(&survey, options)?;
    let loaded = target::of_offers(cx, &survey, &offers, options).await?;
    let bad_files: Vec<_> = loaded.iter().map(|intent| intent.as_ref().err().cloned()).collect();
    let intents = loaded.into_iter().flatten().collect();
    let mut planned = pipeline::preview(cx, intents, &survey, options).await.into_iter();

    for (offer, bad_file) in offers.into_iter().zip(bad_files) {
        let name = offer.addon.name.clone();
        let mut progress = if bad_file.is_none() { planned.next() } else { None };
        if let Some(progress) = &mut progress {
            foresee_failures(cx, progress).await;
        }
        let (error, is_drifted, review) = match &progress {
            Some(it) => (it.error.clone(), it.set.changes.iter().any(has_drifted), review(cx, offer, it).await?),
            None => (bad_file, false, Review::default()),
        };
        let Review { objects, risks } = review;
        diff.risks.extend(risks.into_iter().map(|risk| Risk { addon: name.clone(), ..risk }));
        let outcome = if error.is_some() {
            Outcome::Failed
        } else {
            due::decide(offer, is_drifted, options).report(offer).outcome
        };
        let after_hold = (outcome == Outcome::Held)
            .then(|| due::decide_without_hold(offer, is_drifted, options).report(offer).outcome);
        let error = error.map(|error| error.in_addon(&name));
        diff.addons.push(AddonDiff { name, outcome, after_hold, error, objects });
    }
    for (addon, verdict) in orphans::find(cx, &survey, options).await? {
        let risk = Risk::new(RiskKind::Orphan, verdict.outlook(&addon));
        diff.risks.push(Risk { addon: addon.id.name, ..risk });
    }
    Ok(())
}

/// Marks the addon as failed if an apply would start but most likely be refused later: by a webhook that is down, or
/// when it deletes an object.
async fn foresee_failures(cx: &Context, progress: &mut Progress) {
    let set = progress.set.clone();
    for one in &set.changes {
        if let Change::Deferred(Some(refusal)) = &one.change
            && let Some(Class::WebhookDown(webhook)) = refusal.class()
            && !is_disarmed(cx, progress, webhook).await
        {
            progress.fail(refusal.to_error(&one.object.id));
        }
    }
    let deleted = progress.deletions.iter_mut().flatten().filter(|deletion| deletion.is_deleted());
    let deleted: Vec<_> = deleted.collect();
    // The release's own webhooks are changed or deleted first, so what they say now does not count.
    let mut changing = set
        .changes
        .iter()
        .filter(|one| !one.is_idle())
        .map(|one| &one.object.id)
        .chain(deleted.iter().map(|it| &it.candidate.id));
    let changes_webhooks = changing.any(|id| id.group() == ADMISSION);
    let refusals = each(cx.api.concurrency(), deleted, |deletion| try_deleting(cx, deletion, changes_webhooks)).await;
    refusals.into_iter().flatten().for_each(|error| progress.fail(error));
}

/// Whether the release deletes the webhook, or lets requests pass it when it is down.
async fn is_disarmed(cx: &Context, progress: &Progress, webhook: &str) -> bool {
    let changed =
        progress.set.changes.iter().filter(|one| !one.is_idle()).map(|one| (&one.object.id, Some(&one.object)));
    let deleted = progress.deletions.iter().flatten().filter(|deletion| deletion.is_deleted());
    let all = changed.chain(deleted.map(|deletion| (&deletion.candidate.id, None)));
    let configurations: Vec<_> = all.filter(|(id, _)| id.group() == ADMISSION).collect();
    for (id, manifest) in configurations {
        if let Ok(Some(live)) = cx.read(id).await
            && disarms(&live, manifest.map(Object::value).as_ref(), webhook)
        {
            return true;
        }
    }
    false
}

async fn try_deleting(cx: &Context, deletion: &mut Deletion, changes_webhooks: bool) -> Option<Error> {
    let Candidate { id, resource, .. } = &deletion.candidate;
    let failure = optional(cx.api.send(Write::delete(&resource.path(id), "", None).dry_run()).await).err()?;
    if changes_webhooks && is_of_a_webhook(&failure) {
        return None;
    }
    let error = failure.while_("deleting it").on_object(id);
    deletion.result = Some(DeleteResult::Failed(error.clone()));
    Some(error)
}

/// One addon's part of a diff.
#[derive(Default)]
struct Review {
    objects: Vec<ObjectDiff>,
    risks: Vec<Risk>,
}

impl Review {
    fn add(&mut self, report: ObjectReport, Preview { diff, fields, risks, additions, .. }: Preview) {
        self.risks.extend(risks.into_iter().map(|risk| Risk { object: Some(report.object.clone()), ..risk }));
        self.objects.push(ObjectDiff { report, diff, fields, additions });
    }
}

async fn review(cx: &Context, offer: &Offer, progress: &Progress) -> Result<Review, Error> {
    let mut review = Review::default();
    let installed = Box::pin(installed_manifests(cx, offer, &progress.set)).await;
    for one in &progress.set.changes {
        let mut report = one.report();
        // It may exist at another version of its kind.
        let is_unserved = one.resource.is_none() && !one.object.is_left_out();
        let live = if is_unserved { cx.read(&one.object.id).await.ok().flatten() } else { None };
        let mut preview =
            one.preview.as_deref().cloned().unwrap_or_else(|| preview::unserved(&one.object, live.as_ref()));
        if live.is_some() && report.action == Action::Created {
            report.action = Action::Configured;
        }
        if live.is_none()
            && let Some(installed) = installed.get(&one.object.id.key())
        {
            preview.risks.extend(risks::undone_removal(one, &preview.missing, installed));
        }
        review.add(report, preview);
    }
    let deletions = progress.deletions.as_deref().unwrap_or_default();
    for deleted in each(cx.api.concurrency(), deletions, |deletion| deleted(cx, deletion)).await {
        if let Some((report, preview)) = deleted? {
            review.add(report, preview);
        }
    }
    for id in &offer.missing_pki {
        review.add(Plan::Create.report(id), Preview::default());
    }
    for (workload, read) in configuration::unread(&progress.set) {
        review.risks.push(configuration::risk(workload, &read));
    }
    if let Some(scope) = progress.set.nodes {
        review.risks.extend(nodes::foresee(cx, scope).await);
    }
    Ok(review)
}

/// The installed release's manifests, to detect removals that the apply would undo. It is empty if nothing is missing
/// from the cluster, or if the manifests are not known for certain.
async fn installed_manifests(cx: &Context, offer: &Offer, set: &ChangeSet) -> HashMap<ObjectKey, Object> {
    let lacks_something =
        |one: &ObjectChange| one.exists == Some(false) || one.preview.as_ref().is_some_and(|it| !it.missing.is_empty());
    if !set.changes.iter().any(lacks_something) {
        return HashMap::new();
    }
    match inventory::releases(cx, &offer.state, Some(offer)).await.as_deref() {
        Ok([only]) if !only.is_reconstructed => only.applied().map(|it| (it.id.key(), it.clone())).collect(),
        _ => HashMap::new(),
    }
}

async fn deleted(cx: &Context, deletion: &Deletion) -> Result<Option<(ObjectReport, Preview)>, Error> {
    let Some(report) = deletion.preview() else { return Ok(None) };
    let id = &deletion.candidate.id;
    let path = deletion.candidate.resource.path(id);
    let live = if deletion.would_go() { optional(cx.api.object(Call::get(&path)).await)? } else { None };
    let risks = live.iter().map(|live| risks::of_deletion(id, live)).collect();
    Ok(Some((report, Preview { diff: unified(id, live.as_ref(), None), risks, ..Preview::default() })))
}
