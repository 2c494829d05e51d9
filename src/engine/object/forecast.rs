//! What an apply should make of an object, where the server's own dry run does not tell, or goes wrong.

use serde_json::Value;

use super::dry_run::DryRun;
use super::repair::forgotten::at_this_version;
use crate::cluster::Failure;
use crate::engine::rules::kinds::is_built_in;
use crate::ownership::{
    FieldSet, Indexed, Ownership, Shape, Takeover, cautiously_merged, entries_of, fields_of, filled, has_null,
    last_applied, merged, only, unowned_in, with_keys, without,
};

pub(super) struct Forecast<'a> {
    pub dry_run: &'a DryRun<'a>,
    pub live: &'a Value,
}

impl Forecast<'_> {
    /// The manifest with the list keys that it leaves to their defaults, if it does. In built-in kinds that is only
    /// a port's protocol, which needs no question to the server.
    pub async fn with_keys(&self, manifest: &Value, shape: &Shape) -> Result<Option<Value>, Failure> {
        if is_built_in(self.dry_run.id.group()) || !with_keys(manifest, &Value::Null, shape).1 {
            return Ok(None);
        }
        let fresh = self.dry_run.fresh_install().await?;
        Ok(Some(with_keys(manifest, fresh.as_ref().unwrap_or(self.live), shape).0))
    }

    /// The fields without an owner that would go with a dropped struct or map, although somebody else has added them.
    pub async fn injected(
        &self,
        takeover: &Takeover<'_>,
        ownership: &Ownership,
        shape: &Shape,
    ) -> Result<FieldSet, Failure> {
        let mut unowned = unowned_in(self.live, &takeover.removals(), &ownership.entries, shape);
        if unowned.is_empty() {
            return Ok(unowned);
        }
        let edits = self.lost_edits(&unowned, ownership).await?;
        let Some(fresh) = self.dry_run.fresh_install().await? else { return Ok(edits) };
        let (live, fresh) = (Indexed::new(self.live), Indexed::new(&fresh));
        // In managedFields, an object's creator owns the defaults, but not the fields that webhooks add.
        let defaults = fields_of(&entries_of(fresh.root()).unwrap_or_default(), |_| true);
        Ok(unowned.take(|path| fresh.get(path) == live.get(path) && !defaults.contains(path)).union(&edits))
    }

    /// Where owners were lost, those of the `unowned` fields that no install of an earlier release would have.
    async fn lost_edits(&self, unowned: &FieldSet, ownership: &Ownership) -> Result<FieldSet, Failure> {
        if !ownership.has_lost_owners {
            return Ok(FieldSet::default());
        }
        let mut edits = unowned.clone();
        let earlier = ownership.lost_releases.iter().cloned().chain(last_applied(self.live));
        for manifest in earlier.filter_map(|manifest| at_this_version(self.dry_run, manifest)) {
            let fresh = self.dry_run.with(&manifest).fresh_install().await?;
            let installed = Indexed::owning(fresh.unwrap_or(manifest));
            edits.take(|path| installed.mentions(path));
        }
        Ok(edits)
    }

    /// Whether the manifest sets something to null, `{}` or `[]`. An apply turns all of those into a null, or leaves
    /// the old value: <https://github.com/kubernetes/kubernetes/issues/135841>.
    pub fn empties_something(&self, declared: &Value, shape: &Shape) -> bool {
        has_null(declared) || !filled(self.live, declared, shape).is_empty()
    }

    /// The live object with all that is `declared`. Only `result` tells whether a `{}` replaces what is there.
    pub fn merged(&self, declared: &Value, result: &Value, shape: &Shape) -> Value {
        let mut staying = filled(result, declared, shape);
        let (live, result) = (Indexed::new(self.live), Indexed::new(result));
        staying.retain(|path| live.get(path) == result.get(path));
        merged(self.live, &without(declared, &staying), shape)
    }

    /// As [`Self::merged`], when the server has refused the apply. A `{}` replaces what is there only if that part is
    /// atomic, which the managedFields of a fresh install show.
    pub async fn merged_without_result(&self, declared: &Value, shape: &Shape) -> Result<Value, Failure> {
        let mut staying = filled(self.live, declared, shape);
        if !staying.is_empty() {
            let probe = merged(declared, &only(self.live, &staying.iter().cloned().collect(), shape), shape);
            let Some(entries) = self.dry_run.with(&probe).fresh_entries().await? else {
                return Ok(cautiously_merged(self.live, declared, shape));
            };
            let held = fields_of(&entries, |_| true);
            staying.retain(|path| held.has_below(path));
        }
        Ok(merged(self.live, &without(declared, &staying), shape))
    }
}
