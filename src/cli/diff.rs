//! `diff`.

use clap::Args;

use super::error::CommandResult;
use super::flags::{Format, Global, Scope, channels};
use super::output::{paint, print, print_json, print_stderr, wants_colour};
use super::session::Session;
use super::{pager, summary};
use crate::report::{Action, Addition, AddonDiff, ObjectDiff, Risk, RiskKind};
use crate::service::notices_of_call;

pub(super) const FAILURE_CODE: u8 = 2;

/// Show what applying channels would change
///
/// Compares every addon with the cluster, even those recorded as up to date. It uses server-side dry runs, so nothing
/// is written. The output is a unified diff of the objects that would be changed, created or pruned (deleted because
/// the addon no longer has them). The values of Secrets are masked.
///
/// Lines that start with # say what would happen to each object, including any repair of field ownership
/// (managedFields). They also list fields that others have added. An apply keeps those, so they do not count as
/// differences.
///
/// The exit code is 0 if there are no differences, 1 if there are some, and 2 if the comparison failed or an apply
/// would fail. On a terminal the output is coloured, unless NO_COLOR is set, and is paged with $CHANNELS_PAGER, $PAGER
/// or less.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels diff s3://state/cluster/addons/bootstrap-channel.yaml --summary
  channels diff s3://state/cluster/addons/bootstrap-channel.yaml
  channels diff addons/channel.yaml --addon coredns.addons.k8s.io
  channels diff addons/channel.yaml --policy draft.yaml")]
pub(super) struct Diff {
    /// A channel or plain manifest: a path, or a file, http(s), s3, gs, azureblob, swift or oci URL
    #[arg(value_name = "CHANNEL", required = true)]
    locations: Vec<String>,
    #[command(flatten)]
    scope: Scope,
    /// Use the policy in this file instead of the one stored in the cluster
    #[arg(long, value_name = "FILE")]
    policy: Option<String>,
    /// Instead of the diff, list the risks, such as deletions, lost edits and restarts, and then one line for each
    /// changed object
    #[arg(long)]
    summary: bool,
    /// Do not use a pager
    #[arg(long)]
    no_pager: bool,
}

impl Diff {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let session = Session::open(global).await?;
        let channels = channels(&self.locations);
        let options = self.scope.options();
        let diff = match &self.policy {
            Some(file) => {
                let draft = super::policy::read(file).await?;
                session.call(async |engine| engine.diff_with_policy(&channels, &options, &draft).await).await?
            }
            None => session.call(async |engine| engine.diff(&channels, &options).await).await?,
        };
        if global.output == Format::Json {
            print_json(&diff)?;
        } else {
            let colour = wants_colour();
            let text: String = if self.summary {
                summary::lines(&diff).into_iter().map(|(style, line)| style.paint(&line, colour)).collect()
            } else {
                diff.addons
                    .iter()
                    .flat_map(|addon| lines(addon, &diff.risks))
                    .map(|line| paint(&line, colour))
                    .collect()
            };
            if self.no_pager { print(&text)? } else { pager::page(text).await? }
        }
        session.print_notices(notices_of_call(&diff.warnings, &[]));
        diff.failures().for_each(|error| print_stderr(&format!("error: {error}")));
        Ok(if diff.failures().next().is_some() { FAILURE_CODE } else { diff.has_changes().into() })
    }
}

/// The addon's part of the diff, which is empty if it has nothing to show.
fn lines(addon: &AddonDiff, risks: &[Risk]) -> Vec<String> {
    // The other risks can be read from the diff itself.
    let hidden = |risk: &Risk| match (risk.kind, &risk.object) {
        (RiskKind::LostEdit, Some(object)) => Some(format!("# {object} would lose an edit: {}", risk.message)),
        (RiskKind::Nodes, _) => Some(format!("# would be marked for replacement: {}", risk.message)),
        _ => None,
    };
    let mut lines: Vec<_> = risks.iter().filter(|risk| risk.addon == addon.name).filter_map(hidden).collect();
    lines.extend(addon.objects.iter().flat_map(changes));
    for object in addon.objects.iter().filter(|object| !object.additions.is_empty()) {
        lines.push(format!("# {} keeps what others added:", object.report.object));
        lines.extend(object.additions.iter().map(|addition| format!("#   {}", describe(addition))));
    }
    if !lines.is_empty() {
        lines.insert(0, format!("# addon {} ({})", addon.name, addon.outcome));
    }
    lines
}

fn changes(object: &ObjectDiff) -> Vec<String> {
    let report = &object.report;
    let action = match report.action {
        Action::Failed => "would fail".into(),
        Action::Unchanged if report.repairs.is_empty() => return Vec::new(),
        Action::Unchanged => "would be repaired".into(),
        action => format!("would be {action}"),
    };
    let note = report.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
    let repairs = report.repairs.iter().map(|repair| format!("#   repair: {repair}"));
    [format!("# {} {action}{note}", report.object)]
        .into_iter()
        .chain(repairs)
        .chain(object.diff.lines().map(Into::into))
        .collect()
}

pub(super) fn describe(addition: &Addition) -> String {
    let owners = if addition.owners.is_empty() { "an unknown writer".into() } else { addition.owners.join(", ") };
    format!("{}, from {owners}", addition.path)
}
