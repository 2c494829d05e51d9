//! Finding the candidates that the API server calls. A controller may register its webhook itself, so that no manifest
//! has it, and it would then outlive its Service and block every request that it matches.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use crate::cluster::{Call, Failure, each};
use crate::engine::model::{Context, Release};
use crate::engine::rules::backends::{
    WORKLOADS, account_of, grant_of, is_behind, is_binding, is_workload, services_called_by,
};
use crate::engine::rules::kinds::{ADMISSION, API_SERVICE, CRD, SERVICE};
use crate::identity::{ObjectKey, ObjectRef};
use crate::json::text;

const CALLERS: [(&str, &str); 4] =
    [(ADMISSION, "MutatingWebhookConfiguration"), (ADMISSION, "ValidatingWebhookConfiguration"), API_SERVICE, CRD];

/// For each object that answers calls, the webhook configurations, APIServices and CRDs that cause them.
pub(super) type Backends = HashMap<ObjectKey, Vec<ObjectRef>>;

/// The backends among `candidates`. In a dry run, the objects of the `unapplied` release count as if they were live.
pub(super) async fn by_backend(
    cx: &Context,
    candidates: &[ObjectRef],
    unapplied: Option<&Release>,
) -> Result<Backends, Failure> {
    let mut backends = Backends::new();
    let fronts = candidates.iter().filter(|id| id.group_kind() == SERVICE || is_workload(id));
    let namespaces: HashSet<_> = fronts.map(|id| &id.namespace).collect();
    if namespaces.is_empty() {
        return Ok(backends);
    }
    for (service, callers) in called_services(cx, unapplied).await? {
        if namespaces.contains(&service.namespace) {
            for backend in behind(cx, &service, candidates, unapplied).await?.iter().chain([&service]) {
                backends.entry(backend.key()).or_default().extend_from_slice(&callers);
            }
        }
    }
    Ok(backends)
}

/// Each Service that must answer, with the objects that name it.
async fn called_services(
    cx: &Context,
    unapplied: Option<&Release>,
) -> Result<BTreeMap<ObjectRef, Vec<ObjectRef>>, Failure> {
    let mut calls = BTreeMap::new();
    for listed in each(CALLERS.len(), CALLERS, |kind| list(cx, kind, None, services_called_by)).await {
        calls.extend(listed?);
    }
    for object in unapplied.into_iter().flat_map(Release::applied) {
        if let Some(services) = calls.get_mut(&object.id) {
            *services = services_called_by(&object.id, &object.value());
        }
    }
    let mut called = BTreeMap::<_, Vec<_>>::new();
    for (caller, services) in calls {
        for service in services {
            called.entry(service).or_default().push(caller.clone());
        }
    }
    Ok(called)
}

/// The workloads behind `service` with their accounts, bindings and roles, unless a workload that stays is behind it
/// too.
async fn behind(
    cx: &Context,
    service: &ObjectRef,
    candidates: &[ObjectRef],
    unapplied: Option<&Release>,
) -> Result<Vec<ObjectRef>, Failure> {
    let Some(live) = cx.read(service).await? else { return Ok(Vec::new()) };
    let account_if_behind = |id: &ObjectRef, workload: &Value| {
        let is_running = workload["metadata"]["deletionTimestamp"].is_null() && workload["spec"]["replicas"] != 0;
        (is_running && is_behind(&live, workload)).then(|| account_of(id, workload))
    };
    let mut workloads = BTreeMap::new();
    for kind in WORKLOADS {
        workloads.extend(list(cx, ("apps", kind), service.namespace.as_deref(), account_if_behind).await?);
    }
    for object in unapplied.into_iter().flat_map(Release::applied) {
        if is_workload(&object.id) && object.id.namespace == service.namespace {
            workloads.insert(object.id.clone(), account_if_behind(&object.id, &object.value()));
        }
    }
    let (workloads, accounts): (Vec<_>, Vec<_>) =
        workloads.into_iter().filter_map(|(workload, account)| Some((workload, account?))).unzip();
    if workloads.is_empty() || workloads.iter().any(|workload| !candidates.contains(workload)) {
        return Ok(Vec::new());
    }
    let mut rights = Vec::new();
    for id in candidates.iter().filter(|id| is_binding(id)) {
        let (role, holders) = grant_of(id, &cx.read(id).await?.unwrap_or_default());
        if holders.iter().any(|holder| accounts.contains(holder)) {
            rights.extend([id.clone(), role]);
        }
    }
    Ok([workloads, accounts, rights].concat())
}

/// What `read` makes of each object of a kind.
async fn list<T>(
    cx: &Context,
    (group, kind): (&str, &str),
    namespace: Option<&str>,
    read: impl Fn(&ObjectRef, &Value) -> T,
) -> Result<Vec<(ObjectRef, T)>, Failure> {
    let Some(resource) = cx.discovery.any_version(&cx.api, group, kind).await? else { return Ok(Vec::new()) };
    let keep = |object: &Value| {
        let id = ObjectRef::new(&resource.api_version, kind, namespace, text(&object["metadata"]["name"]));
        let found = read(&id, object);
        Some((id, found))
    };
    cx.api.list_large_objects(Call::get(&resource.collection(namespace)), keep).await
}
