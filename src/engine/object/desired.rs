//! What an object is to become: its manifest, adjusted for the fields that other addons and controllers decide.

use serde_json::{Value, json};

use super::dry_run::DryRun;
use crate::cluster::{Call, Class, Failure, escaped};
use crate::engine::model::{Context, PlanInputs, Precedence, Share, Strategy};
use crate::engine::rules::autoscaling::is_target_of;
use crate::engine::rules::configuration::{restart_mark, set_restart_mark};
use crate::manifest::{Object, addresses, without_addresses};
use crate::ownership::{
    FieldSet, Path, Segment, Shape, differing, entries_of, fields_of, filled_placeholders, has_null, has_ours, ignore,
    leaves, lookup, merged, only, placeholders_for, resolve_nulls, spelt, without,
};

#[derive(Clone, Default)]
pub(crate) struct Desired {
    /// What is applied.
    pub manifest: Value,
    /// The parts that keep their live values, although the release declares or drops them.
    pub kept: Vec<Path>,
    /// Those of them that do so because the policy ignores them.
    pub ignored: Vec<Path>,
}

impl Desired {
    /// The desired state for an object that is deleted and created again. It needs the manifest's empty placeholders,
    /// and the live values of the fields that the policy ignores. `None` if that is no different from this one.
    pub fn for_recreation(&self, declared: &Value, live: &Value) -> Option<Self> {
        let placeholders: FieldSet = placeholders_for(live, declared).into_iter().collect();
        if self.ignored.is_empty() && !self.kept.iter().any(|path| placeholders.contains(path)) {
            return None;
        }
        let empty = only(declared, &placeholders, &Shape::default());
        let mut manifest = merged(&self.manifest, &empty, &Shape::default());
        if !self.ignored.is_empty() {
            let shape = Shape::of(&entries_of(live).unwrap_or_default());
            manifest = merged(&manifest, &only(live, &self.ignored.iter().cloned().collect(), &shape), &shape);
        }
        Some(Self { manifest, ..Self::default() })
    }
}

/// `dry_run` has the release's own manifest.
pub(super) async fn of(
    cx: &Context,
    dry_run: &DryRun<'_>,
    inputs: &PlanInputs,
    live: Option<&Value>,
) -> Result<Desired, Failure> {
    let mut manifest = dry_run.manifest.clone();
    if !inputs.shares.is_empty() {
        manifest = Box::pin(merged_with_shares(cx, dry_run, &inputs.shares, live)).await?;
    }
    if has_null(&manifest) {
        let dry_run = dry_run.with(&manifest);
        // Only the server knows what a null means. If it refuses to create the object, so would the write.
        let stored = match live {
            Some(live) => dry_run.fresh_install().await?.unwrap_or_else(|| live.clone()),
            None => dry_run.create(&without_addresses(&manifest, &addresses(&manifest))).await?,
        };
        resolve_nulls(&mut manifest, &stored);
    }
    let Some(live) = live else { return Ok(Desired { manifest, ..Desired::default() }) };
    if inputs.keeps_restart_mark
        && restart_mark(&manifest).is_none()
        && let Some(mark) = restart_mark(live)
    {
        set_restart_mark(&mut manifest, mark);
    }
    let previous: Vec<_> = inputs.declared_before().iter().map(Object::value).collect();
    let mut kept = filled_placeholders(live, &manifest, &previous);
    if !kept.is_empty() {
        manifest = without(&manifest, &kept);
    }
    let replicas = vec![Segment::field("spec"), Segment::field("replicas")];
    let may_be_ours = || {
        let entries = entries_of(live).unwrap_or_default();
        !has_ours(&entries) || fields_of(&entries, |it| it.role().may_be_installer()).contains(&replicas)
    };
    if lookup(&manifest, &replicas).is_none()
        && lookup(live, &replicas).is_some()
        && may_be_ours()
        && (inputs.is_scaled || dry_run.resource.namespaced && has_autoscaler(dry_run).await?)
    {
        // Dropping it would scale to one pod until the autoscaler notices:
        // https://github.com/kubernetes/kubernetes/issues/25238
        kept.push(replicas);
    }
    let mut ignored = Vec::new();
    if !inputs.ignored.is_empty() {
        let mut live = live.clone();
        if inputs.strategy == Some(Strategy::Restored) {
            set_strategy(&mut live, "RollingUpdate");
        }
        ignored = ignore(&mut manifest, &live, &inputs.ignored);
        kept.extend_from_slice(&ignored);
    }
    if inputs.strategy == Some(Strategy::OnDelete) {
        set_strategy(&mut manifest, "OnDelete");
        // The server's defaults for `rollingUpdate` are needed again after the canary, so a repair must keep them.
        let owned = fields_of(&entries_of(live).unwrap_or_default(), |_| true);
        let rolling = ["spec", "updateStrategy", "rollingUpdate"].map(Segment::field);
        if lookup(&manifest, &rolling).is_none() && !owned.has_under(&rolling) {
            kept.push(rolling.to_vec());
        }
    }
    Ok(Desired { manifest, kept, ignored })
}

fn set_strategy(daemon_set: &mut Value, name: &str) {
    json_patch::merge(daemon_set, &json!({"spec": {"updateStrategy": {"type": name}}}));
}

/// All addons apply as one field manager, so each has to apply what the others declare too, or it would remove that.
async fn merged_with_shares(
    cx: &Context,
    dry_run: &DryRun<'_>,
    shares: &[Share],
    live: Option<&Value>,
) -> Result<Value, Failure> {
    let own = dry_run.manifest;
    let mut manifests: Vec<_> = shares.iter().map(|share| (share.precedence, share.object.value())).collect();
    if manifests.iter().all(|(_, manifest)| manifest == own) {
        return Ok(own.clone());
    }
    let mut entries = live.and_then(entries_of).unwrap_or_default();
    for (precedence, manifest) in &mut manifests {
        // Most versions of a kind have the same fields. The server tells whether these do.
        let version = std::mem::replace(&mut manifest["apiVersion"], own["apiVersion"].clone());
        entries.extend(dry_run.with(manifest).fresh_entries().await?.unwrap_or_default());
        if version != own["apiVersion"]
            && !matches!(dry_run.with(manifest).apply().await, Ok(_) | Err(Failure { class: Class::Invalid, .. }))
        {
            *precedence = Precedence::NotYet;
        }
    }
    entries.extend(dry_run.fresh_entries().await?.unwrap_or_default());
    let shape = Shape::of(&entries);
    let mut layers = vec![(Precedence::Earlier, true, own.clone())];
    for (share, (precedence, mut manifest)) in shares.iter().zip(manifests) {
        let live = live.unwrap_or(&Value::Null);
        if precedence == Precedence::NotYet {
            let present = leaves(&manifest, &[], &shape).into_iter().filter(|path| lookup(live, path).is_some());
            manifest = merged(&json!({}), &only(live, &present.collect(), &shape), &shape);
        }
        if precedence == Precedence::Unknown {
            let mut gone = leaves(&manifest, &[], &shape);
            gone.retain(|path| lookup(live, path).is_none());
            gone.extend(differing(live, &manifest, &shape));
            manifest = without(&manifest, &gone);
        }
        if let Some(path) = differing(own, &manifest, &shape).first() {
            let (id, path, other) = (&dry_run.id, spelt(path), &share.addon);
            let winner =
                if precedence == Precedence::Later { "wins, as it is later in the channel" } else { "gives way" };
            cx.warn(format!("{id} is declared by several addons, which differ in {path}; {other} {winner}"));
        }
        layers.push((precedence, false, manifest));
    }
    layers.sort_by_key(|(precedence, is_own, _)| (*precedence, *is_own));
    let manifests = layers.into_iter().map(|(.., manifest)| manifest);
    let join = |below: Value, above: Value| merged(&below, &without(&above, &placeholders_for(&below, &above)), &shape);
    Ok(manifests.reduce(join).unwrap_or_default())
}

/// Whether a HorizontalPodAutoscaler or a proportional autoscaler in the object's namespace targets it.
async fn has_autoscaler(dry_run: &DryRun<'_>) -> Result<bool, Failure> {
    let namespace = escaped(dry_run.id.namespace.as_deref().unwrap_or_default()).to_string();
    for (version, plural) in [("autoscaling/v1", "horizontalpodautoscalers"), ("apps/v1", "deployments")] {
        let listing = Call::get(&format!("/apis/{version}/namespaces/{namespace}/{plural}"));
        match dry_run.api.list_objects(listing, |it| is_target_of(&dry_run.id, it).then_some(())).await {
            Ok((found, _)) if found.is_empty() => {}
            // If autoscalers cannot be listed, assume one: too many pods do less harm than too few.
            Ok(_) | Err(Failure { class: Class::Forbidden, .. }) => return Ok(true),
            Err(failure) => return Err(failure),
        }
    }
    Ok(false)
}
