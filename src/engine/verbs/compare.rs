//! `diff --from`: what going from one channel to another would change, as far as their files show it.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use crate::authoring::KubernetesVersion;
use crate::channel::{Addon, PruneRule, Selector};
use crate::cluster::Metadata;
use crate::engine::execute::nodes;
use crate::engine::rules::deletion::opt_out;
use crate::engine::rules::{configuration, risks};
use crate::error::{Error, ErrorKind};
use crate::identity::{ObjectKey, ObjectRef};
use crate::manifest::{MAX_OBJECTS, Object};
use crate::report::{Action, AddonDiff, Diff, ObjectDiff, ObjectReport, Outcome, Risk, RiskKind, unified_as};
use crate::source::{Channel, Sources};
use crate::text::listed;

/// How to [`compare`] channels.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CompareOptions {
    only: Vec<String>,
    kubernetes_version: Option<KubernetesVersion>,
    ignores_hashes: bool,
}

impl CompareOptions {
    /// The defaults: every addon.
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits the comparison to this addon. Call it again to add another.
    pub fn addon(mut self, name: impl Into<String>) -> Self {
        self.only.push(name.into());
        self
    }

    /// Compares the entries for this Kubernetes. It is needed if an addon has entries for several.
    pub fn kubernetes_version(mut self, version: KubernetesVersion) -> Self {
        self.kubernetes_version = Some(version);
        self
    }

    /// As [`ApplyOptions::verify_hashes`](crate::ApplyOptions::verify_hashes).
    pub fn verify_hashes(mut self, verify: bool) -> Self {
        self.ignores_hashes = !verify;
        self
    }
}

/// Tells what would change in a cluster that has the addons of `old`, if it were given `new`.
///
/// It needs no cluster. So it knows nothing of edits, defaults and the policy, or of what the server would refuse.
///
/// ```
/// use addon_channels::{Channel, CompareOptions, compare};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let with = |name| Channel::manifest("team", format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}"));
/// assert!(compare(&[with("old")], &[with("new")], &CompareOptions::new()).await.has_changes());
/// # }
/// ```
pub async fn compare(old: &[Channel], new: &[Channel], options: &CompareOptions) -> Diff {
    let mut diff = Diff::default();
    let sources = Sources::default();
    let sides = async { Ok::<_, Error>((read(&sources, old, options).await?, read(&sources, new, options).await?)) };
    match Box::pin(sides).await {
        Ok((old, new)) => between(&old, &new, &options.only, &mut diff),
        Err(error) => diff.errors.push(error),
    }
    diff.risks.sort_by_key(|risk| risk.kind);
    diff
}

/// An addon, with the objects that are applied.
type Loaded = (Addon, Vec<Object>);

async fn read(sources: &Sources, channels: &[Channel], options: &CompareOptions) -> Result<Vec<Loaded>, Error> {
    let (mut side, mut names, mut count) = (Vec::new(), HashSet::new(), 0);
    for channel in channels {
        let file = sources.fetch(channel).await?;
        let addons = match &options.kubernetes_version {
            Some(version) => file.select(&version.0).addons,
            None => file.entries.into_iter().map(|entry| entry.addon).collect(),
        };
        for addon in addons {
            let in_addon = |error: Error| error.in_addon(&addon.name);
            if let Some(fault) = &addon.fault {
                return Err(in_addon(fault.clone()));
            }
            if !names.insert(addon.name.clone()) {
                let error = Error::new(ErrorKind::Config, "it has several entries");
                return Err(in_addon(
                    error.with_hint("If they differ in kubernetesVersion, give --kubernetes-version"),
                ));
            }
            let mut objects = sources.manifest(&addon, !options.ignores_hashes).await.map_err(in_addon)?;
            objects.retain(|object| !object.is_left_out());
            count += objects.len();
            if count > MAX_OBJECTS {
                let message = format!("the addons have more than the limit of {MAX_OBJECTS} objects");
                return Err(Error::new(ErrorKind::InvalidFile, message));
            }
            side.push((addon, objects));
        }
    }
    Ok(side)
}

fn between(old: &[Loaded], new: &[Loaded], only: &[String], diff: &mut Diff) {
    let by_name = |side: &'_ [Loaded]| -> HashMap<String, usize> {
        side.iter().enumerate().map(|(index, (addon, _))| (addon.name.clone(), index)).collect()
    };
    let (old_names, new_names) = (by_name(old), by_name(new));
    for name in only.iter().filter(|name| !old_names.contains_key(*name) && !new_names.contains_key(*name)) {
        diff.errors.push(Error::new(ErrorKind::NotFound, format!("neither side has an addon named {name}")));
    }
    let is_chosen = |(addon, _): &&Loaded| only.is_empty() || only.contains(&addon.name);
    // An object may move from one addon to another.
    let (anywhere, staying) = (by_key(old.iter().flat_map(|it| &it.1)), by_key(new.iter().flat_map(|it| &it.1)));

    for (addon, objects) in new.iter().filter(is_chosen) {
        let earlier = old_names.get(&addon.name).map(|index| &old[*index]);
        let earlier_objects = earlier.map(|(_, objects)| &**objects).unwrap_or_default();
        let own = by_key(earlier_objects);
        let before = |id: &ObjectRef| own.get(&id.key()).or(anywhere.get(&id.key())).map(|object| object.value());
        let mut changes: Vec<_> = objects.iter().map(|object| changed(before(&object.id), object)).collect();
        let dropped = earlier_objects.iter().filter(|object| !staying.contains_key(&object.id.key()));
        changes.extend(dropped.map(|object| left_out(object, &addon.prune)));

        let (object_diffs, risks): (Vec<_>, Vec<_>) = changes.into_iter().unzip();
        let mut risks = risks.concat();
        risks.extend(unread_configuration(objects, before));
        risks.extend(entry_changes(earlier.map(|(earlier, _)| earlier), addon));
        let differs = object_diffs.iter().any(|it| it.report.action != Action::Unchanged);
        let is_same_release = earlier.is_some_and(|(earlier, _)| earlier.record().same_manifest(&addon.record()));
        let outcome = match (is_same_release, differs) {
            (true, true) => Outcome::Drifted,
            (true, false) => Outcome::Current,
            (false, _) => Outcome::Due,
        };
        if earlier.is_some()
            && differs
            && let Some(scope) = addon.rolling_update
        {
            risks.push(Risk::new(RiskKind::Nodes, format!("every {}", nodes::noun(scope))));
        }
        diff.risks.extend(risks.into_iter().map(|risk| Risk { addon: addon.name.clone(), ..risk }));
        diff.addons.push(AddonDiff::new(&addon.name, outcome, object_diffs));
    }
    for (Addon { name, .. }, _) in old.iter().filter(is_chosen).filter(|(it, _)| !new_names.contains_key(&it.name)) {
        let outlook = format!("stays until `channels remove {name}`, unless a cluster's policy removes it");
        diff.risks.push(Risk { addon: name.clone(), ..Risk::new(RiskKind::Orphan, outlook) });
        diff.addons.push(AddonDiff::new(name, Outcome::Removed, Vec::new()));
    }
}

/// A prune entry also deletes what is in no manifest, so each that is new to an addon is spelt out.
fn entry_changes(old: Option<&Addon>, new: &Addon) -> Option<Risk> {
    let old = old?;
    let fields = [
        ("dependsOn", old.depends_on != new.depends_on),
        ("id", old.id != new.id),
        ("namespace", old.namespace != new.namespace),
        ("needsPKI", old.needs_pki != new.needs_pki),
        ("needsRollingUpdate", old.rolling_update != new.rolling_update),
        ("prune", old.prune != new.prune),
    ];
    let changed: Vec<_> = fields.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name).collect();
    let mut added = BTreeMap::<_, Vec<_>>::new();
    for rule in new.prune.iter().filter(|rule| !old.prune.contains(rule)) {
        added.entry([&*rule.label_selector, &*rule.field_selector].join(" ")).or_default().push(&rule.kind);
    }
    let added =
        added.iter().map(|(selector, kinds)| format!("; it prunes {} with {}", listed(kinds, 5), selector.trim()));
    let message = format!("changes in {}{}", changed.join(", "), added.collect::<String>());
    (!changed.is_empty()).then(|| Risk::new(RiskKind::Entry, message))
}

fn by_key<'a>(objects: impl IntoIterator<Item = &'a Object>) -> HashMap<ObjectKey, &'a Object> {
    objects.into_iter().map(|object| (object.id.key(), object)).collect()
}

type Compared = (ObjectDiff, Vec<Risk>);

fn change(report: ObjectReport, diff: String, fields: Vec<String>, risks: Vec<Risk>) -> Compared {
    let risks = risks.into_iter().map(|risk| Risk { object: Some(report.object.clone()), ..risk }).collect();
    (ObjectDiff { report, diff, fields, additions: Vec::new() }, risks)
}

fn text_diff(id: &ObjectRef, before: Option<&Value>, after: Option<&Value>) -> String {
    unified_as(id, before, after, ["old", "new"])
}

fn changed(before: Option<Value>, object: &Object) -> Compared {
    let (id, before, after) = (&object.id, before.as_ref(), object.value());
    let diff = text_diff(id, before, Some(&after));
    if diff.is_empty() {
        return change(ObjectReport::new(id, Action::Unchanged), diff, Vec::new(), Vec::new());
    }
    let action = if before.is_some() { Action::Configured } else { Action::Created };
    let fields = before.map(|before| risks::changed_fields(before, &after)).unwrap_or_default();
    change(ObjectReport::new(id, action), diff, fields, risks::of_change(id, before, &after, false))
}

/// An object that no addon declares any more. A cluster may know further reasons to spare it.
fn left_out(object: &Object, rules: &[PruneRule]) -> Compared {
    let (id, value) = (&object.id, object.value());
    let metadata = Metadata::of(&value).unwrap_or_default();
    let selects = |rule: &PruneRule| {
        (&*rule.group, &*rule.kind) == id.group_kind()
            && rule.covers(id)
            && Selector::parse(&rule.label_selector).is_ok_and(|selector| selector.matches(&metadata.labels))
    };
    let why_it_stays = match opt_out(&metadata) {
        Some((key, value)) => format!("not deleted: it is annotated {key}: {value}"),
        None if !rules.iter().any(selects) => "not deleted: no prune entry selects it".into(),
        None => {
            let report = ObjectReport::new(id, Action::Pruned);
            return change(report, text_diff(id, Some(&value), None), Vec::new(), vec![risks::of_deletion(id, &value)]);
        }
    };
    change(ObjectReport::skipped(id, &why_it_stays), String::new(), Vec::new(), Vec::new())
}

fn unread_configuration(objects: &[Object], before: impl Fn(&ObjectRef) -> Option<Value>) -> Vec<Risk> {
    let has_new_contents = |object: &&Object| {
        before(&object.id).is_some_and(|old| configuration::contents(&old) != configuration::contents(&object.value()))
    };
    let changed = objects.iter().filter(|it| configuration::is_configuration(&it.id)).filter(has_new_contents);
    let changed: HashSet<_> = changed.map(|object| &object.id).collect();
    let mut risks = Vec::new();
    for workload in objects {
        let mut read = configuration::read_by(workload);
        read.retain(|id| changed.contains(id));
        let keeps_pods = |old: Value| old["spec"]["template"] == workload.value()["spec"]["template"];
        if !read.is_empty() && before(&workload.id).is_some_and(keeps_pods) {
            risks.push(configuration::risk(workload.id.clone(), &read));
        }
    }
    risks
}
