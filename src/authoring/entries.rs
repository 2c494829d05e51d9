//! What `build` writes: labelled copies of manifests, and a channel that keeps what people added to the last one.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::folder::OUTPUT;
use crate::channel::{ADDON_LABEL, PruneRule, field};
use crate::manifest::{Flaw, Object, Position, YamlNode, decode, documents, to_yaml};

const CHANNEL_HEADER: &str =
    "# Written by `channels build`. Fields added by hand survive a rebuild; comments do not.\n";
const COPY_HEADER: &str = "# Written by `channels build`. Edit the source, not this copy.\n";

/// Kinds that always get a prune rule, even if the manifest has none of them. The addon may have had some once, and
/// there may be no earlier channel file to show that.
const USUAL_KINDS: [(&str, &[&str]); 5] = [
    ("", &["ConfigMap", "Service", "ServiceAccount"]),
    ("admissionregistration.k8s.io", &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"]),
    ("apps", &["DaemonSet", "Deployment", "StatefulSet"]),
    ("policy", &["PodDisruptionBudget"]),
    ("rbac.authorization.k8s.io", &["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"]),
];

/// Kinds that never get a prune rule automatically, because deleting one deletes data. A person can still add the rule.
const NEVER_LISTED: [(&str, &str); 4] = [
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
];

pub(super) fn copy_path(addon: &str) -> String {
    format!("{OUTPUT}/{addon}.yaml")
}

pub(super) fn labelled_copy(addon: &str, objects: &[Object]) -> String {
    let documents = objects.iter().map(|object| {
        let mut value = object.value();
        value["metadata"]["labels"][ADDON_LABEL] = addon.into();
        to_yaml(&value)
    });
    format!("{COPY_HEADER}{}", documents.collect::<Vec<_>>().join("---\n"))
}

/// Refuses an object that is labelled as another addon's. Relabelling it would take it away from that addon in the
/// cluster.
pub(super) fn check_label(addon: &str, object: &Object) -> Result<(), Flaw> {
    match object.value()["metadata"]["labels"][ADDON_LABEL].as_str() {
        Some(other) if other != addon => {
            Err(Flaw::new(object.position(), format!("{}: its label {ADDON_LABEL} is {other}, not {addon}", object.id))
                .with_hint("Name the file or folder after that addon, or remove the label"))
        }
        _ => Ok(()),
    }
}

/// The channel file that is being rewritten, with `spec.addons` held separately from the rest.
pub(super) struct Draft {
    rest: Value,
    pub entries: Vec<Value>,
    pub had_comments: bool,
}

impl Draft {
    pub fn empty() -> Self {
        Self {
            rest: json!({"kind": "Addons", "metadata": {"name": "addons"}}),
            entries: Vec::new(),
            had_comments: false,
        }
    }

    /// From a channel file that has been parsed without a mistake.
    pub fn of(contents: &[u8]) -> Result<Self, Flaw> {
        let text = decode(contents)?;
        let is_channel = |first: &YamlNode<'_>| field(first, "kind").and_then(YamlNode::spelling) == Some("Addons");
        let Some(channel) = documents(&text).next().transpose()?.filter(is_channel) else {
            return Err(Flaw::new(
                Position::START,
                "this is not a channel, but `channels build` writes its channel to this file",
            )
            .with_hint("Rename the file"));
        };
        let entries = field(&channel, "spec").and_then(|spec| field(spec, "addons")?.items()).unwrap_or_default();
        let mut lines = text.strip_prefix(CHANNEL_HEADER).unwrap_or(&text).lines();
        Ok(Self {
            rest: channel.to_value(),
            entries: entries.iter().filter(|entry| !entry.is_null()).map(entry_value).collect(),
            had_comments: lines.any(|line| line.starts_with('#') || line.contains(" #")),
        })
    }

    pub fn into_yaml(mut self) -> String {
        self.rest["spec"]["addons"] = self.entries.into();
        format!("{CHANNEL_HEADER}{}", to_yaml(&self.rest))
    }
}

/// Converts an entry to JSON. Scalars other than `needsPKI` stay as they were written, so `id: 1.10` does not become
/// `1.1`. The names of the fields that `build` sets get their standard letter case.
fn entry_value(node: &YamlNode<'_>) -> Value {
    let fields = node.entries().unwrap_or_default().iter().map(|entry| {
        let own = ["manifest", "manifestHash", "prune"].into_iter().find(|name| name.eq_ignore_ascii_case(&entry.key));
        let spelling = if entry.key.eq_ignore_ascii_case("needsPKI") { None } else { entry.value.spelling() };
        (own.unwrap_or(&entry.key), spelling.map_or_else(|| entry.value.to_value(), Value::from))
    });
    fields.collect()
}

/// The entry's `prune` block. It keeps all `earlier` rules, so that a kind that has left the manifest is still pruned,
/// and adds a rule for each new kind.
pub(super) fn prune_block(addon: &str, earlier: &[PruneRule], objects: &[Object]) -> Value {
    let usual = USUAL_KINDS.iter().flat_map(|&(group, kinds)| kinds.iter().map(move |&kind| (group, kind)));
    let mut kinds: BTreeSet<_> = usual.chain(objects.iter().map(|object| object.id.group_kind())).collect();
    kinds.retain(|&(group, kind)| {
        !NEVER_LISTED.contains(&(group, kind)) && !earlier.iter().any(|rule| rule.group == group && rule.kind == kind)
    });
    let added = kinds.into_iter().map(|(group, kind)| PruneRule {
        group: group.into(),
        kind: kind.into(),
        label_selector: format!("{ADDON_LABEL}={addon}"),
        ..PruneRule::default()
    });
    let mut rules: Vec<_> = earlier.iter().cloned().chain(added).collect();
    rules.sort_by(|a, b| (&a.group, &a.kind).cmp(&(&b.group, &b.kind)));
    json!({ "kinds": rules })
}
