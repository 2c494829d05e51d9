//! Which kinds the cluster serves, and where. Only the groups that are asked about are ever read.

use std::sync::{Arc, Mutex, PoisonError};

use serde::Deserialize;

use super::api::{Api, optional};
use super::call::{Call, escaped};
use super::concurrent::{Cache, each};
use super::failure::{Class, Failure};
use super::listing::Metadata;
use crate::identity::{ObjectRef, group_of};
use crate::manifest::Definition;

/// A kind at one version, and its place in the API.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Resource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Resource {
    /// The path of its objects in `namespace`, or in all.
    pub fn collection(&self, namespace: Option<&str>) -> String {
        let (root, plural) = (root(&self.api_version), escaped(&self.plural));
        match namespace {
            Some(namespace) if self.namespaced => format!("{root}/namespaces/{}/{plural}", escaped(namespace)),
            _ => format!("{root}/{plural}"),
        }
    }

    /// The name of one of its objects.
    pub fn object(&self, metadata: &Metadata) -> ObjectRef {
        ObjectRef::new(&self.api_version, &self.kind, metadata.namespace.as_deref(), &metadata.name)
    }

    pub fn path(&self, object: &ObjectRef) -> String {
        format!("{}/{}", self.collection(object.namespace.as_deref()), escaped(&object.name))
    }

    /// The versions that a CustomResourceDefinition serves.
    pub fn defined_by(crd: &[u8]) -> Vec<Self> {
        let Some(definition) = Definition::parse(crd) else { return Vec::new() };
        let resource = |api_version| Self {
            api_version,
            kind: definition.names.kind.clone(),
            plural: definition.names.plural.clone(),
            namespaced: definition.scope == "Namespaced",
        };
        definition.served().map(resource).collect()
    }

    pub fn group_kind(&self) -> (&str, &str) {
        (group_of(&self.api_version), &self.kind)
    }
}

fn root(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escaped(group), escaped(version)),
        None => format!("/api/{}", escaped(api_version)),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    groups: Vec<Document>,
    /// The preferred one comes first.
    versions: Vec<GroupVersion>,
    resources: Option<Vec<ApiResource>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GroupVersion {
    group_version: String,
}

#[derive(Deserialize)]
struct ApiResource {
    name: String,
    kind: String,
    namespaced: bool,
    verbs: Option<Vec<String>>,
}

impl Document {
    fn kinds(&self) -> impl Iterator<Item = &ApiResource> {
        self.resources.iter().flatten().filter(|served| !served.name.contains('/'))
    }
}

impl ApiResource {
    fn at(&self, api_version: &str) -> Arc<Resource> {
        let (kind, plural) = (self.kind.clone(), self.name.clone());
        Arc::new(Resource { api_version: api_version.into(), kind, plural, namespaced: self.namespaced })
    }
}

/// Discovery for one call. Each document is requested only once, even if that request fails.
#[derive(Default)]
pub(crate) struct Discovery {
    documents: Cache<String, Result<Arc<Document>, Failure>>,
    /// Kinds whose CRDs this call has written. Discovery lags behind those.
    redefined: Mutex<Vec<Arc<Resource>>>,
}

impl Discovery {
    /// The kind at this version, if it is served.
    pub async fn resource(&self, api: &Api, api_version: &str, kind: &str) -> Result<Option<Arc<Resource>>, Failure> {
        let versions = self.redefined_versions((group_of(api_version), kind));
        if !versions.is_empty() {
            return Ok(versions.into_iter().find(|resource| resource.api_version == api_version));
        }
        let document = self.document(api, root(api_version)).await?;
        Ok(document.kinds().find(|served| served.kind == kind).map(|served| served.at(api_version)))
    }

    /// The kind at any version that serves it.
    pub async fn any_version(&self, api: &Api, group: &str, kind: &str) -> Result<Option<Arc<Resource>>, Failure> {
        // Most kinds are at v1, whose document is usually cached already.
        let likely = if group.is_empty() { "v1".into() } else { format!("{group}/v1") };
        let found = self.resource(api, &likely, kind).await?;
        if found.is_some() || group.is_empty() {
            return Ok(found);
        }
        for version in &self.document(api, format!("/apis/{}", escaped(group))).await?.versions {
            if let Some(resource) = self.resource(api, &version.group_version, kind).await? {
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }

    /// The objects of all kinds that no controller made and whose `label` has one of `values`, each with that value.
    /// It also gives the versions that did not answer.
    pub async fn labelled(
        &self,
        api: &Api,
        label: &str,
        values: &[&str],
    ) -> Result<(Vec<(ObjectRef, String)>, Vec<String>), Failure> {
        let (mut resources, mut unavailable) = self.deletable(api).await?;
        // A large cluster has a great many of these, and no addon declares one.
        resources.retain(|it| !matches!(it.group_kind(), ("" | "events.k8s.io", "Event") | ("", "Node")));
        let selector = &format!("{label} in ({})", values.join(","));
        let listings = each(api.concurrency(), &resources, |resource| {
            api.list_metadata(Call::get(&resource.collection(None)).query("labelSelector", selector), |live| {
                if live.owner_references.iter().any(|owner| owner.controller) {
                    return None;
                }
                Some((resource.object(&live), live.labels.get(label)?.clone()))
            })
        });
        let mut objects = Vec::new();
        for (resource, listed) in resources.iter().zip(listings.await) {
            match optional(listed) {
                // If one kind's conversion webhook or aggregated server is down, the other kinds are still listed.
                Err(Failure { class: Class::WebhookDown(_) | Class::Overloaded | Class::Corrupt, .. }) => {
                    unavailable.push(resource.api_version.clone())
                }
                listed => objects.extend(listed?.into_iter().flatten()),
            }
        }
        Ok((objects, unavailable))
    }

    /// Every kind that can be listed and deleted, once, and the versions that did not answer.
    pub async fn deletable(&self, api: &Api) -> Result<(Vec<Arc<Resource>>, Vec<String>), Failure> {
        let index = self.document(api, "/apis".into()).await?;
        let mut versions = vec!["v1".to_owned()];
        versions
            .extend(index.groups.iter().flat_map(|group| &group.versions).map(|version| version.group_version.clone()));
        let documents = each(api.concurrency(), &versions, |version| self.document(api, root(version))).await;
        let (mut found, mut unavailable) = (Vec::<Arc<Resource>>::new(), Vec::new());
        for (version, document) in versions.into_iter().zip(documents) {
            let Ok(document) = document else {
                unavailable.push(version);
                continue;
            };
            for served in document.kinds() {
                let can = |verb| served.verbs.iter().flatten().any(|allowed| allowed == verb);
                let known = found.iter().any(|other| other.group_kind() == (group_of(&version), served.kind.as_str()));
                if can("list") && can("delete") && !known {
                    found.push(served.at(&version));
                }
            }
        }
        Ok((found, unavailable))
    }

    /// From now on, uses the versions in a CRD that was just written, since discovery takes a while to show them.
    pub fn redefine(&self, versions: Vec<Resource>) {
        let mut redefined = self.redefined.lock().unwrap_or_else(PoisonError::into_inner);
        redefined.retain(|old| versions.iter().all(|new| new.group_kind() != old.group_kind()));
        redefined.extend(versions.into_iter().map(Arc::new));
    }

    pub fn is_redefined(&self, group_kind: (&str, &str)) -> bool {
        !self.redefined_versions(group_kind).is_empty()
    }

    fn redefined_versions(&self, group_kind: (&str, &str)) -> Vec<Arc<Resource>> {
        let redefined = self.redefined.lock().unwrap_or_else(PoisonError::into_inner);
        redefined.iter().filter(|resource| resource.group_kind() == group_kind).cloned().collect()
    }

    /// Forgets what is known of a version, after a CRD may have changed it.
    pub fn forget(&self, api_version: &str) {
        self.documents.forget(&root(api_version));
    }

    async fn document(&self, api: &Api, path: String) -> Result<Arc<Document>, Failure> {
        let ask = async || match optional(api.read(Call::get(&path)).await) {
            Ok(document) => Ok(Arc::new(document.unwrap_or_default())),
            Err(failure) => Err(Failure { message: format!("discovering {path}: {}", failure.message), ..failure }),
        };
        self.documents.get(path.clone(), ask()).await
    }
}
