//! Finding the running pods that use an object. An old pod that is evicted cannot start again without its ConfigMap.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use crate::cluster::{Cache, Call, Failure, OwnedPods, escaped};
use crate::engine::model::Context;
use crate::engine::rules::backends::{grant_of, is_binding, is_workload};
use crate::engine::rules::kinds::RBAC;
use crate::engine::rules::order::is_used_by_pods;
use crate::health::{self, Pod};
use crate::identity::{ObjectKey, ObjectRef};
use crate::json::{items, text};
use crate::manifest::references_of;
use crate::state::{PodListing, Postponed};

/// Labels that differ between the pods of one template end like this.
const PER_POD_LABELS: [&str; 3] = ["/pod-name", "/pod-index", "/job-completion-index"];
/// How many pods a later pass reads of each kind of user, and how many kinds it remembers.
const FEW: usize = 10;
/// A pod, its ReplicaSet or Job, and that one's Deployment or CronJob.
const MAX_OWNER_DEPTH: usize = 3;

/// The running pods that one controller has made from one template.
#[derive(Clone)]
pub(super) struct PodGroup {
    /// The first of them.
    pub id: ObjectRef,
    pod: Pod,
    controller: Option<(ObjectRef, String)>,
    /// The kinds and names of the objects that they use, and whether they can start without.
    uses: Vec<(&'static str, String, bool)>,
    pub listing: PodListing,
}

/// Lists the pods of a namespace once, however many objects are asked about.
#[derive(Default)]
pub(crate) struct UserSearch {
    pods: Cache<PodListing, Result<Arc<[PodGroup]>, Failure>>,
    /// By binding, its role and its accounts.
    grants: Cache<ObjectRef, Result<Grant, Failure>>,
}

type Grant = (ObjectRef, Vec<ObjectRef>);

/// The objects that are deleted together.
pub(super) type Leaving = HashMap<ObjectKey, ObjectRef>;

enum PodState {
    /// Its workload is being deleted.
    Leaving,
    Outdated,
    Current,
}

impl UserSearch {
    /// Some of the pods that use `id`, or none if there are none.
    pub(super) async fn all(&self, cx: &Context, id: &ObjectRef, leaving: &Leaving) -> Result<Vec<PodGroup>, Failure> {
        if !is_used_by_pods(id) {
            return Ok(Vec::new());
        }
        let needed = self.named_by_users(cx, id, leaving).await?;
        let namespaces: BTreeSet<_> = needed.iter().map(|id| id.namespace.clone()).collect();
        let listings: Vec<_> =
            namespaces.into_iter().map(|namespace| PodListing { namespace, ..Default::default() }).collect();
        self.users(cx, id, &needed, leaving, &listings).await
    }

    /// Those of the `postponed` objects that are no longer used by the pods that held up their deletion.
    pub async fn unused(&self, cx: &Context, postponed: &[Postponed]) -> Result<Vec<Postponed>, Failure> {
        let leaving = postponed.iter().map(|it| (it.id.key(), it.id.clone())).collect();
        let mut unused = Vec::new();
        for one @ Postponed { id, users, .. } in postponed {
            let named = self.named_by_users(cx, id, &leaving).await?;
            let mut is_used = !self.users(cx, id, &named, &leaving, users).await?.is_empty();
            for workload in users.iter().filter_map(|listing| listing.workload.as_ref()) {
                let lost = named.iter().filter(|it| is_lost(it, id, &leaving));
                is_used = is_used || would_use_again(&cx.read(workload).await?.unwrap_or_default(), lost);
            }
            if !is_used {
                unused.push(one.clone());
            }
        }
        Ok(unused)
    }

    async fn users(
        &self,
        cx: &Context,
        id: &ObjectRef,
        named: &[ObjectRef],
        leaving: &Leaving,
        listings: &[PodListing],
    ) -> Result<Vec<PodGroup>, Failure> {
        let mut users = Vec::new();
        for listing in listings {
            for group in self.pods.get(listing.clone(), list(cx, listing)).await?.iter() {
                let Some((used, is_optional)) = named.iter().find_map(|it| Some((it, group.use_of(it)?))) else {
                    continue;
                };
                let lost = Some(used).filter(|used| is_lost(used, id, leaving));
                let (state, workload) = pod_state(cx, group, leaving).await?;
                let is_user = match state {
                    PodState::Leaving => false,
                    _ if group.pod.terminating => {
                        workload.as_ref().is_some_and(|(_, it)| would_use_again(it, lost.into_iter()))
                    }
                    PodState::Outdated => true,
                    // If a release drops an optional object, its new pods are meant to run without it.
                    PodState::Current => lost.is_some() && !is_optional,
                };
                if !is_user {
                    continue;
                }
                let listing = PodListing { workload: workload.map(|(id, _)| id), ..group.listing.clone() };
                users.push(PodGroup { listing, ..group.clone() });
                if users.len() == FEW {
                    return Ok(users);
                }
            }
        }
        Ok(users)
    }

    /// The objects by which a pod's spec would refer to `id`. For a role or binding, those are the ServiceAccounts that
    /// get permissions from it. For anything else, it is `id` itself.
    async fn named_by_users(&self, cx: &Context, id: &ObjectRef, leaving: &Leaving) -> Result<Vec<ObjectRef>, Failure> {
        if id.group() != RBAC {
            return Ok(vec![id.clone()]);
        }
        let bindings = if is_binding(id) { vec![id] } else { leaving.values().filter(|id| is_binding(id)).collect() };
        let mut accounts = Vec::new();
        for binding in bindings {
            let read = async { Ok(grant_of(binding, &cx.read(binding).await?.unwrap_or_default())) };
            let (role, holders) = self.grants.get(binding.clone(), read).await?;
            if binding == id || role.key() == id.key() {
                accounts.extend(holders);
            }
        }
        Ok(accounts)
    }
}

/// Whether the object that a pod has `named` is deleted together with `id`. A ServiceAccount that only loses a
/// permission is not: the release's new pods are meant to run without that permission.
fn is_lost(named: &ObjectRef, id: &ObjectRef, leaving: &Leaving) -> bool {
    named == id || leaving.contains_key(&named.key())
}

/// For a workload whose pods have used the `lost` objects: whether the next pod that it makes may need one.
fn would_use_again<'a>(workload: &Value, mut lost: impl Iterator<Item = &'a ObjectRef>) -> bool {
    let status = &workload["status"];
    let makes_old_pods = health::partition(workload) > 0 && status["currentRevision"] != status["updateRevision"];
    let template = &workload["spec"]["template"]["spec"];
    let needs = |id: &ObjectRef| {
        references_of(template).iter().any(|it| it.kind == id.kind && it.name == id.name && !it.is_optional)
    };
    template.is_object() && workload["metadata"]["deletionTimestamp"].is_null() && (makes_old_pods || lost.any(needs))
}

async fn list(cx: &Context, listing: &PodListing) -> Result<Arc<[PodGroup]>, Failure> {
    let path = match &listing.namespace {
        Some(namespace) => format!("/api/v1/namespaces/{}/pods", escaped(namespace)),
        None => "/api/v1/pods".into(),
    };
    // Evicted pods must not fill the one page that a later pass reads.
    let fields = format!("status.phase!=Failed,status.phase!=Succeeded,{}", listing.fields);
    let call =
        Call::get(&path).query("labelSelector", &listing.labels).query("fieldSelector", fields.trim_matches(','));
    let mut seen = HashSet::new();
    let keep = |live: &Value| {
        let group = PodGroup::of(live)?;
        let PodGroup { pod, listing, uses, .. } = &group;
        seen.insert((pod.controller.clone(), pod.terminating, listing.clone(), uses.clone())).then_some(group)
    };
    let groups = if listing.labels.is_empty() {
        cx.api.list_objects(call, keep).await?.0
    } else {
        cx.api.list_first_objects(call, FEW, keep).await?
    };
    Ok(groups.into())
}

/// Whether the pods are current, outdated or about to be deleted, and their workload if they have one.
async fn pod_state(
    cx: &Context,
    group: &PodGroup,
    leaving: &Leaving,
) -> Result<(PodState, Option<(ObjectRef, Value)>), Failure> {
    let mut workload = None;
    let mut state = if leaving.contains_key(&group.id.key()) { PodState::Leaving } else { PodState::Current };
    let mut controller = group.controller.clone();
    for _ in 0..MAX_OWNER_DEPTH {
        let Some((id, uid)) = controller else { break };
        let live = cx.read(&id).await?.unwrap_or_default();
        let metadata = &live["metadata"];
        if leaving.contains_key(&id.key()) || metadata["uid"] != *uid || metadata["deletionTimestamp"].is_string() {
            return Ok((PodState::Leaving, None));
        }
        controller = controller_of(&live);
        if is_workload(&id) {
            let is_outdated = OwnedPods::of(&cx.api, &id, &live).await?.is_outdated(&group.pod);
            if is_outdated || !health::is_observed(&live) {
                state = PodState::Outdated;
            }
            workload = Some((id, live));
        }
    }
    Ok((state, workload))
}

/// The object's controller, with its UID.
fn controller_of(object: &Value) -> Option<(ObjectRef, String)> {
    let metadata = &object["metadata"];
    let owner = items(&metadata["ownerReferences"]).find(|owner| owner["controller"] == true)?;
    let [version, kind, name, uid] = ["apiVersion", "kind", "name", "uid"].map(|field| text(&owner[field]));
    Some((ObjectRef::new(version, kind, metadata["namespace"].as_str(), name), uid.into()))
}

impl PodGroup {
    fn of(live: &Value) -> Option<Self> {
        let (pod, namespace) = (Pod::from(live), live["metadata"]["namespace"].as_str()?);
        let labels = live["metadata"]["labels"].as_object().into_iter().flatten();
        let shared = labels.filter(|(key, _)| !PER_POD_LABELS.iter().any(|own| key.ends_with(own)));
        let labels = shared.map(|(key, value)| format!("{key}={}", text(value))).collect::<Vec<_>>().join(",");
        let fields = if labels.is_empty() { format!("metadata.name={}", pod.name) } else { String::new() };
        Some(Self {
            id: ObjectRef::new("v1", "Pod", Some(namespace), &pod.name),
            controller: controller_of(live),
            uses: references_of(&live["spec"])
                .into_iter()
                .map(|it| (it.kind, it.name.to_owned(), it.is_optional))
                .collect(),
            listing: PodListing { namespace: Some(namespace.into()), labels, fields, workload: None },
            pod,
        })
    }

    /// If they use `id`, whether they can start without it.
    fn use_of(&self, id: &ObjectRef) -> Option<bool> {
        let is_in_reach = id.namespace.is_none() || id.namespace == self.id.namespace;
        let uses = self.uses.iter().filter(|(kind, name, _)| is_in_reach && *kind == id.kind && *name == id.name);
        uses.map(|(.., is_optional)| *is_optional).min()
    }
}
