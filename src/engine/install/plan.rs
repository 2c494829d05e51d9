//! Making change sets, by dry runs of whole releases. A final refusal stops a release here, before its first write.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use crate::cluster::{Call, Class, each};
use crate::engine::model::{ApplyOptions, Change, ChangeSet, Context, Intent, ObjectChange, Plan, RecreateConsent};
use crate::engine::object::plan::{locate, plan};
use crate::engine::observe::text_diff;
use crate::engine::prune::candidates::{self, Query};
use crate::engine::resolve::load::drop_stray_namespaces;
use crate::engine::rules::kinds::{ADMISSION, interceptor_names};
use crate::engine::rules::refusal::{self, Evidence};

/// From this many objects in one collection, a listing is cheaper than asking for each.
const WORTH_A_LISTING: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Apply,
    /// Lists nothing to prune.
    FindDrift,
    /// Also gives each change a preview.
    Show,
}

/// One change set for each intent, in the same order.
pub(crate) async fn change_sets(
    cx: &Context,
    mut intents: Vec<Intent>,
    options: &ApplyOptions,
    purpose: Purpose,
) -> Vec<ChangeSet> {
    drop_stray_namespaces(cx, intents.iter_mut().map(|intent| &mut intent.release).collect()).await;
    let mut sets = Vec::new();
    for intent in intents {
        sets.push(located(cx, intent, options).await);
    }

    let queries = sets.iter().filter(|_| purpose != Purpose::FindDrift).map(|set| Query::of(&set.intent)).collect();
    let (listed, ()) = tokio::join!(candidates::list(cx, queries), async {
        if purpose == Purpose::Apply {
            find_new(cx, &mut sets).await;
        }
        plan_objects(cx, sets.iter_mut().collect(), purpose, |change| matches!(change, Change::Deferred)).await;
    });
    for (set, candidates) in sets.iter_mut().zip(listed) {
        set.deletions = candidates.ok();
    }

    // A first install saves the dry runs of new objects. One that turns out to replace something needs them after all.
    let guarded: Vec<_> = sets.iter().map(refusal::has_something_to_lose).collect();
    let unchecked = sets.iter_mut().zip(&guarded).filter_map(|(set, is_guarded)| is_guarded.then_some(set)).collect();
    plan_objects(cx, unchecked, purpose, |change| matches!(change, Change::New)).await;

    for set in &mut sets {
        defer_curable(cx, set).await;
    }
    let redefined = refusal::redefined_kinds(&sets);
    for (set, is_guarded) in sets.iter_mut().zip(guarded) {
        for one in set.changes.iter_mut().filter(|one| one.resource.is_some() && !matches!(one.change, Change::New)) {
            if redefined.iter().any(|resource| resource.group_kind() == one.object.id.group_kind()) {
                one.change = Change::Deferred;
            }
        }
        if is_guarded || set.refusals().any(|(_, refusal)| refusal::stops_a_first_install(refusal)) {
            set.error = refusal::most_telling(set.refusals());
        }
    }
    sets
}

/// A change set in which each object has its place in the API, and no plan yet.
async fn located(cx: &Context, intent: Intent, options: &ApplyOptions) -> ChangeSet {
    let mut changes = Vec::new();
    for object in intent.release.objects.iter().cloned() {
        let (resource, exists, change) = match locate(cx, &object, &intent.release.origin).await {
            Ok(resource) => (Some(resource), None, Change::Deferred),
            Err(refusal) => (None, refusal.class().is_none().then_some(false), Change::Refused(refusal)),
        };
        changes.push(ObjectChange { object, resource, exists, change, preview: None });
    }
    let recreate = match (options.recreate, &intent.rollback) {
        (true, _) => RecreateConsent::Caller,
        (false, Some(_)) => RecreateConsent::LiveObject,
        (false, None) => RecreateConsent::Nobody,
    };
    let nodes = intent.release.rolling_update.filter(|_| intent.is_upgrade());
    ChangeSet { intent, recreate, changes, deletions: Some(Vec::new()), nodes, error: None }
}

/// Marks the objects of unrecorded addons that a listing shows not to exist.
async fn find_new(cx: &Context, sets: &mut [ChangeSet]) {
    let mut collections: HashMap<String, Vec<&mut ObjectChange>> = HashMap::new();
    for one in sets.iter_mut().filter(|set| set.intent.addon.record.is_none()).flat_map(|set| &mut set.changes) {
        if let Some(resource) = &one.resource {
            collections.entry(resource.collection(one.object.id.namespace.as_deref())).or_default().push(one);
        }
    }
    collections.retain(|_, changes| changes.len() >= WORTH_A_LISTING);
    each(cx.api.concurrency(), collections, |(collection, changes)| mark_new(cx, collection, changes)).await;
}

async fn mark_new(cx: &Context, collection: String, changes: Vec<&mut ObjectChange>) {
    // Without the listing, each object is asked for by name.
    let Ok(Some(names)) = cx.api.names_if_few(&collection).await else { return };
    let names: HashSet<_> = names.into_iter().collect();
    for one in changes.into_iter().filter(|one| !names.contains(&one.object.id.name)) {
        (one.exists, one.change) = (Some(false), Change::New);
    }
}

async fn plan_objects(cx: &Context, sets: Vec<&mut ChangeSet>, purpose: Purpose, chosen: fn(&Change) -> bool) {
    let mut work = Vec::new();
    for ChangeSet { intent, changes, recreate, .. } in sets {
        work.extend(changes.iter_mut().filter(|one| chosen(&one.change)).map(|one| (&*intent, one, *recreate)));
    }
    // The server takes longest over the largest, which would otherwise be the last to end.
    work.sort_by_key(|(_, one, _)| Reverse(one.object.json().len()));
    each(cx.api.concurrency(), work, |(intent, one, recreate)| plan_one(cx, intent, one, recreate, purpose)).await;
}

async fn plan_one(cx: &Context, intent: &Intent, one: &mut ObjectChange, recreate: RecreateConsent, purpose: Purpose) {
    let Some(resource) = &one.resource else { return };
    let trusts_new = purpose == Purpose::Apply && intent.addon.record.is_none() && !matches!(one.change, Change::New);
    let planned = plan(cx, resource, &one.object, recreate, trusts_new).await;
    if purpose == Purpose::Show {
        let preview = Box::pin(text_diff::preview(cx, resource, &one.object, &planned, intent.is_upgrade())).await;
        one.preview = Some(Box::new(preview));
    }
    one.exists = planned.exists;
    one.change = match planned.outcome {
        Ok((Plan::Create, None)) => Change::New,
        Ok((plan, _)) => Change::Planned(plan),
        Err(refusal) => Change::Refused(refusal),
    };
}

/// An object whose refusal the pass itself may cure is planned again when its turn comes.
async fn defer_curable(cx: &Context, set: &mut ChangeSet) {
    let is_denied = set.refusals().any(|(_, refusal)| matches!(refusal.class(), Some(Class::Denied(_))));
    let own_interceptors = if is_denied { own_interceptors(cx, set).await } else { Vec::new() };
    let ChangeSet { intent, changes, deletions, .. } = set;
    for one in changes {
        let Change::Refused(refusal) = &one.change else { continue };
        let own = intent.release.ids().chain(deletions.iter().flatten().map(|candidate| &candidate.id));
        let is_own_api = refusal.is_transient() && refusal::is_own_api(&one.object.id, own);
        let evidence = Evidence { own_interceptors: &own_interceptors, is_own_api, ..Evidence::default() };
        if refusal::cure(refusal, evidence).is_some() {
            one.change = Change::Deferred;
        }
    }
}

/// The webhooks and policies in force that the release declares or drops.
async fn own_interceptors(cx: &Context, set: &ChangeSet) -> Vec<String> {
    let declared = set.changes.iter().filter_map(|one| Some((&one.object.id, one.resource.as_ref()?)));
    let dropped = set.deletions.iter().flatten().map(|candidate| (&candidate.id, &candidate.resource));
    let own = declared.chain(dropped).filter(|(id, _)| id.group() == ADMISSION);
    let calls: Vec<_> = own.map(|(id, resource)| Call::get(&resource.path(id))).collect();
    let live = each(cx.api.concurrency(), calls, |call| cx.api.object(call)).await;
    live.iter().flatten().flat_map(interceptor_names).map(Into::into).collect()
}
