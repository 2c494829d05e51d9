//! The end of a pass: removing the addons that have left their channels, where the policy asks for that.

use crate::channel::canonical;
use crate::cluster::{Freshness, Lock, Write, optional};
use crate::engine::execute::removal;
use crate::engine::machine::orphan::{OrphanStep, obstacle};
use crate::engine::model::{AddonState, ApplyOptions, Context, Survey};
use crate::engine::rules::kinds::ADMISSION;
use crate::engine::rules::refusal::is_of_a_webhook;
use crate::engine::survey::{self, Locked, declared, journal, orphans};
use crate::error::{Error, ErrorKind};
use crate::report::{Action, AddonReport, Event};
use crate::source::Channel;
use crate::state::records::{self, Changes};
use crate::state::{Listing, Signer};

/// Returns the report of each removal. A refused removal only causes a warning, since nothing is broken.
pub(super) async fn sweep(
    cx: &Context,
    channels: &[Channel],
    survey: &Survey,
    options: &ApplyOptions,
) -> Vec<AddonReport> {
    if let Err(error) = Box::pin(cancel_grace_periods(cx, survey)).await {
        cx.warn(format!("cannot note which addons are listed again: {error}"));
    }
    let mut reports = Vec::new();
    for (addon, step) in orphans::to_be_removed(cx, survey, options).await {
        let outcome = match step {
            OrphanStep::Remove => Box::pin(remove(cx, channels, &addon, options)).await,
            OrphanStep::Note => start_grace_period(cx, &addon).await.map(|()| None),
            _ => {
                orphans::warn(cx, &addon, &step);
                continue;
            }
        };
        match outcome {
            Ok(report) => reports.extend(report.inspect(|report| cx.emit(Event::AddonFinished { report }))),
            Err(error) => cx.warn(format!("addon {} has left its channel, and is not removed: {error}", addon.id)),
        }
    }
    reports
}

async fn start_grace_period(cx: &Context, addon: &AddonState) -> Result<(), Error> {
    let noted = note_missed_since(cx, addon, Some(cx.api.now())).await?;
    orphans::warn(cx, &noted, &orphans::next_step(cx, &noted).await);
    Ok(())
}

/// An addon whose entry is for another version of Kubernetes is not offered, but it has not left its channel either.
async fn cancel_grace_periods(cx: &Context, survey: &Survey) -> Result<(), Error> {
    if survey.out_of_range.is_empty() || !cx.policy(None).await.is_ok_and(|policy| policy.removes_orphans()) {
        return Ok(());
    }
    for addon in declared::addons(cx, survey).await? {
        if addon.listing.missed_since.is_some() && survey.out_of_range.contains(&addon.id.name) {
            note_missed_since(cx, &addon, None).await?;
        }
    }
    Ok(())
}

async fn note_missed_since(cx: &Context, addon: &AddonState, missed_since: Option<i64>) -> Result<AddonState, Error> {
    let listing = Listing { missed_since, ..addon.listing.clone() };
    let changes = Changes::default().listing(&addon.id.name, &listing).clone();
    records::update(&Lock::waive(&cx.api), &addon.id.namespace, |_| changes.clone()).await?;
    Ok(AddonState { listing, ..addon.clone() })
}

/// `None` if the removal turns out not to be due once the lock is held.
async fn remove(
    cx: &Context,
    channels: &[Channel],
    addon: &AddonState,
    options: &ApplyOptions,
) -> Result<Option<AddonReport>, Error> {
    // This comes before the lock, so that a removal which is refused at every pass writes nothing.
    let fresh = cx.renewed(cx.api.clone());
    check_own_channel(&fresh, channels, addon).await?;
    check_removable(&fresh, addon).await?;
    let remove = async |locked: &Locked| {
        let cx = &locked.cx;
        let survey = survey::take(cx, channels).await?;
        let orphans = orphans::to_be_removed(cx, &survey, options).await;
        let Some((addon, OrphanStep::Remove)) = orphans.iter().find(|(other, _)| other.id == addon.id) else {
            return Ok(None);
        };
        check_own_channel(cx, channels, addon).await?;
        removal::run(cx, Some(locked), addon).await.map(Some)
    };
    Locked::run(cx, remove).await
}

fn refusal(why: String) -> Error {
    Error::new(ErrorKind::Dependency, why)
}

/// Refuses what a person's `remove` would only warn of, or would find out half-way.
async fn check_removable(cx: &Context, addon: &AddonState) -> Result<(), Error> {
    let mut others = journal::all_addons(cx).await?;
    others.retain(|other| other.id != addon.id);
    // An addon whose first install was refused has only a journal, which names its channel.
    let heads = journal::unfinished(cx, Freshness::Latest).await?.heads;
    let refused = heads.into_iter().map(|(id, journal)| AddonState { id, journal, ..AddonState::default() });
    let known: Vec<_> = others.iter().cloned().chain(refused).chain([addon.clone()]).collect();
    let everything = removal::survey_channels_of(cx, addon, &known).await?;
    if let Some(why) = obstacle(addon, &others, &everything) {
        return Err(refusal(why));
    }
    let mut to_delete = removal::run(cx, None, addon).await?.objects;
    to_delete.retain(|report| report.action == Action::Pruned);
    // Its own webhooks are deleted first, so what they say now does not count.
    let has_webhooks = to_delete.iter().any(|report| report.object.group() == ADMISSION);
    for id in to_delete.iter().map(|report| &report.object) {
        let Some(resource) = cx.discovery.any_version(&cx.api, id.group(), &id.kind).await? else { continue };
        if let Err(failure) = optional(cx.api.send(Write::delete(&resource.path(id), "", None).dry_run()).await)
            && !(has_webhooks && is_of_a_webhook(&failure))
        {
            return Err(failure.while_("deleting it").on_object(id));
        }
    }
    Ok(())
}

/// Leaving an addon out removes it, so the channel that does so needs the same signature as a release.
async fn check_own_channel(cx: &Context, channels: &[Channel], addon: &AddonState) -> Result<(), Error> {
    let stored = addon.signer.as_ref().map(Signer::key);
    let of_policy = cx.policy(None).await?.of(&addon.id.name).verify_key;
    for channel in channels.iter().filter(|it| canonical(&it.to_string()) == canonical(addon.channel())) {
        if channel.location().is_some_and(|location| location.has_query()) {
            return Err(refusal("the query in its channel's URL may choose another file than it came from".into()));
        }
        let needs_stored = cx.sources.key_for(channel).is_none() && !cx.sources.allows_unsigned;
        let key = match (&of_policy, &stored) {
            (Some(key), _) => key.clone(),
            (None, Some(key)) if needs_stored => key.clone(),
            _ => continue,
        };
        let signed = cx.api.unless_cancelled(cx.sources.fetch(&channel.clone().verify_key(key))).await??;
        if signed.entries.iter().any(|entry| entry.addon.name == addon.id.name) {
            return Err(refusal("its channel lists it again".into()));
        }
    }
    Ok(())
}
