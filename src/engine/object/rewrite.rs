//! Upgrading an object that the server cannot apply to at all, because it breaks its own schema: it has two list items
//! with one key, or its CRD has changed a field's type. A plain update still works, and makes it fit again.
//! See <https://github.com/kubernetes/kubernetes/issues/113482>.

use serde_json::{Value, json};

use super::dry_run::DryRun;
use crate::cluster::Failure;
use crate::manifest::addresses;
use crate::ownership::{
    FieldSet, FieldsEntry, Ownership, Path, Shape, Takeover, UNKNOWN_WRITER, cautiously_merged, difference, entries_of,
    leaves, without,
};

/// A JSON patch that does what the apply would have done, and the object that it gives.
pub(crate) async fn plan(
    dry_run: &DryRun<'_>,
    live: &Value,
    kept: &[Path],
    refusal: Failure,
) -> Result<(Value, Value), Failure> {
    let Some((mut entries, fresh)) = entries_of(live).zip(dry_run.fresh_entries().await?) else {
        return Err(dry_run.valid_alone(&addresses(live)).await.err().unwrap_or(refusal));
    };
    let shape = Shape::of(entries.iter().chain(&fresh));
    if entries.is_empty() {
        // The server stops tracking such an object. This is the entry that it would give it, if it could.
        let everything = leaves(live, &[], &shape).into_iter().collect::<FieldSet>().with_ancestors();
        entries.push(FieldsEntry::new(UNKNOWN_WRITER, "Update", &dry_run.id.api_version, everything));
    }
    let removals =
        Takeover::plan(live, dry_run.manifest, &Ownership { entries, kept: kept.to_vec(), ..Ownership::default() })
            .removals();
    patch_to(dry_run, live, &without(&cautiously_merged(live, dry_run.manifest, &shape), &removals)).await
}

/// A JSON patch from `live` to `wanted`, on condition that nothing has changed, and the object that it gives.
pub(super) async fn patch_to(dry_run: &DryRun<'_>, live: &Value, wanted: &Value) -> Result<(Value, Value), Failure> {
    let result = dry_run.update(live, wanted).await?;
    let mut patch =
        vec![json!({"op": "add", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]})];
    patch.extend(difference(live, wanted));
    Ok((patch.into(), result))
}
