//! Finding the installed addons that have left their channels.

use super::declared;
use crate::engine::machine::orphan::{OrphanStep, judge};
use crate::engine::model::{AddonState, ApplyOptions, Context, Survey};
use crate::error::Error;
use crate::source::Channel;

/// Each orphan that `options` choose, with what the policy says about it.
pub(crate) async fn find(
    cx: &Context,
    survey: &Survey,
    options: &ApplyOptions,
) -> Result<Vec<(AddonState, OrphanStep)>, Error> {
    let mut orphans = Vec::new();
    for addon in declared::addons(cx, survey).await? {
        if options.chooses(&addon.id.name) && is_orphan(cx, survey, &addon).await {
            let step = next_step(cx, &addon).await;
            orphans.push((addon, step));
        }
    }
    Ok(orphans)
}

/// Whether its own channel has dropped it, and so has any other that is known to have offered it.
pub(crate) async fn is_orphan(cx: &Context, survey: &Survey, addon: &AddonState) -> bool {
    if !survey.has_dropped(addon) {
        return false;
    }
    let Some(url) = addon.listing.also_in.as_ref().filter(|url| !survey.sound.contains(*url)) else { return true };
    if url.ends_with('?') {
        return false;
    }
    let Ok(Ok(other)) = cx.api.unless_cancelled(cx.sources.fetch(&Channel::url(url))).await else { return false };
    other.is_sound() && other.entries.iter().all(|entry| entry.addon.name != addon.id.name)
}

/// What the policy says to do about an orphan. A policy that cannot be read removes nothing.
pub(crate) async fn next_step(cx: &Context, addon: &AddonState) -> OrphanStep {
    judge(addon, &cx.policy(None).await.unwrap_or_default().of(&addon.id.name), cx.api.now())
}

/// As [`find`], for those that the policy is to remove. It makes no request unless the policy removes any.
pub(crate) async fn to_be_removed(
    cx: &Context,
    survey: &Survey,
    options: &ApplyOptions,
) -> Vec<(AddonState, OrphanStep)> {
    if !cx.policy(None).await.is_ok_and(|policy| policy.removes_orphans()) {
        return Vec::new();
    }
    let mut orphans = find(cx, survey, options).await.unwrap_or_else(|error| {
        cx.warn(format!("cannot look for addons that have left their channel: {error}"));
        Vec::new()
    });
    orphans.retain(|(addon, step)| *step != OrphanStep::Stays && !addon.is_being_removed());
    orphans
}

pub(crate) fn warn(cx: &Context, addon: &AddonState, step: &OrphanStep) {
    cx.warn(format!("addon {} has left its channel, and {}", addon.id, step.outlook(addon)));
}
