//! For the policy's `restartOnConfigChange`: a release that changes a workload's configuration changes its pods too.
//!
//! The mark that does so becomes part of the release. So its revision has it, and a rollback takes it back.

use std::collections::HashMap;

use serde_json::Value;

use super::{inventory, journal};
use crate::channel::sha256;
use crate::engine::model::{AddonState, Context, Release};
use crate::engine::rules::configuration::{contents, is_configuration, read_by, restart_mark, set_restart_mark};
use crate::error::Error;
use crate::identity::{ObjectKey, ObjectRef};
use crate::manifest::Object;

/// Marks the workloads whose configuration differs from the installed release's. The others keep the mark they had.
pub(super) async fn mark(cx: &Context, addon: &AddonState, release: &mut Release) -> Result<(), Error> {
    let Some(recorded) = &addon.record else { return Ok(()) };
    let installed = match journal::revisions(cx).await?.current(addon) {
        Some(stored) => inventory::load(cx, stored).await?,
        None => None,
    };
    let installed: Option<HashMap<_, _>> =
        installed.as_ref().map(|it| it.applied().map(|it| (it.id.key(), it)).collect());
    let before = async |id: &ObjectRef| match &installed {
        Some(installed) => Ok(installed.get(&id.key()).map(|object| object.value()).unwrap_or_default()),
        None => Ok::<Value, Error>(cx.read(id).await?.unwrap_or_default()),
    };
    let mut changed: Vec<ObjectKey> = Vec::new();
    let is_upgrade = !recorded.same_release(&release.record);
    for object in release.applied().filter(|object| is_upgrade && is_configuration(&object.id)) {
        let mut started_with = vec![before(&object.id).await?];
        // Pods may also have started with the configuration of an upgrade that has not landed.
        if addon.journal.open.is_some() {
            started_with.extend(cx.read(&object.id).await?);
        }
        if started_with.iter().any(|earlier| contents(earlier) != contents(&object.value())) {
            changed.push(object.id.key());
        }
    }
    // A digest of the contents would let anybody who may read pods test guesses at a Secret.
    let record = &release.record;
    let new_mark = sha256(format!("{} {} {}", record.id, record.manifest_hash, record.patches_digest).as_bytes());
    for object in &mut release.objects {
        let read = read_by(object);
        if read.is_empty() {
            continue;
        }
        let earlier = before(&object.id).await?;
        let is_changed = read.iter().any(|id| changed.contains(&id.key()));
        if let Some(mark) = if is_changed { Some(&new_mark[..16]) } else { restart_mark(&earlier) } {
            let mut manifest = object.value();
            set_restart_mark(&mut manifest, mark);
            *object = Object::from_value(manifest)?;
        }
    }
    Ok(())
}
