//! Objects' metadata, one at a time or in pages.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use super::api::{Api, optional, unreadable};
use super::call::Call;
use super::failure::{Class, Failure, NO_CACHE};
use super::names::SECRETS;
use crate::channel::Selector;
use crate::manifest::read_json;

const METADATA_PAGE: usize = 500;
/// A Node or a pod takes 10 to 20 KB.
const PAGE: usize = 100;
/// A CRD with its schemas may take a megabyte.
const SMALL_PAGE: usize = 25;
/// Stops a server that hands out continuation tokens for ever.
const MAX_PAGES: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    Latest,
    /// From the API server's cache, unless that is behind. For the latest state, a server before 1.31 has etcd read
    /// every Secret in `kube-system`, whatever the label selector is.
    Cached,
}

/// The parts of an object's metadata that decisions need. Field sets, which are most of its size, are not kept.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub name: String,
    pub namespace: Option<String>,
    pub uid: String,
    pub resource_version: String,
    pub finalizers: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub creation_timestamp: Option<String>,
    pub deletion_timestamp: Option<String>,
    pub owner_references: Vec<Owner>,
    pub managed_fields: Vec<ManagedFieldsEntry>,
}

impl Metadata {
    pub fn of(object: &Value) -> Result<Self, Failure> {
        Self::deserialize(&object["metadata"]).map_err(unreadable)
    }

    /// In seconds since 1970.
    pub fn created(&self) -> i64 {
        self.creation_timestamp.as_deref().and_then(seconds).unwrap_or_default()
    }
}

impl ManagedFieldsEntry {
    /// In seconds since 1970.
    pub fn written(&self) -> Option<i64> {
        seconds(self.time.as_deref()?)
    }
}

fn seconds(time: &str) -> Option<i64> {
    Some(time.parse::<jiff::Timestamp>().ok()?.as_second())
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ManagedFieldsEntry {
    pub manager: String,
    pub operation: String,
    pub subresource: String,
    time: Option<String>,
}

#[derive(Deserialize)]
struct Item {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    #[serde(rename = "continue")]
    next: String,
    resource_version: String,
}

impl Api {
    /// The metadata of the object at `path`, if there is one.
    pub async fn metadata(&self, path: &str) -> Result<Option<Metadata>, Failure> {
        Ok(optional(self.read::<Item>(Call::get(path).metadata_only()).await)?.map(|item| item.metadata))
    }

    /// Pages through a listing, keeping only what `keep` makes of each item, so that long ones take little memory.
    /// It also gives the resourceVersion, from which a watch goes on.
    async fn list<T: DeserializeOwned, K>(
        &self,
        listing: Call,
        page_size: usize,
        mut keep: impl FnMut(T) -> Option<K>,
    ) -> Result<(Vec<K>, String), Failure> {
        let (mut kept, mut next) = (Vec::new(), String::new());
        for _ in 0..MAX_PAGES {
            let page: Page<T> =
                self.read(listing.clone().query("limit", &page_size.to_string()).query("continue", &next)).await?;
            kept.extend(page.items.into_iter().flatten().filter_map(&mut keep));
            next = page.metadata.next;
            if next.is_empty() {
                return Ok((kept, page.metadata.resource_version));
            }
        }
        Err(Failure::new(Class::Overloaded, format!("the listing did not end after {MAX_PAGES} pages")))
    }

    /// As [`Api::list`], for metadata alone.
    pub async fn list_metadata<K>(
        &self,
        listing: Call,
        mut keep: impl FnMut(Metadata) -> Option<K>,
    ) -> Result<Vec<K>, Failure> {
        Ok(self.list(listing.metadata_list(), METADATA_PAGE, move |item: Item| keep(item.metadata)).await?.0)
    }

    /// The Secrets in `kube-system` that have `label`.
    pub async fn list_secrets(&self, label: &str) -> Result<Vec<Metadata>, Failure> {
        match self.list_metadata(Call::get(SECRETS).query("labelSelector", label), Some).await {
            // Without a selector the server turns to etcd, and either answers or names the Secret that is broken.
            Err(failure) if failure.message.starts_with(NO_CACHE) => {
                let selector = Selector::parse(label).map_err(|why| Failure::new(Class::Malformed, why))?;
                self.list_metadata(Call::get(SECRETS), |it| selector.matches(&it.labels).then_some(it)).await
            }
            listed => listed,
        }
    }

    /// As [`Api::list_secrets`], from the server's cache if it has one. With the resourceVersion that the cache has
    /// reached.
    pub async fn list_cached_secrets(&self, label: &str) -> Result<Option<(Vec<Metadata>, u64)>, Failure> {
        let listing = Call::get(SECRETS).query("labelSelector", label).query("resourceVersion", "0").metadata_list();
        match self.list(listing, METADATA_PAGE, |item: Item| Some(item.metadata)).await {
            Ok((secrets, version)) => Ok(Some((secrets, version.parse().unwrap_or(0)))),
            Err(failure) if failure.message.starts_with(NO_CACHE) => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// As [`Api::list`], for whole objects. They are parsed one at a time, since a parsed page takes much memory.
    pub async fn list_objects<K>(
        &self,
        listing: Call,
        keep: impl FnMut(&Value) -> Option<K>,
    ) -> Result<(Vec<K>, String), Failure> {
        self.list(listing, PAGE, parsing(keep)).await
    }

    /// As [`Api::list_objects`], for the first `limit` objects alone.
    pub async fn list_first_objects<K>(
        &self,
        listing: Call,
        limit: usize,
        keep: impl FnMut(&Value) -> Option<K>,
    ) -> Result<Vec<K>, Failure> {
        let page: Page<Box<RawValue>> = self.read(listing.query("limit", &limit.to_string())).await?;
        Ok(page.items.into_iter().flatten().filter_map(parsing(keep)).collect())
    }

    /// As [`Api::list_objects`], in small pages.
    pub async fn list_large_objects<K>(
        &self,
        listing: Call,
        keep: impl Fn(&Value) -> Option<K>,
    ) -> Result<Vec<K>, Failure> {
        Ok(self.list(listing, SMALL_PAGE, parsing(keep)).await?.0)
    }

    /// The names in a collection, or `None` if they fill more than a page.
    pub async fn names_if_few(&self, collection: &str) -> Result<Option<Vec<String>>, Failure> {
        let page: Page<Item> =
            self.read(Call::get(collection).metadata_list().query("limit", &METADATA_PAGE.to_string())).await?;
        let names = page.items.into_iter().flatten().map(|item| item.metadata.name);
        Ok(page.metadata.next.is_empty().then(|| names.collect()))
    }
}

fn parsing<K>(mut keep: impl FnMut(&Value) -> Option<K>) -> impl FnMut(Box<RawValue>) -> Option<K> {
    move |text| keep(&read_json(text.get().as_bytes()).ok()?)
}
