//! Making change sets, by dry runs of whole releases. A final refusal stops a release here, before its first write.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::{canary_nodes, inputs, refusals};
use crate::channel::ADDON_LABEL;
use crate::cluster::each;
use crate::engine::model::{
    ApplyOptions, Change, ChangeSet, Context, Intent, ObjectChange, Plan, PlanInputs, PodChange, RecreateConsent,
    Survey,
};
use crate::engine::object::plan::{Planned, locate, plan};
use crate::engine::observe::preview;
use crate::engine::prune::candidates::{self, Query};
use crate::engine::rules::backends::is_workload;
use crate::engine::rules::configuration::{contents, is_configuration};
use crate::engine::rules::drift::has_run;
use crate::engine::rules::order::slowest_first;
use crate::engine::rules::{refusal, risks};
use crate::engine::survey::inventory;
use crate::engine::survey::scope::drop_stray_namespaces;
use crate::error::Error;
use crate::health::is_on_delete;
use crate::ownership::{Snapshot, was_written_by_us};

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
    survey: &Survey,
    options: &ApplyOptions,
    purpose: Purpose,
) -> Vec<ChangeSet> {
    drop_stray_namespaces(cx, intents.iter_mut().map(|intent| &mut intent.work.release).collect()).await;
    let mut sets = Vec::new();
    for intent in intents {
        sets.push(located(cx, intent, options).await);
    }

    inputs::from_releases(&mut sets, &cx.policy(None).await.unwrap_or_default());

    let queries = match purpose {
        Purpose::FindDrift => Vec::new(),
        _ => sets.iter().map(|set| Query::of(&set.intent)).collect(),
    };
    let (listed, ()) = tokio::join!(candidates::list(cx, queries), async {
        if purpose == Purpose::Apply {
            find_new(cx, &mut sets).await;
        }
        plan_objects(cx, sets.iter_mut().collect(), purpose, |change| matches!(change, Change::Deferred(_))).await;
    });
    let read_error = Box::pin(inputs::from_cluster(cx, &mut sets, survey, options)).await.err();
    plan_objects(cx, sets.iter_mut().collect(), purpose, |change| matches!(change, Change::Deferred(_))).await;
    for (set, candidates) in sets.iter_mut().zip(listed) {
        set.deletions = candidates.ok();
    }

    // A first install skips the dry runs of new objects, unless it turns out to change or prune something that exists.
    let guarded: Vec<_> = sets.iter().map(refusal::has_something_to_lose).collect();
    let unchecked = sets.iter_mut().zip(&guarded).filter_map(|(set, is_guarded)| is_guarded.then_some(set)).collect();
    plan_objects(cx, unchecked, purpose, |change| matches!(change, Change::New)).await;

    for ChangeSet { intent, changes, .. } in &mut sets {
        let is_left = |one: &ObjectChange| {
            has_run(intent, one, options.reapplies(intent.name()))
                || one.exists == Some(true) && intent.work.untouched.contains(&one.object.id)
        };
        for one in changes.iter_mut().filter(|one| is_left(one)) {
            (one.exists, one.change, one.preview) = (None, Change::Planned(Plan::Leave), Some(Box::default()));
        }
    }
    let mut canaries = Vec::new();
    for set in &mut sets {
        canaries.push(Box::pin(plan_canary(cx, set, purpose)).await);
    }
    refusals::judge(cx, &mut sets, &guarded).await;
    for (set, canary) in sets.iter_mut().zip(canaries) {
        for one in set.changes.iter_mut().filter(|one| one.inputs.note.is_some()) {
            plan_one(cx, &set.intent, one, purpose).await;
        }
        set.error = set.error.take().or(canary.err());
    }
    for set in sets.iter().filter(|set| set.error.is_none() && purpose != Purpose::FindDrift) {
        for (namespace, release) in set.changes.iter().filter_map(|one| one.helm_release.as_ref()) {
            cx.warn(format!(
                "addon {}: it takes over objects of the Helm release {namespace}/{release}. `helm uninstall` would still \
                 delete them, until you delete Helm's Secrets of that release",
                set.intent.name()
            ));
        }
    }
    // Without knowing what the other addons declare, an apply might remove their fields from a shared object.
    for set in sets.iter_mut().filter(|set| set.error.is_none() && refusal::has_something_to_lose(set)) {
        set.error.clone_from(&read_error);
    }
    sets
}

/// A canary covers the DaemonSets whose pod templates change, and only their plans tell which those are. So they are
/// planned a second time, as `OnDelete`. A preview keeps the first plan, which shows how they will end up.
async fn plan_canary(cx: &Context, set: &mut ChangeSet, purpose: Purpose) -> Result<(), Error> {
    canary_nodes::assign(cx, set).await?;
    if purpose != Purpose::Apply {
        return Ok(());
    }
    for one in &mut set.changes {
        let strategy = canary_nodes::strategy(&set.intent.entry, &one.object.id);
        if one.inputs.strategy != strategy {
            one.inputs.strategy = strategy;
            plan_one(cx, &set.intent, one, purpose).await;
        }
    }
    Ok(())
}

/// A change set in which each object has its place in the API, and no plan yet.
async fn located(cx: &Context, mut intent: Intent, options: &ApplyOptions) -> ChangeSet {
    let policy = cx.policy(None).await.ok().map(|policy| policy.of(intent.name()));
    let may_recreate = options.recreate || intent.entry.recreate || policy.as_ref().is_some_and(|it| it.recreate);
    // A partial apply gets no canary and no rollback. A person may choose that, but the policy, which acts unattended,
    // may not.
    let is_guarded = intent.is_rollback() || intent.entry.rolls_back || intent.entry.canary.is_some();
    let allows_partial = options.allow_partial || !is_guarded && policy.as_ref().is_some_and(|it| it.allow_partial);
    let recreate = if may_recreate {
        RecreateConsent::Caller
    } else if intent.is_rollback() {
        RecreateConsent::LiveObject
    } else {
        RecreateConsent::Nobody
    };
    // Dropping the restart mark restarts the pods. That is wanted only when undoing a release that has set the mark.
    let goes_back = intent.is_rollback() || intent.addon.journal.open.is_some() && !intent.is_upgrade();
    let mut keeps_restart_mark = true;
    if let Some(policy) = policy {
        let release = &mut intent.work.release;
        keeps_restart_mark = !(goes_back && policy.restarts_on_config_change);
        release.ignored = release.objects.iter().map(|it| (it.id.clone(), policy.ignored_in(it))).collect();
        release.ignored.retain(|(_, pointers)| !pointers.is_empty());
    }
    let mut ignored: HashMap<_, _> =
        intent.work.release.ignored.iter().map(|(id, it)| (id.key(), it.clone())).collect();
    let mut changes = Vec::new();
    for object in intent.work.release.objects.iter().cloned() {
        if let Some(reason) = object.hook().and_then(|hook| hook.reason_to_leave_out()) {
            let left_out = ObjectChange::new(object, Change::Stays(reason));
            changes.push(ObjectChange { preview: Some(Box::default()), ..left_out });
            continue;
        }
        let (resource, exists, change) = match locate(cx, &object, &intent.work.release.origin).await {
            Ok(resource) => (Some(resource), None, Change::Deferred(None)),
            Err(refusal) => (None, refusal.class().is_none().then_some(false), Change::Refused(refusal)),
        };
        let inputs = PlanInputs {
            addon: intent.name().into(),
            recreate,
            keeps_restart_mark,
            ignored: ignored.remove(&object.id.key()).unwrap_or_default(),
            strategy: canary_nodes::strategy(&intent.entry, &object.id),
            ..PlanInputs::default()
        };
        changes.push(ObjectChange { resource, exists, inputs, ..ObjectChange::new(object, change) });
    }
    let mut nodes = if intent.is_upgrade() { intent.work.release.rolling_update } else { None };
    if nodes.is_some() && Box::pin(inventory::has_same_objects(cx, &intent.addon, &intent.work.release)).await {
        nodes = None;
    }
    ChangeSet { intent, changes, deletions: Some(Vec::new()), nodes, allows_partial, error: None }
}

/// Marks the objects of unrecorded addons that a listing shows not to exist.
async fn find_new(cx: &Context, sets: &mut [ChangeSet]) {
    let mut collections: HashMap<String, Vec<&mut ObjectChange>> = HashMap::new();
    for one in sets.iter_mut().filter(|set| set.intent.addon.record.is_none()).flat_map(|set| &mut set.changes) {
        // These are not applied just as they are written, so they need a plan.
        let needs_plan = one.object.mentions(":null") || !one.inputs.shares.is_empty();
        if let Some(resource) = &one.resource
            && !needs_plan
        {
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
    for ChangeSet { intent, changes, .. } in sets {
        work.extend(changes.iter_mut().filter(|one| chosen(&one.change)).map(|one| (&*intent, one)));
    }
    work.sort_by_key(|(_, one)| slowest_first(&one.object));
    each(cx.api.concurrency(), work, |(intent, one)| plan_one(cx, intent, one, purpose)).await;
}

async fn plan_one(cx: &Context, intent: &Intent, one: &mut ObjectChange, purpose: Purpose) {
    let Some(resource) = &one.resource else { return };
    let trusts_new = purpose == Purpose::Apply && intent.addon.record.is_none() && !matches!(one.change, Change::New);
    let planned = plan(cx, resource, &one.object, &one.inputs, trusts_new).await;
    if purpose == Purpose::Show {
        let preview = Box::pin(preview::of(cx, resource, &one.object, &planned, intent.is_upgrade())).await;
        one.preview = Some(Box::new(preview));
    }
    (one.before, one.lost_edits) = Default::default();
    if let Some(live) = &planned.live
        && purpose == Purpose::Apply
        && !matches!(planned.outcome, Ok((Plan::Leave, _)))
    {
        let result = planned.outcome.as_ref().ok().and_then(|(_, result)| result.as_ref());
        let is_strangers = one.inputs.is_strangers(live) || one.inputs.comes_from_another_addon(live);
        one.before = Snapshot::take(live, Some(&planned.desired.manifest), result, is_strangers).map(Box::new);
        one.lost_edits = result.map(|result| risks::lost_edits(&one.object.id, live, result)).unwrap_or_default();
    }
    let metadata = planned.live.as_ref().map_or(&Value::Null, |live| &live["metadata"]);
    one.uid = metadata["uid"].as_str().map(Into::into);
    one.labelled_for = metadata["labels"][ADDON_LABEL].as_str().map(Into::into);
    one.helm_release = helm_release(metadata);
    one.pod_change = if is_workload(&one.object.id) { pod_change(&planned) } else { None };
    one.changes_data = is_configuration(&one.object.id) && changes_data(&planned);
    one.exists = planned.exists;
    one.needs_previous = planned.needs_previous && intent.addon.record.is_some();
    one.departure = planned.departure;
    one.change = match planned.outcome {
        Ok((Plan::Create, None)) => Change::New,
        Ok((plan, _)) => Change::Planned(plan),
        Err(refusal) => Change::Refused(refusal),
    };
}

/// `None` unless Helm has installed the object, and we have yet to write it.
fn helm_release(metadata: &Value) -> Option<(String, String)> {
    let annotation = |name: &str| Some(metadata["annotations"][format!("meta.helm.sh/{name}")].as_str()?.to_owned());
    if was_written_by_us(metadata) { None } else { annotation("release-namespace").zip(annotation("release-name")) }
}

fn changes_data(planned: &Planned) -> bool {
    let result = match &planned.outcome {
        Ok((plan, result)) if plan.changes_content() => result.as_ref().unwrap_or(&planned.desired.manifest),
        _ => return false,
    };
    contents(planned.live.as_ref().unwrap_or(&Value::Null)) != contents(result)
}

fn pod_change(planned: &Planned) -> Option<PodChange> {
    let live = planned.live.as_ref()?;
    let result = match &planned.outcome {
        Ok((Plan::Leave, _)) => Some(live),
        Ok((_, result)) => result.as_ref(),
        Err(_) => None,
    };
    Some(PodChange {
        changes_template: result.is_none_or(|result| result["spec"]["template"] != live["spec"]["template"]),
        had_pods: live["status"]["currentNumberScheduled"].as_i64() > Some(0),
        was_on_delete: is_on_delete(live),
        is_on_delete: is_on_delete(result.unwrap_or(&planned.desired.manifest)),
    })
}
