//! Moving a CRD's resources to its storage version, so that it can drop a version at which some were once stored.
//!
//! A patch has the server read a resource and store it again, in one step. So it overwrites nobody's change, and
//! may be repeated. `storedVersions` is trimmed only after all of them, and so stays true wherever the process dies.

use serde_json::{Value, json};

use crate::cluster::{Api, Call, Class, Failure, Resource, Write, Writer, each, optional, retry_conflicts};
use crate::engine::model::Refusal;
use crate::engine::rules::stored_versions::{
    added_field, changed_field, fields_without_place, is_of_one_version, name, once_stored, schema, storage_version,
};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::json::{items, text};
use crate::ownership::{BOOKKEEPER, content};

const CHANGE_IT: &str = "Keep that version in the CRD, or first change or delete the resource yourself";

/// Shows by dry runs that no resource of the `live` CRD would change, and returns how many there are.
pub(super) async fn check(api: &Api, path: &str, live: &Value, dropped: &[&Value]) -> Result<usize, Refusal> {
    api.send(trim_stored_versions(path, live, dropped).dry_run()).await?;
    let storage = storage_version(live).unwrap_or(&Value::Null);
    let served = Resource::defined_by(live.to_string().as_bytes());
    let Some(resource) = at_version(&served, storage) else {
        return Err(refused(
            format!("its storage version {} is not served", name(storage)),
            "Go by way of a release that serves it",
        ));
    };
    let resources = list(api, resource).await?;
    let checks = each(api.concurrency(), &resources, |id| check_one(api, id, live, storage, resource, &served)).await;
    checks.into_iter().collect::<Result<(), _>>().map(|()| resources.len())
}

async fn check_one(
    api: &Api,
    id: &ObjectRef,
    crd: &Value,
    storage: &Value,
    resource: &Resource,
    served: &[Resource],
) -> Result<(), Refusal> {
    let Some([before, after]) = dry_run(api, id, resource).await? else { return Ok(()) };
    let (old, new) = (content_and_status(&before), content_and_status(&after));
    if let Some(field) = changed_field(&old, &new).or_else(|| added_field(&old, &new, schema(storage))) {
        return Err(refused(format!("that would change {field} of {id}"), CHANGE_IT));
    }
    if is_of_one_version(&before) {
        return Ok(());
    }
    // Every resource is rewritten, so the versions that stay are checked as well as those that are dropped.
    for version in once_stored(crd) {
        let name = name(version);
        let Some(older) = at_version(served, version) else {
            let Some(field) = fields_without_place(schema(version), schema(storage)).pop() else { continue };
            let why = format!("{id} may lose {field}, which can be seen only while {name} is served");
            return Err(refused(why, "Go by way of a release that serves that version again"));
        };
        // A conversion may add what it needs for the way back, so only a loss counts here.
        if let Some([before, after]) = dry_run(api, id, older).await?
            && let Some(field) = changed_field(&content_and_status(&before), &content_and_status(&after))
        {
            return Err(refused(format!("that would change {field} of {id}, as it is read at {name}"), CHANGE_IT));
        }
    }
    Ok(())
}

/// The resource before and after it is stored anew. `None` if it is gone, or somebody else has just stored it.
async fn dry_run(api: &Api, id: &ObjectRef, resource: &Resource) -> Result<Option<[Value; 2]>, Failure> {
    let path = resource.path(id);
    let both = async { Ok([api.object(Call::get(&path)).await?, api.object(empty_patch(&path).dry_run()).await?]) };
    let both = optional(both.await).map_err(|failure| about(id, failure))?;
    Ok(both.filter(|[before, after]| before["metadata"]["resourceVersion"] == after["metadata"]["resourceVersion"]))
}

fn content_and_status(resource: &Value) -> Value {
    let mut whole = content(resource);
    whole["status"] = resource["status"].clone();
    whole
}

/// `live` is the CRD as it was checked. This fails as invalid if its spec has changed since.
pub(super) async fn run(writer: &Writer, path: &str, live: &Value, dropped: &[&Value]) -> Result<(), Failure> {
    let api = writer.api();
    let served = Resource::defined_by(live.to_string().as_bytes());
    if let Some(resource) = storage_version(live).and_then(|storage| at_version(&served, storage)) {
        for page in list(api, resource).await?.chunks(500) {
            let written = each(api.concurrency(), page, |id| store_anew(writer, id, resource, dropped)).await;
            for (id, outcome) in page.iter().zip(written) {
                optional(outcome).map_err(|failure| about(id, failure))?;
            }
        }
    }
    writer.send(trim_stored_versions(path, live, dropped)).await
}

/// A managedFields entry at a version that is gone would fail every apply of the resource. So those are moved too.
async fn store_anew(writer: &Writer, id: &ObjectRef, resource: &Resource, dropped: &[&Value]) -> Result<(), Failure> {
    let path = resource.path(id);
    let is_dropped = |entry: &Value| dropped.iter().any(|version| is_at_version(text(&entry["apiVersion"]), version));
    let attempt = || async {
        let live = writer.api().object(Call::get(&path).metadata_only()).await?;
        let mut steps = Vec::new();
        for (index, entry) in items(&live["metadata"]["managedFields"]).enumerate().filter(|(_, it)| is_dropped(it)) {
            let path = format!("/metadata/managedFields/{index}/apiVersion");
            steps.push(json!({"op": "test", "path": path, "value": entry["apiVersion"]}));
            steps.push(json!({"op": "replace", "path": path, "value": resource.api_version}));
        }
        if steps.is_empty() {
            return writer.send(empty_patch(&path)).await;
        }
        match writer.send(Write::json_patch(&path, &steps.into(), BOOKKEEPER)).await {
            // Another write has changed the order of the entries.
            Err(failure) if failure.class == Class::Invalid => {
                Err(Failure::new(Class::Conflict, "it changes each time just before it is written"))
            }
            outcome => outcome,
        }
    };
    retry_conflicts(attempt).await
}

fn at_version<'a>(served: &'a [Resource], version: &Value) -> Option<&'a Resource> {
    served.iter().find(|resource| is_at_version(&resource.api_version, version))
}

fn is_at_version(api_version: &str, version: &Value) -> bool {
    api_version.rsplit('/').next() == Some(name(version))
}

async fn list(api: &Api, resource: &Resource) -> Result<Vec<ObjectRef>, Failure> {
    api.list_metadata(Call::get(&resource.collection(None)), |it| Some(resource.object(&it))).await
}

fn empty_patch(path: &str) -> Write {
    Write::merge_patch(path, &json!({}), BOOKKEEPER)
}

fn trim_stored_versions(path: &str, live: &Value, dropped: &[&Value]) -> Write {
    let mut staying: Vec<_> = items(&live["status"]["storedVersions"]).collect();
    staying.retain(|stored| dropped.iter().all(|version| version["name"] != **stored));
    let steps = json!([
        {"op": "test", "path": "/metadata/uid", "value": live["metadata"]["uid"]},
        {"op": "test", "path": "/metadata/generation", "value": live["metadata"]["generation"]},
        {"op": "replace", "path": "/status/storedVersions", "value": staying},
    ]);
    Write::json_patch(&format!("{path}/status"), &steps, BOOKKEEPER)
}

fn about(id: &ObjectRef, failure: Failure) -> Failure {
    Failure { message: format!("storing {id} anew, to drop its old version: {}", failure.message), ..failure }
}

fn refused(why: String, hint: &str) -> Refusal {
    let message = format!("its resources have to be stored anew before it can drop their old version, but {why}");
    Refusal::Final(Error::new(ErrorKind::Immutable, message).with_hint(hint))
}
