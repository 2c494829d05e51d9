//! Finding out what affects each object's plan: other addons that declare it, an autoscaler, its earlier manifests.

use std::collections::HashMap;

use crate::engine::model::{
    AddonId, ApplyOptions, Change, ChangeSet, Context, Intent, ObjectChange, Precedence, Release, Share, Survey,
};
use crate::engine::rules::autoscaling::{is_target_of, may_scale};
use crate::engine::rules::refusal::is_of_the_change;
use crate::engine::survey::declared::{self, Neighbour};
use crate::engine::survey::inventory;
use crate::error::Error;
use crate::identity::ObjectKey;
use crate::manifest::Object;
use crate::ownership::has_unexplained_fields;
use crate::policy::Policy;

/// Notes for each object which other releases in `sets` declare it too, and whether one has an autoscaler for it.
/// `sets` must be in the channel's order.
pub(super) fn from_releases(sets: &mut [ChangeSet], policy: &Policy) {
    let objects = || sets.iter().flat_map(|set| set.intent.work.release.applied());
    let scalers: Vec<_> = objects().filter(|object| may_scale(object)).map(Object::value).collect();
    let mut declarers: HashMap<ObjectKey, Vec<(usize, usize)>> = HashMap::new();
    let sharing = if sets.len() > 1 { &*sets } else { &[] };
    for (addon, set) in sharing.iter().enumerate() {
        for (index, one) in set.changes.iter().enumerate().filter(|(_, one)| !one.object.is_left_out()) {
            declarers.entry(one.object.id.key()).or_default().push((addon, index));
        }
    }
    for indexes in declarers.values().filter(|indexes| indexes.len() > 1) {
        for &(addon, index) in indexes {
            for &(other, at) in indexes.iter().filter(|(other, _)| *other != addon) {
                let precedence = if other < addon { Precedence::Earlier } else { Precedence::Later };
                let object = sets[other].changes[at].object.clone();
                let share = Share { addon: sets[other].intent.name().into(), object, precedence };
                add_share(&mut sets[addon].changes[index], share, policy);
            }
        }
    }
    for one in sets.iter_mut().flat_map(|set| &mut set.changes) {
        one.inputs.is_scaled = scalers.iter().any(|scaler| is_target_of(&one.object.id, scaler));
    }
}

/// Notes that another addon declares the same object.
fn add_share(one: &mut ObjectChange, share: Share, policy: &Policy) {
    one.inputs.ignored.extend(policy.of(&share.addon).ignored_in(&share.object));
    one.inputs.shares.push(share);
}

/// A first install creates its objects without asking who else declares them.
fn is_changing(intent: &Intent, one: &ObjectChange) -> bool {
    one.exists.is_some_and(|exists| exists || intent.addon.record.is_some()) && (!one.is_idle() || one.needs_previous)
}

/// Adds what has to be read from the cluster, for the objects that a first plan would change or finds refused. Each
/// object of which more is now known is deferred, so that it is planned again.
pub(super) async fn from_cluster(
    cx: &Context,
    sets: &mut [ChangeSet],
    survey: &Survey,
    options: &ApplyOptions,
) -> Result<(), Error> {
    let changing = sets.iter().flat_map(|set| set.changes.iter().filter(|one| is_changing(&set.intent, one)));
    let changing: Vec<_> = changing.map(|one| one.object.id.key()).collect();
    if changing.is_empty() {
        return Ok(());
    }
    let policy = cx.policy(None).await.unwrap_or_default();
    let own: Vec<_> = sets.iter().map(|set| &set.intent.addon).collect();
    let neighbours = declared::neighbours(cx, survey, &own, &changing, options.verify_hashes).await?;
    let scalers: Vec<_> =
        neighbours.iter().flat_map(Neighbour::objects).filter(|object| may_scale(object)).map(Object::value).collect();
    let unread: Vec<_> = neighbours.iter().filter_map(|it| Some((&it.id, it.installed.unread.as_ref()?))).collect();
    for ChangeSet { intent, changes, error, .. } in sets {
        let is_refused = |one: &ObjectChange| matches!(&one.change, Change::Refused(it) if is_of_the_change(it));
        let needs_previous = |one: &ObjectChange| is_refused(one) || one.needs_previous;
        let mut previous: HashMap<_, Vec<_>> = HashMap::new();
        let mut is_reconstructed = false;
        let position = survey.offers.iter().position(|offer| offer.addon.name == intent.name());
        if changes.iter().any(|one| is_changing(intent, one) && (needs_previous(one) || !unread.is_empty())) {
            let offer = position.map(|position| &survey.offers[position]);
            let releases = inventory::releases(cx, &intent.addon, offer).await?;
            is_reconstructed = releases.iter().any(|release| release.is_reconstructed);
            for object in releases.iter().flat_map(Release::applied) {
                previous.entry(object.id.key()).or_default().push(object.clone());
            }
        }
        for one in changes.iter_mut().filter(|one| is_changing(intent, one)) {
            let mut has_new_input = !one.inputs.is_scaled && scalers.iter().any(|it| is_target_of(&one.object.id, it));
            one.inputs.is_scaled |= has_new_input;
            for neighbour in &neighbours {
                if let Some(share) = neighbour.share(&one.object.id, position) {
                    add_share(one, share, &policy);
                    has_new_input = true;
                }
            }
            if let Some((other, cause)) = unread_owner(cx, one, previous.get(&one.object.id.key()), &unread).await? {
                *error = Some(declared::put_off_for(other, cause).on_object(&one.object.id));
            }
            if let Some(previous) = previous.remove(&one.object.id.key())
                && needs_previous(one)
            {
                one.inputs.previous = previous;
                one.inputs.is_reconstructed = is_reconstructed;
                has_new_input = true;
            }
            if has_new_input {
                one.change = Change::Deferred(None);
            }
        }
    }
    Ok(())
}

/// Of the addons whose manifests are `unread`, one whose fields an apply of the object might remove. `previous` are the
/// object's manifests in our own earlier releases, if they are known.
async fn unread_owner<'a>(
    cx: &Context,
    one: &ObjectChange,
    previous: Option<&Vec<Object>>,
    unread: &[(&'a AddonId, &'a Error)],
) -> Result<Option<(&'a AddonId, &'a Error)>, Error> {
    if let Some(labelled) = unread.iter().find(|(id, _)| one.labelled_for.as_ref() == Some(&id.name)) {
        return Ok(Some(*labelled));
    }
    let (Some(first), Some(previous)) = (unread.first(), previous) else { return Ok(None) };
    let shared = one.inputs.shares.iter().map(|share| &share.object);
    let known: Vec<_> = previous.iter().chain(shared).chain([&one.object]).map(Object::value).collect();
    let live = cx.read(&one.object.id).await?.unwrap_or_default();
    Ok(has_unexplained_fields(&live, &known).then_some(*first))
}
