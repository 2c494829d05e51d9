//! The `prune` block: which objects an addon deletes when its manifest no longer has them.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Selector;
use super::fields::{Fields, Notes};
use super::names::is_dns_label;
use crate::identity::ObjectRef;
use crate::manifest::{Flaw, YamlNode, documents};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PruneRule {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    pub kind: String,
    /// The namespaces to prune in. Empty means all of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub label_selector: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub field_selector: String,
}

impl PruneRule {
    /// Whether `object` is within the rule's namespaces. A rule that lists namespaces never covers a cluster-scoped
    /// object.
    pub fn covers(&self, object: &ObjectRef) -> bool {
        self.namespaces.is_empty() || object.namespace.as_ref().is_some_and(|name| self.namespaces.contains(name))
    }

    /// Checks rules that come from no file, as those of a channel are checked.
    pub fn checked(rules: &[Self]) -> Result<Vec<Self>, Flaw> {
        let (block, mut notes) = (json!({"kinds": rules}).to_string(), Notes::default());
        let rules = documents(&block).next().transpose()?.map(|block| read_rules(&block, &mut notes));
        notes.errors.into_iter().next().map_or(Ok(rules.unwrap_or_default()), Err)
    }
}

/// A field that we do not know may be one that limits the prune. It does not fail the addon, since kOps may add one.
const IF_NOT_UNDERSTOOD: &str = "so that deletes nothing";

/// Reads the rules of a `prune` block. A rule with a mistake is left out, so that it can never delete anything.
pub(super) fn read_rules(block: &YamlNode<'_>, notes: &mut Notes) -> Vec<PruneRule> {
    let mut fields = Fields::strict(block, "prune", &["kinds"], notes, IF_NOT_UNDERSTOOD);
    let kinds = fields.list("kinds");
    let rules = kinds.iter().filter_map(|node| read_rule(node, fields.notes)).collect();
    if fields.is_understood { rules } else { Vec::new() }
}

fn read_rule(node: &YamlNode<'_>, notes: &mut Notes) -> Option<PruneRule> {
    let errors_before = notes.errors.len();
    let known = ["group", "kind", "namespaces", "labelSelector", "fieldSelector"];
    let mut fields = Fields::strict(node, "a prune entry", &known, notes, IF_NOT_UNDERSTOOD);
    let rule = PruneRule {
        group: fields.text("group"),
        kind: fields.text("kind"),
        namespaces: fields.texts("namespaces"),
        label_selector: fields.text("labelSelector").trim().into(),
        field_selector: fields.text("fieldSelector").trim().into(),
    };
    if fields.notes.errors.len() == errors_before {
        check(&rule, &mut fields);
    }
    (fields.is_understood && fields.notes.errors.len() == errors_before).then_some(rule)
}

fn check(rule: &PruneRule, fields: &mut Fields<'_, '_>) {
    if rule.kind.is_empty() {
        fields.error("kind", "the prune entry has no kind");
    }
    if !rule.group.is_empty() && !rule.group.split('.').all(is_dns_label) {
        fields.error("group", format!("{:?} is not an API group such as apps, which has no version", rule.group));
    }
    if let Some(namespace) = rule.namespaces.iter().find(|namespace| !is_dns_label(namespace)) {
        fields.error("namespaces", format!("{namespace:?} is not the name of a namespace"));
    }
    if let Err(why) = Selector::parse(&rule.label_selector) {
        fields.error("labelSelector", format!("the labelSelector is invalid: {why}"));
    }
    if !rule.field_selector.is_empty() && !rule.field_selector.contains('=') {
        fields.error("fieldSelector", "the fieldSelector is invalid: it needs a term such as metadata.name=value");
    }
    if rule.label_selector.is_empty() && rule.field_selector.is_empty() {
        let message = format!("the prune entry has no labelSelector, and would delete every other {}", rule.kind);
        let flaw = Flaw::new(fields.position("kind"), message);
        fields.notes.errors.push(flaw.with_hint("Add a labelSelector that matches only this addon's objects"));
    }
}
