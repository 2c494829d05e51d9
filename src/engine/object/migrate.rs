//! Moving a CRD's resources to its storage version, so that it can drop a version at which some were once stored.
//!
//! An empty patch has the server read a resource and store it again, in one step. So it overwrites nobody's change, and
//! may be repeated. `storedVersions` is trimmed only after all of them, and so stays true wherever the process dies.

use serde_json::{Value, json};

use crate::cluster::{Api, Call, Failure, Resource, Write, Writer, each, optional};
use crate::engine::model::Refusal;
use crate::engine::rules::stored_versions::{changed_field, field_without_place, name, storage_version};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::json::{items, text};
use crate::ownership::{BOOKKEEPER, content};

/// Shows by dry runs that no resource of the `live` CRD would change, and returns how many there are.
pub(super) async fn check(api: &Api, path: &str, live: &Value, dropped: &[&Value]) -> Result<usize, Refusal> {
    api.send(trim(path, live, dropped).dry_run()).await?;
    let storage = storage_version(live).unwrap_or(&Value::Null);
    let Some(resource) = served_at(live, storage) else {
        return Err(refused(format!("its storage version {} is not served", name(storage))));
    };
    let resources = list(api, &resource).await?;
    let has_webhook = live["spec"]["conversion"]["strategy"] == "Webhook";
    let mut older = Vec::new();
    for version in dropped {
        let [old, new] = [version, &storage].map(|it| &it["schema"]["openAPIV3Schema"]);
        match (served_at(live, version), field_without_place(old, new)) {
            (Some(resource), _) => older.push(resource),
            (None, Some(field)) if !has_webhook && !resources.is_empty() => {
                let version = name(version);
                return Err(refused(format!(
                    "they would lose {field}, which can be seen only while {version} is served"
                )));
            }
            (None, _) => {}
        }
    }
    let checks = each(api.concurrency(), &resources, |id| check_one(api, id, &resource, &older)).await;
    checks.into_iter().collect::<Result<(), _>>().map(|()| resources.len())
}

async fn check_one(api: &Api, id: &ObjectRef, storage: &Resource, older: &[Resource]) -> Result<(), Refusal> {
    for resource in older.iter().chain([storage]) {
        let path = resource.path(id);
        let Some(before) = optional(api.object(Call::get(&path)).await).map_err(|it| about(id, it))? else { break };
        let Some(after) = optional(api.object(rewrite(&path).dry_run()).await).map_err(|it| about(id, it))? else {
            break;
        };
        // Somebody else has just stored it, at the storage version.
        if before["metadata"]["resourceVersion"] != after["metadata"]["resourceVersion"] {
            break;
        }
        let [before, after] = [before, after].map(|it| {
            let mut whole = content(&it);
            whole["status"] = it["status"].clone();
            whole
        });
        // At an older version, a conversion may add what it needs for the way back.
        let added = if resource == storage { changed_field(&after, &before) } else { None };
        if let Some(field) = changed_field(&before, &after).or(added) {
            return Err(refused(format!(
                "that would change {field} of {id}, as it is read at {}",
                resource.api_version
            )));
        }
    }
    Ok(())
}

/// `live` is the CRD as it was checked. This fails as invalid if its spec has changed since.
pub(super) async fn run(writer: &Writer, path: &str, live: &Value, dropped: &[&Value]) -> Result<(), Failure> {
    let api = writer.api();
    if let Some(resource) = storage_version(live).and_then(|storage| served_at(live, storage)) {
        for page in list(api, &resource).await?.chunks(500) {
            let written = each(api.concurrency(), page, |id| writer.send(rewrite(&resource.path(id)))).await;
            for (id, outcome) in page.iter().zip(written) {
                optional(outcome).map_err(|failure| about(id, failure))?;
            }
        }
    }
    writer.send(trim(path, live, dropped)).await
}

fn served_at(crd: &Value, version: &Value) -> Option<Resource> {
    let spec = &crd["spec"];
    (version["served"] == true).then(|| Resource {
        api_version: format!("{}/{}", text(&spec["group"]), name(version)),
        kind: text(&spec["names"]["kind"]).into(),
        plural: text(&spec["names"]["plural"]).into(),
        namespaced: spec["scope"] == "Namespaced",
    })
}

async fn list(api: &Api, resource: &Resource) -> Result<Vec<ObjectRef>, Failure> {
    api.list_metadata(Call::get(&resource.collection(None)), |it| Some(resource.object(&it))).await
}

fn rewrite(path: &str) -> Write {
    Write::merge_patch(path, &json!({}), BOOKKEEPER)
}

fn trim(path: &str, live: &Value, dropped: &[&Value]) -> Write {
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

fn refused(why: String) -> Refusal {
    let message = format!("its resources have to be stored anew before it can drop their old version, but {why}");
    let hint = "Keep that version in the CRD, or first change or delete the resource yourself";
    Refusal::Final(Error::new(ErrorKind::Immutable, message).with_hint(hint))
}
