//! Gathering the evidence by which `rules::refusal` judges the refusals of a dry run.

use serde_json::Value;

use super::partial;
use crate::cluster::{Call, Class, each};
use crate::engine::model::{Change, ChangeSet, Context, ObjectChange, Refusal};
use crate::engine::rules::kinds::{ADMISSION, SERVICE, interceptor_names};
use crate::engine::rules::refusal::{self, Evidence};
use crate::identity::ObjectRef;
use crate::manifest::{Object, addresses};

/// Defers each refusal that the pass may cure, and stops the change sets that have a final one. `guarded[i]` is false
/// if `sets[i]` is a first install, which applies every valid object even if others are refused.
pub(super) async fn judge(cx: &Context, sets: &mut [ChangeSet], guarded: &[bool]) {
    // An object that the release does not change never blocks it.
    for one in sets.iter_mut().flat_map(|set| &mut set.changes).filter(|one| one.exists == Some(true)) {
        let previous = &one.inputs.previous;
        if let Change::Refused(refusal) = &one.change
            && refusal::is_of_the_change(refusal)
            && !previous.is_empty()
            && previous.iter().all(|previous| previous.json() == one.object.json())
        {
            one.change = staying(&one.object.id, refusal);
        }
    }
    let own = each(cx.api.concurrency(), &*sets, |set| OwnObjects::read(cx, set)).await;
    let mut is_stopped = vec![false; sets.len()];
    // A stopped release cures no refusals, which may in turn stop another release. Repeat until nothing changes.
    let mut changing;
    loop {
        let going_ahead = sets.iter().zip(&is_stopped).filter(|(_, is_stopped)| !**is_stopped);
        changing = going_ahead.flat_map(|(set, _)| governing_changes(set)).cloned().collect::<Vec<_>>();
        let has_final = |index: usize| {
            sets[index].changes.iter().any(|one| own[index].is_curable(&sets[index], one, &changing) == Some(false))
        };
        let next: Vec<_> = (0..sets.len()).map(|index| guarded[index] && has_final(index)).collect();
        if next == is_stopped {
            break;
        }
        is_stopped = next;
    }
    for (set, own) in sets.iter_mut().zip(&own) {
        let is_unattended =
            set.intent.entry.is_withdrawal || set.intent.entry.skip.as_ref().is_some_and(|skip| skip.failure.is_some());
        for index in 0..set.changes.len() {
            let is_curable = own.is_curable(set, &set.changes[index], &changing);
            let one = &mut set.changes[index];
            let Change::Refused(refusal) = &one.change else { continue };
            if is_curable == Some(true) {
                one.change = Change::Deferred(Some(refusal.clone()));
            } else if set.intent.is_rollback() && refusal::cannot_go_back(&one.object.id, refusal, is_unattended) {
                let refusal = refusal.clone();
                if !Box::pin(partial::replan(cx, one, &refusal)).await {
                    one.change = staying(&one.object.id, &refusal);
                }
            }
        }
        if set.intent.is_rollback() {
            partial::leave_unserved(&mut set.changes);
        }
    }

    let is_sent_as_it_is = |one: &ObjectChange| matches!(one.change, Change::New) && one.departure.body.is_none();
    let redefined = refusal::redefined_kinds(sets);
    for (set, is_guarded) in sets.iter_mut().zip(guarded) {
        for one in set.changes.iter_mut().filter(|one| one.resource.is_some() && !is_sent_as_it_is(one)) {
            if redefined.iter().any(|resource| resource.group_kind() == one.object.id.group_kind()) {
                one.change = Change::Deferred(None);
            }
        }
        let has_nothing_to_apply =
            set.changes.iter().all(|one| one.is_idle() || matches!(one.change, Change::Refused(_)));
        if *is_guarded && !set.allows_partial
            || has_nothing_to_apply
            || set.refusals().any(|(_, refusal)| refusal::stops_a_first_install(refusal))
        {
            set.error = refusal::stopping_error(set).or(set.error.take());
        }
    }
}

fn staying(id: &ObjectRef, refusal: &Refusal) -> Change {
    Change::Stays(format!("it cannot go back to its manifest, and stays: {}", refusal.to_error(id).message()))
}

/// The objects that `set` writes or deletes and that may cure a refusal. One that is itself forbidden cures nothing.
fn governing_changes(set: &ChangeSet) -> impl Iterator<Item = &ObjectRef> {
    let is_forbidden =
        |one: &ObjectChange| matches!(&one.change, Change::Refused(it) if it.class() == Some(&Class::Forbidden));
    let written = set.changes.iter().filter(move |one| !one.is_idle() && !is_forbidden(one)).map(|one| &one.object.id);
    written.chain(set.deletions.iter().flatten().map(|candidate| &candidate.id)).filter(|id| refusal::governs(id))
}

/// What an addon has in the cluster that may be the cause of its own refusals.
struct OwnObjects {
    interceptors: Vec<String>,
    /// The addresses that its Services hold and will not ask for again.
    freed: Vec<Value>,
}

impl OwnObjects {
    async fn read(cx: &Context, set: &ChangeSet) -> Self {
        let has = |is: fn(&Class) -> bool| set.refusals().any(|(_, refusal)| refusal.class().is_some_and(is));
        let is_denied = has(|class| matches!(class, Class::Denied(_)));
        let lacks_address = has(|class| *class == Class::AddressTaken);
        let declared =
            set.changes.iter().filter_map(|one| Some((&one.object.id, one.resource.as_ref()?, Some(&one.object))));
        let dropped = set.deletions.iter().flatten().map(|candidate| (&candidate.id, &candidate.resource, None));
        let relevant = declared
            .chain(dropped)
            .filter(|(id, ..)| is_denied && id.group() == ADMISSION || lacks_address && id.group_kind() == SERVICE);
        let relevant: Vec<_> =
            relevant.map(|(id, resource, manifest)| (Call::get(&resource.path(id)), manifest)).collect();
        let mut own = Self { interceptors: Vec::new(), freed: Vec::new() };
        for (call, manifest) in relevant {
            let live = cx.api.object(call).await.unwrap_or_default();
            let manifest = manifest.map(Object::value).unwrap_or_default();
            own.freed.extend(addresses(&live).into_iter().filter(|held| !addresses(&manifest).contains(held)).cloned());
            if live["kind"] != "Service" {
                own.interceptors.extend(interceptor_names(&live).map(Into::into));
            }
        }
        own
    }

    /// `None` if the object is not refused.
    fn is_curable(&self, set: &ChangeSet, one: &ObjectChange, changing: &[ObjectRef]) -> Option<bool> {
        let Change::Refused(refusal) = &one.change else { return None };
        let own = set.intent.work.release.ids().chain(set.deletions.iter().flatten().map(|candidate| &candidate.id));
        let evidence = Evidence {
            changing,
            own_interceptors: &self.interceptors,
            frees_address: !self.freed.is_empty()
                && addresses(&one.object.value()).iter().any(|it| self.freed.contains(it)),
            is_own_api: refusal.is_transient() && refusal::is_own_api(&one.object.id, own),
            ..Evidence::default()
        };
        Some(refusal::cure(&one.object.id, refusal, evidence).is_some())
    }
}
