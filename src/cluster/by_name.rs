//! Reading and following objects that are known by name, at whichever version the cluster serves them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use serde_json::Value;

use super::api::{Api, optional};
use super::call::Call;
use super::discovery::{Discovery, Resource};
use super::failure::Failure;
use super::watch::{Watch, WatchEvent};
use crate::identity::ObjectRef;

/// A kind in more namespaces than this gets one watch across the cluster, to keep connections few.
const MAX_NAMESPACES: usize = 4;

/// What was seen of some objects, in order. `None` stands for one that does not exist.
type Seen<T> = Vec<(ObjectRef, Option<T>)>;

impl Discovery {
    /// The object as it is now.
    pub async fn read(&self, api: &Api, object: &ObjectRef) -> Result<Option<Value>, Failure> {
        let Some(resource) = self.resource_of(api, object).await? else { return Ok(None) };
        optional(api.object(Call::get(&resource.path(object))).await)
    }

    /// Each change of `objects`, as `observe` sees it. It sends nothing until it is polled.
    pub fn watch<'a, T: Send + 'a>(
        &'a self,
        api: &'a Api,
        objects: &[&'a ObjectRef],
        observe: fn(&ObjectRef, &Value) -> T,
    ) -> impl Stream<Item = Result<Seen<T>, Failure>> + use<'a, T> {
        stream::select_all(groups(objects).into_iter().map(|group| self.watch_group(api, group, observe)))
    }

    async fn resource_of(&self, api: &Api, object: &ObjectRef) -> Result<Option<Arc<Resource>>, Failure> {
        if let Ok(Some(resource)) = self.resource(api, &object.api_version, &object.kind).await {
            return Ok(Some(resource));
        }
        // The cached discovery may be older than the kind's CRD.
        self.forget(&object.api_version);
        match self.resource(api, &object.api_version, &object.kind).await? {
            None => self.any_version(api, object.group(), &object.kind).await,
            found => Ok(found),
        }
    }

    fn watch_group<'a, T: Send + 'a>(
        &'a self,
        api: &'a Api,
        group: Vec<&'a ObjectRef>,
        observe: fn(&ObjectRef, &Value) -> T,
    ) -> BoxStream<'a, Result<Seen<T>, Failure>> {
        let start = async move {
            let first = group[0];
            let resource = match self.resource_of(api, first).await {
                Ok(Some(resource)) => resource,
                // There is nothing to watch. The caller's last read tells what has become of it.
                _ => return stream::pending().boxed(),
            };
            let is_one_namespace = group.iter().all(|other| other.namespace == first.namespace);
            let namespace = if is_one_namespace { first.namespace.as_deref() } else { None };
            let fields = if group.len() == 1 { format!("metadata.name={}", first.name) } else { String::new() };
            let names: HashMap<_, _> =
                group.iter().map(|object| (key(object.namespace.as_deref(), &object.name), *object)).collect();
            let keep = move |live: &Value| {
                let object =
                    *names.get(&key(live["metadata"]["namespace"].as_str(), live["metadata"]["name"].as_str()?))?;
                Some((object.clone(), observe(object, live)))
            };
            let watch =
                Watch::new(api, Call::get(&resource.collection(namespace)).query("fieldSelector", &fields), keep);
            let changes = stream::unfold(watch, |mut watch| async move { Some((watch.next().await, watch)) });
            changes.map(move |change| Ok(seen(&group, change?))).boxed()
        };
        stream::once(start).flatten().boxed()
    }
}

/// The objects that share a watch. No group is empty.
fn groups<'a>(objects: &[&'a ObjectRef]) -> Vec<Vec<&'a ObjectRef>> {
    let mut kinds = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for object in objects {
        kinds.entry(object.group_kind()).or_default().entry(&object.namespace).or_default().push(*object);
    }
    let by_kind = kinds.into_values().map(|namespaces| namespaces.into_values().collect::<Vec<_>>());
    by_kind.flat_map(|groups| if groups.len() > MAX_NAMESPACES { vec![groups.concat()] } else { groups }).collect()
}

fn key(namespace: Option<&str>, name: &str) -> String {
    format!("{}/{name}", namespace.unwrap_or_default())
}

fn seen<T>(group: &[&ObjectRef], change: WatchEvent<(ObjectRef, T)>) -> Seen<T> {
    match change {
        WatchEvent::Written((object, observation)) => vec![(object, Some(observation))],
        WatchEvent::Deleted((object, last)) => vec![(object.clone(), Some(last)), (object, None)],
        WatchEvent::Listed(found) => {
            let mut found: HashMap<_, _> = found.into_iter().collect();
            group.iter().map(|object| ((*object).clone(), found.remove(*object))).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_in_many_namespaces_takes_one_watch() {
        let spread =
            |kind, count| (0..count).map(move |n| ObjectRef::new("apps/v1", kind, Some(&format!("ns-{n}")), "a"));
        let objects: Vec<_> = spread("DaemonSet", 2).chain(spread("Deployment", 50)).collect();
        let sizes: Vec<_> = groups(&objects.iter().collect::<Vec<_>>()).iter().map(Vec::len).collect();
        assert_eq!(sizes, [1, 1, 50]);
    }
}
