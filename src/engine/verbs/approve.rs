//! `approve`.

use std::collections::BTreeMap;

use crate::channel::Record;
use crate::engine::Engine;
use crate::engine::execute::bookkeeping::save;
use crate::engine::machine::{canary, due};
use crate::engine::model::{
    AddonId, AddonState, ApplyOptions, ApproveOptions, Context, DEFAULT_CONCURRENCY, Decision, Delay, Offer, Survey,
};
use crate::engine::plan::drift;
use crate::engine::survey::{self, Locked, journal, orphans};
use crate::error::{Error, ErrorKind};
use crate::report::{Approval, ApprovalOutcome, CanaryStage};
use crate::source::Channel;
use crate::state::Note;
use crate::state::records::{self, Changes};

const GIVE_THE_CHANNEL: &str = "Give the channel that the nodes read, with --channel";

impl Engine {
    /// Lets the release that the addon's channel offers now land at the next pass, whatever its window is. A later
    /// release needs an approval of its own. If that release is being tried on canaries, this promotes it.
    ///
    /// ```no_run
    /// # async fn example(engine: addon_channels::Engine) -> Result<(), addon_channels::Error> {
    /// let approval = engine.approve("networking.flannel", &addon_channels::ApproveOptions::new()).await?;
    /// println!("{}", approval.outcome);
    /// # Ok(()) }
    /// ```
    pub async fn approve(&self, addon: &str, options: &ApproveOptions) -> Result<Approval, Error> {
        let cx = self.context(DEFAULT_CONCURRENCY);
        // Read the offer before taking the lock. The approval is for what was offered when the person asked.
        let addon = journal::find_addon(&cx, addon).await?;
        let channels = Vec::from_iter(options.channel.clone().or(addon.source()));
        let survey = Box::pin(survey::take(&cx, &channels)).await?;
        let approval = Box::pin(checked(&cx, &survey, &addon, options)).await?;
        write_all(&cx, std::slice::from_ref(&approval), options).await?;
        Ok(Approval { warnings: cx.warnings(), ..approval })
    }

    /// As [`Engine::approve`], for every release that waits for an approval or a window, and every canary that waits to
    /// be promoted. It approves no removal. It approves nothing if a channel cannot be read. The first approval has
    /// the warnings of all.
    pub async fn approve_all(&self, options: &ApproveOptions) -> Result<Vec<Approval>, Error> {
        let cx = self.context(DEFAULT_CONCURRENCY);
        let survey = Box::pin(survey::take(&cx, &channels_of_all(&cx, options).await?)).await?;
        if let Some(error) = survey.errors().pop() {
            return Err(error.with_hint(GIVE_THE_CHANNEL));
        }
        cx.policy(None).await?;
        let mut approvals = Vec::new();
        for offer in survey.offers.iter().filter(|offer| waits_for_a_person(offer, cx.api.now())) {
            approvals.push(Box::pin(checked(&cx, &survey, &offer.state, options)).await?);
        }
        write_all(&cx, &approvals, options).await?;
        if let Some(first) = approvals.first_mut() {
            first.warnings = cx.warnings();
        }
        Ok(approvals)
    }
}

async fn channels_of_all(cx: &Context, options: &ApproveOptions) -> Result<Vec<Channel>, Error> {
    if let Some(channel) = &options.channel {
        return Ok(vec![channel.clone()]);
    }
    let addons = journal::all_addons(cx).await?;
    if let Some(addon) = addons.iter().find(|addon| addon.has_lost_query()) {
        return Err(no_channel().in_addon(&addon.id.name));
    }
    let channels: BTreeMap<_, _> = addons.iter().filter_map(|it| Some((it.channel(), it.source()?))).collect();
    Ok(channels.into_values().collect())
}

fn no_channel() -> Error {
    Error::new(ErrorKind::NotFound, "its record names no channel that offers it").with_hint(GIVE_THE_CHANNEL)
}

fn waits_for_a_person(offer: &Offer, now: i64) -> bool {
    let terms = offer.policy.as_ref().ok().and_then(|policy| policy.canary.as_ref());
    let canary = offer.state.journal.open.as_ref().and_then(|entry| canary::status(entry, terms, now));
    match due::decide(offer, false, &ApplyOptions::new()) {
        Decision::Waiting(delay) => matches!(delay, Delay::Approval | Delay::Window(_)),
        decision => decision.applies() && canary.is_some_and(|it| it.stage == CanaryStage::AwaitingPromotion),
    }
}

async fn checked(
    cx: &Context,
    survey: &Survey,
    addon: &AddonState,
    options: &ApproveOptions,
) -> Result<Approval, Error> {
    let approval = find(cx, survey, addon).await.and_then(|approval| check_release(approval, options));
    approval.map_err(|error| error.in_addon(&addon.id.name))
}

/// Fails if the caller has named another release than the one on offer.
fn check_release(approval: Approval, options: &ApproveOptions) -> Result<Approval, Error> {
    let Some(named) = &options.release else { return Ok(approval) };
    let offered = match approval.outcome {
        ApprovalOutcome::Current => approval.installed.as_ref(),
        _ => approval.release.as_ref(),
    };
    if offered.is_some_and(|release| release.is_called(named)) {
        return Ok(approval);
    }
    let offered = offered.map_or("none", Record::name);
    let error = Error::new(ErrorKind::NotFound, format!("the release on offer is {offered}, and not {named}"));
    Err(error.with_hint("Review that one with `channels diff`"))
}

async fn find(cx: &Context, survey: &Survey, addon: &AddonState) -> Result<Approval, Error> {
    let offer = survey.offers.iter().find(|offer| offer.state.id == addon.id);
    let canary = addon.journal.open.as_ref().filter(|entry| entry.active_canary().is_some()).map(|entry| &entry.to);
    let (outcome, release) = match (canary, offer) {
        (Some(tried), _) if offer.is_none_or(|offer| offer.record().same_release(tried)) => {
            (ApprovalOutcome::Promoted, Some(tried.clone()))
        }
        (_, Some(offer)) if has_work(cx, offer, survey).await? => (ApprovalOutcome::Approved, Some(offer.record())),
        (_, Some(offer)) => {
            let channel = &offer.addon.channel;
            cx.warn(format!("{channel} offers nothing new. If the nodes read another channel, give it with --channel"));
            (ApprovalOutcome::Current, None)
        }
        (_, None) if addon.listing.missed_since.is_some() && orphans::is_orphan(cx, survey, addon).await => {
            (ApprovalOutcome::Removal, None)
        }
        (_, None) => return Err(survey.errors().pop().map_or_else(no_channel, |it| it.with_hint(GIVE_THE_CHANNEL))),
    };
    if release.is_some() && addon.held().is_some() {
        cx.warn(format!("addon {} is held, so nothing lands before `channels unhold`", addon.id));
    } else if offer.is_some_and(due::is_set_aside) {
        cx.warn(format!("addon {}: this release was rolled back, so it lands only with --reapply", addon.id));
    }
    let (name, namespace) = (addon.id.name.clone(), addon.id.namespace.clone());
    Ok(Approval { name, namespace, outcome, installed: addon.record.clone(), release, warnings: Vec::new() })
}

async fn has_work(cx: &Context, offer: &Offer, survey: &Survey) -> Result<bool, Error> {
    if let Some(error) = offer.blocking_error() {
        return Err(error.clone());
    }
    let is_due = due::difference(offer).is_some() || offer.has_moved();
    Ok(is_due
        || Box::pin(drift::find(cx, &[offer], survey, &ApplyOptions::new())).await.objects_of(&offer.state).is_some())
}

async fn write_all(cx: &Context, approvals: &[Approval], options: &ApproveOptions) -> Result<(), Error> {
    if options.dry_run || approvals.iter().all(|approval| approval.outcome == ApprovalOutcome::Current) {
        return Ok(());
    }
    let write_each = async |locked: &Locked| {
        for approval in approvals {
            write(locked, approval).await.map_err(|error| error.in_addon(&approval.name))?;
        }
        Ok(())
    };
    Locked::run(cx, write_each).await
}

async fn write(locked: &Locked, approval: &Approval) -> Result<(), Error> {
    let id = AddonId::new(&approval.namespace, &approval.name);
    let note = match (approval.outcome, &approval.release) {
        (ApprovalOutcome::Promoted, Some(release)) => return promote(locked, &id, release).await,
        (ApprovalOutcome::Removal, _) => Note::removal(),
        (_, Some(release)) => Note::new(release, None),
        (_, None) => return Ok(()),
    };
    let changes = Changes::default().approval(&id.name, Some(&note)).clone();
    let written = records::update(&locked.writer, &id.namespace, |_| changes.clone()).await;
    written.map_err(|failure| failure.while_("writing the approval"))
}

async fn promote(locked: &Locked, id: &AddonId, release: &Record) -> Result<(), Error> {
    let mut journal = journal::load(&locked.cx, id).await?;
    let open =
        journal.head.open.as_mut().filter(|entry| entry.active_canary().is_some() && entry.to.same_release(release));
    let Some(canary) = open.and_then(|entry| entry.canary.as_mut()) else {
        let error = Error::new(ErrorKind::NotFound, "its canary has ended meanwhile");
        return Err(error.with_hint(format!("`channels history {id}` tells how")));
    };
    canary.is_approved = true;
    save(locked, &mut journal).await?;
    if locked.cx.unsaved().contains_key(id) {
        let error = Error::new(ErrorKind::Forbidden, "the promotion could not be written to its journal");
        return Err(error.with_hint("Use credentials that may write Secrets in kube-system"));
    }
    Ok(())
}
