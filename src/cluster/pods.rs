//! A workload's pods, found by ownership.

use std::collections::HashSet;

use serde_json::Value;

use super::api::Api;
use super::call::{Call, escaped};
use super::failure::Failure;
use super::listing::Metadata;
use crate::health::{self, Pod};
use crate::identity::ObjectRef;

/// Tells a workload's pods from those that only share its labels.
pub(crate) struct OwnedPods {
    /// Lists its pods, and perhaps others.
    pub listing: Call,
    /// The UIDs of the workload and, for a Deployment, its ReplicaSets.
    controllers: HashSet<String>,
}

impl OwnedPods {
    pub async fn of(api: &Api, workload: &ObjectRef, live: &Value) -> Result<Self, Failure> {
        Self::matching(api, workload, live, "").await
    }

    /// Only those whose labels also meet `requirement`.
    pub async fn matching(api: &Api, workload: &ObjectRef, live: &Value, requirement: &str) -> Result<Self, Failure> {
        let namespace = escaped(workload.namespace.as_deref().unwrap_or_default()).to_string();
        let selector = format!("{},{requirement}", health::selector(live)).trim_matches(',').to_owned();
        let listing = |root, plural| {
            Call::get(&format!("{root}/namespaces/{namespace}/{plural}")).query("labelSelector", &selector)
        };
        let uid = live["metadata"]["uid"].as_str().unwrap_or_default();
        let mut controllers = HashSet::from([uid.to_owned()]);
        if workload.group_kind() == ("apps", "Deployment") {
            let owned = |set: Metadata| {
                set.owner_references.iter().any(|owner| owner.controller && owner.uid == uid).then_some(set.uid)
            };
            controllers.extend(api.list_metadata(listing("/apis/apps/v1", "replicasets"), owned).await?);
        }
        Ok(Self { listing: listing("/api/v1", "pods"), controllers })
    }

    pub fn member(&self, pod: &Value) -> Option<Pod> {
        Some(Pod::from(pod)).filter(|pod| pod.controller.as_ref().is_some_and(|uid| self.controllers.contains(uid)))
    }

    pub async fn pods(&self, api: &Api) -> Result<Vec<Pod>, Failure> {
        Ok(api.list_objects(self.listing.clone(), |pod| self.member(pod)).await?.0)
    }
}

pub(crate) fn pod_path(workload: &ObjectRef, name: &str) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", escaped(workload.namespace.as_deref().unwrap_or_default()), escaped(name))
}

pub(crate) fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{}", escaped(name))
}
