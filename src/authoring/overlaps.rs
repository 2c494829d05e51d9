//! Checks that need every addon at once.

use std::collections::HashMap;

use super::Problem;
use super::inventory::DeclaredObject;
use super::scope::check_namespaces;
use crate::channel::{ChannelEntry, PruneRule, Selector, dependency_errors};
use crate::manifest::Flaw;

/// A channel entry with what its manifest declares.
pub(super) struct Checked<'a> {
    pub channel: &'a str,
    pub entry: &'a ChannelEntry,
    pub objects: Vec<DeclaredObject>,
}

impl Checked<'_> {
    fn name(&self) -> &str {
        &self.entry.addon.name
    }

    fn manifest(&self) -> String {
        self.entry.addon.manifest.to_string()
    }
}

pub(super) fn check_together(addons: &[Checked<'_>]) -> Vec<Problem> {
    [dependencies(addons), namespaces(addons), repeated_names(addons), shared_objects(addons), prunes(addons)].concat()
}

fn dependencies(addons: &[Checked<'_>]) -> Vec<Problem> {
    let dependents = addons.iter().filter(|addon| !addon.entry.addon.depends_on.is_empty());
    let by_name: HashMap<_, _> = dependents.map(|addon| (addon.name(), addon)).collect();
    let errors = dependency_errors(addons.iter().map(|addon| &addon.entry.addon), |_| false);
    let located = errors.iter().filter_map(|error| {
        let addon = by_name.get(error.addon()?)?;
        Some(Problem::error(addon.channel, Flaw::from_error(addon.entry.at.depends_on, error)))
    });
    located.collect()
}

fn namespaces(addons: &[Checked<'_>]) -> Vec<Problem> {
    check_namespaces(&addons.iter().map(|addon| (addon.manifest(), &*addon.objects)).collect::<Vec<_>>())
}

fn repeated_names(addons: &[Checked<'_>]) -> Vec<Problem> {
    let mut earlier = HashMap::new();
    let problems = addons.iter().filter(|addon| addon.entry.range.is_none()).filter_map(|addon| {
        let first = earlier.insert(addon.name(), addon)?;
        let name = addon.name();
        let line = first.entry.at.entry.line;
        let flaw = Flaw::new(addon.entry.at.entry, format!("{name} is also on line {line} of {}", first.channel));
        Some(Problem::warning(
            addon.channel,
            flaw.with_hint("Only one is applied: rename it, or add a kubernetesVersion"),
        ))
    });
    problems.collect()
}

fn shared_objects(addons: &[Checked<'_>]) -> Vec<Problem> {
    let mut owners = HashMap::new();
    let problems = every_object(addons).filter_map(|(addon, object)| {
        let owner = *owners.entry(object.id.key()).or_insert(addon.name());
        let flaw = || Flaw::new(object.at, format!("{}: the addon {owner} declares it too", object.id));
        (owner != addon.name()).then(|| Problem::warning(&addon.manifest(), flaw().with_hint("Keep it in one of them")))
    });
    problems.collect()
}

fn prunes(addons: &[Checked<'_>]) -> Vec<Problem> {
    let mut by_kind = HashMap::<_, Vec<_>>::new();
    for (addon, object) in every_object(addons) {
        by_kind.entry(object.id.group_kind()).or_default().push((addon, object));
    }
    let mut problems = Vec::new();
    for addon in addons {
        let mut warn = |message: String, hint: &str| {
            problems.push(Problem::warning(addon.channel, Flaw::new(addon.entry.at.prune, message).with_hint(hint)));
        };
        for rule in addon.entry.addon.prune.iter().filter(|rule| rule.field_selector.is_empty()) {
            let Ok(selector) = Selector::parse(&rule.label_selector) else { continue };
            let of_kind = by_kind.get(&(rule.group.as_str(), rule.kind.as_str())).into_iter().flatten();
            let in_reach = of_kind.filter(|(_, object)| reaches(rule, object));
            let mut own = in_reach.clone();
            let mut foreign = in_reach;
            if selector.keys().next().is_none() {
                let message = format!("the prune entry for {} also matches objects without any labels", rule.kind);
                warn(message, "Require a label that only this addon's objects have");
            } else if let Some((other, object)) =
                foreign.find(|(other, object)| other.name() != addon.name() && selector.matches(&object.labels))
            {
                let message = format!("the prune entry matches {} of the addon {}", object.id, other.name());
                warn(message, "Narrow the labelSelector; kOps would delete that object");
            }
            if let Some((_, object)) =
                own.find(|(owner, object)| std::ptr::eq(*owner, addon) && !selector.matches(&object.labels))
            {
                let message = format!("{} does not match its prune entry, so it stays when it is dropped", object.id);
                warn(message, "Give it the labels that the labelSelector asks for");
            }
        }
    }
    problems
}

fn reaches(rule: &PruneRule, object: &DeclaredObject) -> bool {
    rule.namespaces.is_empty() || object.id.namespace.as_ref().is_none_or(|name| rule.namespaces.contains(name))
}

fn every_object<'c, 'a>(addons: &'c [Checked<'a>]) -> impl Iterator<Item = (&'c Checked<'a>, &'c DeclaredObject)> {
    addons.iter().flat_map(|addon| addon.objects.iter().map(move |object| (addon, object)))
}
