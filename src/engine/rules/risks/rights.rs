//! The permissions that a role gains, and the subjects that a binding gains.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::engine::rules::kinds::RBAC;
use crate::identity::ObjectRef;
use crate::json::items;
use crate::report::{Risk, RiskKind};
use crate::text::listed;

/// A rule grants every combination of its verbs, groups and resources, so a small role can have millions of rights.
const MOST_COMPARISONS: usize = 5_000_000;
const MOST_RIGHTS: usize = 50_000;

/// `live` is null for a new object.
pub(super) fn gained(id: &ObjectRef, live: &Value, foreseen: &Value) -> Option<Risk> {
    let gains = match id.group_kind() {
        (RBAC, "Role" | "ClusterRole") => [of_rules(live, foreseen), of_aggregation(live, foreseen)].concat(),
        (RBAC, "RoleBinding" | "ClusterRoleBinding") => Vec::from_iter(of_binding(live, foreseen)),
        _ => Vec::new(),
    };
    (!gains.is_empty()).then(|| Risk::new(RiskKind::Rights, gains.join("; ")))
}

#[derive(PartialEq)]
struct Rule<'a> {
    verbs: BTreeSet<&'a str>,
    groups: BTreeSet<&'a str>,
    resources: BTreeSet<&'a str>,
    /// If it is empty, the rule is for objects of any name.
    names: BTreeSet<&'a str>,
    urls: BTreeSet<&'a str>,
}

/// What a verb is used on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RuleScope<'a> {
    Resource { group: &'a str, resource: &'a str, name: Option<&'a str> },
    Url(&'a str),
}

impl<'a> Rule<'a> {
    fn all_of(role: &'a Value) -> Vec<Self> {
        let read = |rule: &'a Value| {
            let set = |field| items(&rule[field]).filter_map(Value::as_str).collect();
            Self {
                verbs: set("verbs"),
                groups: set("apiGroups"),
                resources: set("resources"),
                names: set("resourceNames"),
                urls: set("nonResourceURLs"),
            }
        };
        items(&role["rules"]).map(read).collect()
    }

    fn size(&self) -> usize {
        let scopes = self.groups.len().saturating_mul(self.resources.len()).saturating_mul(self.names.len().max(1));
        scopes.saturating_add(self.urls.len()).saturating_mul(self.verbs.len().max(1))
    }

    fn scopes(&self) -> Vec<RuleScope<'a>> {
        let names: Vec<_> =
            if self.names.is_empty() { vec![None] } else { self.names.iter().copied().map(Some).collect() };
        let mut scopes: Vec<_> = self.urls.iter().copied().map(RuleScope::Url).collect();
        for group in &self.groups {
            for resource in &self.resources {
                scopes.extend(names.iter().map(|&name| RuleScope::Resource { group, resource, name }));
            }
        }
        scopes
    }

    /// As the API server's authorizer decides it.
    fn allows(&self, verb: &str, scope: RuleScope<'_>) -> bool {
        let has = |set: &BTreeSet<&str>, item: &str| set.contains("*") || set.contains(item);
        has(&self.verbs, verb)
            && match scope {
                RuleScope::Resource { group, resource, name } => {
                    let has_subresource = |(_, part)| self.resources.contains(format!("*/{part}").as_str());
                    has(&self.groups, group)
                        && (has(&self.resources, resource) || resource.split_once('/').is_some_and(has_subresource))
                        && (self.names.is_empty() || name.is_some_and(|name| self.names.contains(name)))
                }
                RuleScope::Url(url) => {
                    let covers = |own: &&str| own.strip_suffix('*').is_some_and(|start| url.starts_with(start));
                    self.urls.contains(url) || self.urls.iter().any(covers)
                }
            }
    }
}

/// The rights that the role gains, such as `get, list on nodes, secrets`. Those that amount to full control come first.
fn of_rules(live: &Value, foreseen: &Value) -> Vec<String> {
    if live["rules"] == foreseen["rules"] {
        return Vec::new();
    }
    let (before, after) = (Rule::all_of(live), Rule::all_of(foreseen));
    let rights = after.iter().map(Rule::size).fold(0, usize::saturating_add);
    let checks: usize = before.iter().map(|rule| 1 + rule.urls.len()).sum();
    if rights > MOST_RIGHTS || rights.saturating_mul(checks) > MOST_COMPARISONS {
        return vec!["its rules change, and are too many to compare: read the diff".into()];
    }
    let mut verbs_by_scope: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for rule in &after {
        for scope in rule.scopes() {
            for verb in rule.verbs.iter().filter(|verb| !before.iter().any(|old| old.allows(verb, scope))) {
                verbs_by_scope.entry(scope).or_default().insert(*verb);
            }
        }
    }
    let mut scopes_by_verbs: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (scope, verbs) in verbs_by_scope {
        scopes_by_verbs.entry((!is_powerful(&verbs, scope), verbs)).or_default().push(scope);
    }
    let clause = |((_, verbs), scopes): ((_, BTreeSet<_>), Vec<_>)| {
        format!("{} on {}", Vec::from_iter(verbs).join(", "), spelt(&scopes))
    };
    scopes_by_verbs.into_iter().map(clause).collect()
}

fn is_powerful(verbs: &BTreeSet<&str>, scope: RuleScope<'_>) -> bool {
    ["*", "bind", "escalate", "impersonate"].iter().any(|verb| verbs.contains(verb))
        || matches!(
            scope,
            RuleScope::Resource {
                resource: "*" | "secrets" | "pods/exec" | "nodes/proxy" | "serviceaccounts/token",
                ..
            }
        )
}

/// As kubectl names resources, with those of one group in braces: `pods, {deployments,replicasets}.apps`.
fn spelt(scopes: &[RuleScope<'_>]) -> String {
    let mut by_group: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for scope in scopes {
        let (group, text) = match *scope {
            RuleScope::Resource { group, resource, name: None } => (group, resource.into()),
            RuleScope::Resource { group, resource, name: Some(name) } => (group, format!("{resource}[{name}]")),
            RuleScope::Url(url) => ("", url.into()),
        };
        by_group.entry(group).or_default().push(text);
    }
    let of_group = |(group, resources): (&str, Vec<String>)| match (group, &resources[..]) {
        ("", _) => resources.join(", "),
        (_, [only]) => format!("{only}.{group}"),
        _ => format!("{{{}}}.{group}", resources.join(",")),
    };
    by_group.into_iter().map(of_group).collect::<Vec<_>>().join(", ")
}

/// A controller copies rules between ClusterRoles by their labels, which no dry run shows.
fn of_aggregation(live: &Value, foreseen: &Value) -> Vec<String> {
    let mut gains = Vec::new();
    if foreseen["aggregationRule"].is_object() && live["aggregationRule"] != foreseen["aggregationRule"] {
        gains.push("the rights of the roles that its new aggregationRule selects".into());
    }
    let has_gains = !of_rules(live, foreseen).is_empty();
    let labels = foreseen["metadata"]["labels"].as_object().into_iter().flatten();
    let passing_on =
        labels.filter(|(key, value)| *value == "true" && (has_gains || live["metadata"]["labels"][key] != "true"));
    let heirs: Vec<_> = passing_on.filter_map(|(key, _)| Some(key.split_once("aggregate-to-")?.1)).collect();
    if !heirs.is_empty() {
        gains.push(format!("its rights pass on to {}", listed(heirs, 10)));
    }
    gains
}

fn of_binding(live: &Value, foreseen: &Value) -> Option<String> {
    let named = |it: &Value| {
        let text = |field| it[field].as_str().unwrap_or_default();
        let place = if text("namespace").is_empty() { String::new() } else { format!("{}/", text("namespace")) };
        format!("{} {place}{}", text("kind"), text("name"))
    };
    let role = named(&foreseen["roleRef"]);
    let has_same_role = named(&live["roleRef"]) == role;
    let had = if has_same_role { items(&live["subjects"]).map(named).collect() } else { BTreeSet::new() };
    let new: BTreeSet<_> = items(&foreseen["subjects"]).map(named).filter(|subject| !had.contains(subject)).collect();
    (!new.is_empty()).then(|| format!("{role} for {}", listed(new, 20)))
}
