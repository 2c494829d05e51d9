//! Applying a policy's patches to a release.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use crate::cluster::{Call, Failure, escaped, optional};
use crate::engine::model::{Context, Release};
use crate::engine::rules::kinds::CRD;
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::manifest::Object;
use crate::policy::{AddonPolicy, Patch, Schema};

/// What to do about a patch that matches nothing or does not apply.
#[derive(Clone, Copy)]
pub(crate) enum Misfit<'a> {
    Fails,
    /// The warning names this addon.
    Warns(&'a str),
}

/// Applies the policy's patches to `release`, which must not be patched yet.
pub(crate) async fn apply(
    cx: &Context,
    mut release: Release,
    policy: &AddonPolicy,
    misfit: Misfit<'_>,
) -> Result<Release, Error> {
    let mut originals = BTreeMap::new();
    for patch in &policy.patches {
        match (patched(cx, &release.objects, patch).await, misfit) {
            (Ok(objects), _) => {
                for original in release.objects.iter().filter(|object| patch.target.matches(object)) {
                    originals.entry(original.id.key()).or_insert_with(|| original.clone());
                }
                release.objects = objects;
            }
            (Err(error), Misfit::Warns(addon)) if !error.is_retryable() => {
                cx.warn(format!("addon {addon}: going on without a patch: {}", error.message()));
            }
            (Err(error), _) => return Err(error),
        }
        // Many patches of large objects must not keep the lock from being renewed.
        tokio::task::yield_now().await;
    }
    release.unpatched = originals.into_values().collect();
    release.record.patches_digest = policy.patches_digest();
    Ok(release)
}

/// All of `objects` after `patch`.
async fn patched(cx: &Context, objects: &[Object], patch: &Patch) -> Result<Vec<Object>, Error> {
    let misfit = |why: &str| {
        let message = format!("the patch for {} in line {} of the policy {why}", patch.target, patch.line);
        Error::new(ErrorKind::InvalidFile, message)
            .with_hint("Correct it, try it with `channels diff --policy FILE`, and store it with `channels policy set`")
    };
    if !objects.iter().any(|object| patch.target.matches(object)) {
        return Err(misfit("matches no object of this release"));
    }
    let mut result = Vec::new();
    for object in objects {
        let id = &object.id;
        if !patch.target.matches(object) {
            result.push(object.clone());
            continue;
        }
        let document = if patch.needs_schema() { schemas(cx, objects, id).await? } else { Arc::default() };
        let schema = Schema::defined_by(&document, id).or_else(|| Schema::served(&document, id));
        if patch.needs_schema() && schema.is_none() {
            let why = format!("has a list, and the cluster has no schema that tells how to merge it into {id}");
            return Err(misfit(&why).with_hint("Install the kind's CRD first, or write the patch as a JSON patch"));
        }
        let outcome = patch.apply(object, schema.unwrap_or_default());
        result.extend(outcome.map_err(|why| misfit(&format!("does not apply to {id}: {why}")))?);
    }
    if result.is_empty() {
        return Err(misfit("deletes every object of this release"));
    }
    Ok(result)
}

/// The release's own CRD for the object's kind, which is newer than the server's, or else the server's OpenAPI
/// document.
async fn schemas(cx: &Context, objects: &[Object], id: &ObjectRef) -> Result<Arc<Value>, Error> {
    let may_define = |crd: &&Object| {
        crd.id.group_kind() == CRD && crd.id.name.split_once('.').is_some_and(|(_, group)| group == id.group())
    };
    if let Some(crd) =
        objects.iter().filter(may_define).map(Object::value).find(|it| Schema::defined_by(it, id).is_some())
    {
        return Ok(Arc::new(crd));
    }
    let path = match id.api_version.split_once('/') {
        Some((group, version)) => format!("/openapi/v3/apis/{}/{}", escaped(group), escaped(version)),
        None => format!("/openapi/v3/api/{}", escaped(&id.api_version)),
    };
    let read =
        async { Ok::<_, Failure>(Arc::new(optional(cx.api.object(Call::get(&path)).await)?.unwrap_or_default())) };
    let document = cx.schemas.get(path.clone(), read).await;
    document.map_err(|failure| failure.while_(&format!("reading the schema of {} for a patch", id.kind)))
}
