//! `diff --summary`: what is risky first, and then a line for each changed object.

use std::collections::{BTreeMap, HashMap};

use super::output::Style;
use crate::report::{Action, AddonDiff, Diff, ObjectDiff, Outcome, Risk, RiskKind};
use crate::text::{counted, listed};

const FIELDS_NAMED: usize = 8;

pub(super) fn lines(diff: &Diff) -> Vec<(Style, String)> {
    let addons: Vec<_> = diff.addons.iter().filter(|addon| has_news(addon, &diff.risks)).collect();
    if addons.is_empty() && !diff.errors.is_empty() {
        return Vec::new();
    }
    let headline = if addons.is_empty() { (Style::Plain, "No changes".into()) } else { (Style::Heading, totals(diff)) };
    let mut lines = vec![headline];
    let remarks: HashMap<_, _> = diff.addons.iter().map(|addon| (&addon.name, remark(addon))).collect();
    for risks in diff.risks.chunk_by(|one, other| one.kind == other.kind) {
        lines.extend([(Style::Plain, String::new()), (Style::Heading, format!("{}:", heading(risks[0].kind)))]);
        let style = if risks[0].kind <= RiskKind::LostEdit { Style::Removed } else { Style::Plain };
        for risk in risks {
            let remark = remarks.get(&risk.addon).map_or("", String::as_str);
            lines.push((style, format!("  {}{remark}", describe(risk))));
        }
    }
    if !addons.is_empty() {
        lines.push((Style::Plain, String::new()));
    }
    for addon in addons.into_iter().filter(|addon| addon.outcome != Outcome::Removed) {
        lines.push((Style::Heading, format!("{} ({}):", addon.name, addon.outcome)));
        lines.extend(addon.objects.iter().filter(|object| is_news(object)).map(of_object));
    }
    lines
}

fn has_news(addon: &AddonDiff, risks: &[Risk]) -> bool {
    addon.error.is_some() || addon.objects.iter().any(is_news) || risks.iter().any(|risk| risk.addon == addon.name)
}

fn is_news(object: &ObjectDiff) -> bool {
    object.is_change()
        || matches!(object.report.action, Action::Failed | Action::Skipped)
        || object.report.note.is_some()
}

/// Such as `5 objects in 2 of 9 addons: 1 created, 4 configured`.
fn totals(diff: &Diff) -> String {
    let mut counts: BTreeMap<_, usize> = BTreeMap::new();
    for object in diff.addons.iter().flat_map(|addon| &addon.objects).filter(|object| is_news(object)) {
        *counts.entry(object.report.action).or_default() += 1;
    }
    let objects = counted(counts.values().sum(), "object");
    let counts: Vec<_> = counts.into_iter().map(|(action, count)| format!("{count} {action}")).collect();
    let differing = diff.addons.iter().filter(|addon| has_news(addon, &diff.risks)).count();
    let headline = format!("{objects} in {differing} of {}", counted(diff.addons.len(), "addon"));
    if counts.is_empty() { headline } else { format!("{headline}: {}", counts.join(", ")) }
}

fn heading(kind: RiskKind) -> &'static str {
    match kind {
        RiskKind::Deletion => "Deletions",
        RiskKind::Recreation => "Recreations",
        RiskKind::LostEdit => "Edits that will be lost",
        RiskKind::Nodes => "Nodes that will be marked for replacement",
        RiskKind::Restart => "Pods that will restart",
        RiskKind::UnreadConfig => "Pods that will need a restart",
        RiskKind::Image => "Images",
        RiskKind::Rights => "Rights gained",
        RiskKind::CrdVersion => "CRD versions",
        RiskKind::CrdField => "Fields that CRDs drop",
        RiskKind::Entry => "Entries in the channel",
        RiskKind::Orphan => "Addons that have left the channel",
    }
}

/// In brackets, why the next pass would not make this addon's changes. `diff` compares every addon, not only those that
/// are due. People review under a hold, so they are also told what would stand in the way after it.
fn remark(addon: &AddonDiff) -> String {
    let obstacles: Vec<_> = [addon.outcome].into_iter().chain(addon.after_hold).filter_map(obstacle).collect();
    if obstacles.is_empty() { String::new() } else { format!(" [{}]", obstacles.join("; ")) }
}

fn obstacle(outcome: Outcome) -> Option<&'static str> {
    match outcome {
        Outcome::Current | Outcome::Drifted => Some("only with --reapply or --drift=correct"),
        Outcome::Skipped => Some("rolled back: only with --reapply"),
        Outcome::Held => Some("held"),
        Outcome::Waiting => Some("waiting"),
        Outcome::Failed => Some("its addon would fail"),
        _ => None,
    }
}

fn describe(risk: &Risk) -> String {
    let subject = risk.object.as_ref().map_or_else(|| risk.addon.clone(), ToString::to_string);
    if risk.message.is_empty() { subject } else { format!("{subject}: {}", risk.message) }
}

fn of_object(object: &ObjectDiff) -> (Style, String) {
    let report = &object.report;
    let style = match report.action {
        Action::Created => Style::Added,
        Action::Pruned | Action::Recreated | Action::Failed => Style::Removed,
        _ => Style::Plain,
    };
    let fields = (!object.fields.is_empty()).then(|| with_shared_parents(&object.fields));
    let details: Vec<_> = fields.into_iter().chain(report.note.clone()).collect();
    let details = if details.is_empty() { String::new() } else { format!(": {}", details.join("; ")) };
    (style, format!("  {:<10} {}{details}", report.action, report.object))
}

/// Such as `metadata.labels, spec.template.spec.{containers,volumes}`.
fn with_shared_parents(fields: &[String]) -> String {
    fn split(field: &str) -> (&str, &str) {
        if field.ends_with(']') { (field, "") } else { field.rsplit_once('.').unwrap_or((field, "")) }
    }
    let (named, rest) = fields.split_at(fields.len().min(FIELDS_NAMED));
    let groups = named.chunk_by(|one, other| split(one).0 == split(other).0).map(|siblings| match siblings {
        [only] => only.clone(),
        _ => {
            let names: Vec<_> = siblings.iter().map(|field| split(field).1).collect();
            format!("{}.{{{}}}", split(&siblings[0]).0, names.join(","))
        }
    });
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    listed(groups, FIELDS_NAMED) + &more
}
