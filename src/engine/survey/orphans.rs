//! Finding the installed addons that have left their channels.

use super::declared;
use crate::engine::machine::orphan::{OrphanStep, judge};
use crate::engine::model::{AddonState, ApplyOptions, Context, Survey};
use crate::error::Error;

/// Each of them that `options` choose, with what the policy says about it.
pub(crate) async fn find(
    cx: &Context,
    survey: &Survey,
    options: &ApplyOptions,
) -> Result<Vec<(AddonState, OrphanStep)>, Error> {
    let mut orphans = Vec::new();
    for addon in declared::addons(cx, survey).await? {
        if survey.has_dropped(&addon) && options.chooses(&addon.id.name) {
            let verdict = verdict(cx, &addon).await;
            orphans.push((addon, verdict));
        }
    }
    Ok(orphans)
}

/// A policy that cannot be read removes nothing.
pub(crate) async fn verdict(cx: &Context, addon: &AddonState) -> OrphanStep {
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
    orphans.retain(|(addon, verdict)| *verdict != OrphanStep::Stays && !addon.is_being_removed());
    orphans
}

pub(crate) fn warn(cx: &Context, addon: &AddonState, verdict: &OrphanStep) {
    cx.warn(format!("addon {} has left its channel, and {}", addon.id, verdict.outlook(addon)));
}
