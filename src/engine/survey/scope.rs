//! Fitting objects to the scope of their kinds.

use std::collections::BTreeSet;

use crate::cluster::{Resource, each};
use crate::engine::model::{Context, Release};
use crate::engine::rules::kinds::CRD;
use crate::manifest::{Object, distinct};

/// Takes the namespace off each object of a cluster-scoped kind, as kubectl does.
pub(crate) async fn drop_stray_namespaces(cx: &Context, mut releases: Vec<&mut Release>) {
    let found = served_kinds(cx, releases.iter().flat_map(|release| &release.objects).collect::<Vec<_>>()).await;
    let mut resources: Vec<_> = found.iter().flatten().cloned().collect();
    if resources.len() < found.len() {
        let crds = releases.iter().flat_map(|release| &release.objects).filter(|object| object.id.group_kind() == CRD);
        resources.extend(crds.flat_map(|crd| Resource::defined_by(&crd.json())));
    }
    let cluster_scoped: BTreeSet<_> = resources.iter().filter(|it| !it.namespaced).map(Resource::group_kind).collect();
    let is_stray = |object: &Object| object.id.namespace.is_some() && cluster_scoped.contains(&object.id.group_kind());
    for Release { objects, .. } in releases.iter_mut().filter(|release| release.objects.iter().any(is_stray)) {
        objects.iter_mut().filter(|object| is_stray(object)).for_each(|object| *object = object.without_namespace());
        // That can make two documents one object.
        *objects = distinct(std::mem::take(objects));
    }
}

/// For each kind among `objects`, its place in the API if the cluster is known to serve it.
pub(super) async fn served_kinds(cx: &Context, objects: impl IntoIterator<Item = &Object>) -> Vec<Option<Resource>> {
    let kinds: BTreeSet<_> = objects.into_iter().map(|it| (it.id.api_version.clone(), it.id.kind.clone())).collect();
    let found = each(cx.api.concurrency(), &kinds, |(version, kind)| cx.discovery.resource(&cx.api, version, kind));
    found.await.into_iter().map(|answer| answer.ok().flatten().as_deref().cloned()).collect()
}
