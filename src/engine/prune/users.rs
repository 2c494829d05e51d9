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
use crate::manifest::needs_of;
use crate::state::{PodListing, Postponed};

/// Labels that differ between the pods of one template end like this.
const OWN_LABELS: [&str; 3] = ["/pod-name", "/pod-index", "/job-completion-index"];
/// How many pods a later pass reads of each kind of user, and how many kinds it remembers.
const FEW: usize = 10;
/// A pod, its ReplicaSet or Job, and that one's Deployment or CronJob.
const LONGEST_CHAIN: usize = 3;

/// The running pods that one controller has made from one template.
#[derive(Clone)]
pub(super) struct PodGroup {
    /// The first of them.
    pub id: ObjectRef,
    pod: Pod,
    controller: Option<(ObjectRef, String)>,
    /// The kinds and names of the objects that they need.
    needs: Vec<(&'static str, String)>,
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

enum Standing {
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

    /// Whether one of the `postponed` objects is no longer used by the pods that held up its deletion.
    pub async fn has_unused(&self, cx: &Context, postponed: &[Postponed]) -> Result<bool, Failure> {
        let leaving = postponed.iter().map(|it| (it.id.key(), it.id.clone())).collect();
        for Postponed { id, users, .. } in postponed {
            let needed = self.named_by_users(cx, id, &leaving).await?;
            if self.users(cx, id, &needed, &leaving, users).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(postponed.is_empty())
    }

    async fn users(
        &self,
        cx: &Context,
        id: &ObjectRef,
        needed: &[ObjectRef],
        leaving: &Leaving,
        listings: &[PodListing],
    ) -> Result<Vec<PodGroup>, Failure> {
        let mut users = Vec::new();
        for listing in listings {
            for group in self.pods.get(listing.clone(), list(cx, listing)).await?.iter() {
                let Some(named) = needed.iter().find(|id| group.needs(id)) else { continue };
                let is_user = match standing(cx, group, leaving).await? {
                    Standing::Leaving => false,
                    Standing::Outdated => true,
                    // A release that takes a right from an account which stays means its new pods to do without.
                    Standing::Current => named == id || leaving.contains_key(&named.key()),
                };
                users.extend(is_user.then(|| group.clone()));
                if users.len() == FEW {
                    return Ok(users);
                }
            }
        }
        Ok(users)
    }

    /// What a pod names if it uses `id`: that very object or, for a role or binding, an account that gets rights from it.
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

async fn list(cx: &Context, listing: &PodListing) -> Result<Arc<[PodGroup]>, Failure> {
    let path = match &listing.namespace {
        Some(namespace) => format!("/api/v1/namespaces/{}/pods", escaped(namespace)),
        None => "/api/v1/pods".into(),
    };
    let call = Call::get(&path).query("labelSelector", &listing.labels).query("fieldSelector", &listing.fields);
    let mut seen = HashSet::new();
    let keep = |live: &Value| {
        let group = PodGroup::of(live).filter(|it| !it.pod.finished && !it.pod.terminating)?;
        seen.insert((group.pod.controller.clone(), group.listing.clone(), group.needs.clone())).then_some(group)
    };
    let groups = if listing.labels.is_empty() {
        cx.api.list_objects(call, keep).await?.0
    } else {
        cx.api.list_first_objects(call, FEW, keep).await?
    };
    Ok(groups.into())
}

async fn standing(cx: &Context, group: &PodGroup, leaving: &Leaving) -> Result<Standing, Failure> {
    let mut standing = if leaving.contains_key(&group.id.key()) { Standing::Leaving } else { Standing::Current };
    let mut controller = group.controller.clone();
    for _ in 0..LONGEST_CHAIN {
        let Some((id, uid)) = controller else { break };
        let live = cx.read(&id).await?.unwrap_or_default();
        let metadata = &live["metadata"];
        if leaving.contains_key(&id.key()) || metadata["uid"] != *uid || metadata["deletionTimestamp"].is_string() {
            return Ok(Standing::Leaving);
        }
        if is_workload(&id) {
            let is_outdated = OwnedPods::of(&cx.api, &id, &live).await?.is_outdated(&group.pod);
            if is_outdated || !health::is_observed(&live) {
                standing = Standing::Outdated;
            }
        }
        controller = controller_of(&live);
    }
    Ok(standing)
}

/// With its UID.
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
        let shared = labels.filter(|(key, _)| !OWN_LABELS.iter().any(|own| key.ends_with(own)));
        let labels = shared.map(|(key, value)| format!("{key}={}", text(value))).collect::<Vec<_>>().join(",");
        let fields = if labels.is_empty() { format!("metadata.name={}", pod.name) } else { String::new() };
        Some(Self {
            id: ObjectRef::new("v1", "Pod", Some(namespace), &pod.name),
            controller: controller_of(live),
            needs: needs_of(&live["spec"]).into_iter().map(|it| (it.kind, it.name.to_owned())).collect(),
            listing: PodListing { namespace: Some(namespace.into()), labels, fields },
            pod,
        })
    }

    fn needs(&self, id: &ObjectRef) -> bool {
        (id.namespace.is_none() || id.namespace == self.id.namespace)
            && self.needs.iter().any(|(kind, name)| *kind == id.kind && *name == id.name)
    }
}
