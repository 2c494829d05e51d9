//! A workload's pods, found by ownership.

use std::collections::HashSet;

use serde_json::Value;

use super::api::Api;
use super::call::{Call, escaped};
use super::failure::Failure;
use super::listing::Metadata;
use crate::health::{self, Pod};
use crate::identity::ObjectRef;
use crate::json::text;

const DEPLOYMENT_REVISION: &str = "deployment.kubernetes.io/revision";

/// Tells a workload's pods from those that only share its labels.
#[derive(Clone)]
pub(crate) struct OwnedPods {
    collection: String,
    labels: String,
    fields: String,
    /// The UIDs of the workload and, for a Deployment, its ReplicaSets.
    controllers: HashSet<String>,
    /// The label that the pods of its present template have, and its value.
    newest: Option<(&'static str, String)>,
}

impl OwnedPods {
    pub async fn of(api: &Api, workload: &ObjectRef, live: &Value) -> Result<Self, Failure> {
        let namespace = escaped(workload.namespace.as_deref().unwrap_or_default()).to_string();
        let uid = text(&live["metadata"]["uid"]);
        let mut owned = Self {
            collection: format!("/api/v1/namespaces/{namespace}/pods"),
            labels: health::selector(live),
            fields: String::new(),
            controllers: HashSet::from([uid.to_owned()]),
            newest: health::revision_label(workload.group_kind(), live),
        };
        if workload.group_kind() == ("apps", "Deployment") {
            let listing = Call::get(&format!("/apis/apps/v1/namespaces/{namespace}/replicasets"));
            let is_owned = |set: &Metadata| set.owner_references.iter().any(|it| it.controller && it.uid == uid);
            let revision = live["metadata"]["annotations"][DEPLOYMENT_REVISION].as_str();
            let listing = listing.query("labelSelector", &owned.labels);
            for mut set in api.list_metadata(listing, |set| is_owned(&set).then_some(set)).await? {
                if set.annotations.get(DEPLOYMENT_REVISION).map(String::as_str) == revision {
                    owned.newest = set.labels.remove(health::TEMPLATE_HASH).map(|hash| (health::TEMPLATE_HASH, hash));
                }
                owned.controllers.insert(set.uid);
            }
        }
        Ok(owned)
    }

    /// Only those whose labels also meet `requirement`.
    pub fn matching(&self, requirement: &str) -> Self {
        Self { labels: format!("{},{requirement}", self.labels).trim_matches(',').into(), ..self.clone() }
    }

    /// Only those of the workload's present template.
    pub fn updated(&self) -> Self {
        self.matching(&self.newest.as_ref().map(|(label, value)| format!("{label}={value}")).unwrap_or_default())
    }

    pub fn outdated(&self) -> Self {
        self.matching(&self.newest.as_ref().map(|(label, value)| format!("{label}!={value}")).unwrap_or_default())
    }

    pub fn on_node(&self, name: &str) -> Self {
        let name = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        Self { fields: format!("spec.nodeName={name}"), ..self.clone() }
    }

    /// Lists them, along with any other pods that have the same labels.
    pub fn listing(&self) -> Call {
        Call::get(&self.collection).query("labelSelector", &self.labels).query("fieldSelector", &self.fields)
    }

    /// Whether the pod is known to be of an earlier template.
    pub fn is_outdated(&self, pod: &Pod) -> bool {
        !pod.revision.is_empty() && self.newest.as_ref().is_some_and(|(_, newest)| *newest != pod.revision)
    }

    pub fn member(&self, pod: &Value) -> Option<Pod> {
        Some(Pod::from(pod)).filter(|pod| pod.controller.as_ref().is_some_and(|uid| self.controllers.contains(uid)))
    }

    pub async fn pods(&self, api: &Api) -> Result<Vec<Pod>, Failure> {
        Ok(api.list_objects(self.listing(), |pod| self.member(pod)).await?.0)
    }

    pub async fn first_pods(&self, api: &Api, limit: usize) -> Result<Vec<Pod>, Failure> {
        api.list_first_objects(self.listing(), limit, |pod| self.member(pod)).await
    }
}

pub(crate) fn pod_path(workload: &ObjectRef, name: &str) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", escaped(workload.namespace.as_deref().unwrap_or_default()), escaped(name))
}

pub(crate) fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{}", escaped(name))
}
