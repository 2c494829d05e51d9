//! `diff`.

use clap::Args;

use super::error::CommandResult;
use super::flags::{Format, Global, LogFormat, Scope, channels};
use super::output::{paint, print, print_json, print_stderr, wants_colour};
use super::session::Session;
use super::{logging, pager, summary};
use crate::authoring::KubernetesVersion;
use crate::engine::{ApplyOptions, CompareOptions, compare};
use crate::error::Error;
use crate::report::{self, Action, Addition, AddonDiff, ObjectDiff, Risk, RiskKind};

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
/// With --from, it compares the channels with earlier ones, as for a pull request, and needs no cluster.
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
  channels diff addons/channel.yaml --policy draft.yaml
  channels diff addons/channel.yaml --from main/addons/channel.yaml --summary")]
pub(super) struct DiffCommand {
    /// A channel or plain manifest: a path, or a file, http(s), s3, gs, azureblob, swift or oci URL
    #[arg(value_name = "CHANNEL", required = true)]
    locations: Vec<String>,
    #[command(flatten)]
    scope: Scope,
    /// Compare with this channel, and not with the cluster; repeat the flag for several
    #[arg(long, value_name = "CHANNEL", conflicts_with = "policy")]
    from: Vec<String>,
    /// With --from, compare the entries for this Kubernetes version, such as 1.34
    #[arg(long, value_name = "VERSION", requires = "from")]
    kubernetes_version: Option<KubernetesVersion>,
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

impl DiffCommand {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let diff =
            if self.from.is_empty() { self.with_cluster(global).await? } else { self.with_files(global).await? };
        if global.output == Format::Json {
            print_json(&diff)?;
        } else {
            let colour = wants_colour();
            let text: String = if self.summary {
                summary::lines(&diff).into_iter().map(|(style, line)| style.paint(&line, colour)).collect()
            } else {
                let orphans = diff.risks.iter().filter(|risk| risk.kind == RiskKind::Orphan);
                let orphans =
                    orphans.map(|it| format!("# addon {} has left the channel, and {}", it.addon, it.message));
                let changes = diff.addons.iter().flat_map(|addon| lines(addon, &diff.risks));
                changes.chain(orphans).map(|line| paint(&line, colour)).collect()
            };
            if self.no_pager { print(&text)? } else { pager::page(text).await? }
        }
        diff.warnings.iter().for_each(|warning| print_stderr(&format!("warning: {warning}")));
        diff.failures().for_each(|error| print_stderr(&format!("error: {error}")));
        Ok(if diff.failures().next().is_some() { FAILURE_CODE } else { diff.has_changes().into() })
    }

    async fn with_cluster(&self, global: &Global) -> Result<report::Diff, Error> {
        let (channels, options) = (channels(&self.locations), self.scope.options());
        let session = Session::open(global).await?;
        let Some(file) = &self.policy else {
            return session.call(async |engine| engine.diff(&channels, &options).await).await;
        };
        let draft = super::policy::read(file).await?;
        session.call(async |engine| engine.diff_with_policy(&channels, &options, &draft).await).await
    }

    async fn with_files(&self, global: &Global) -> Result<report::Diff, Error> {
        logging::start(Some(LogFormat::Text), global.verbosity)?;
        let ApplyOptions { only, verify_hashes, .. } = self.scope.options();
        let mut options = only.iter().fold(CompareOptions::new().verify_hashes(verify_hashes), CompareOptions::addon);
        if let Some(version) = self.kubernetes_version.clone() {
            options = options.kubernetes_version(version);
        }
        let (old, new) = (global.verified_channels(&self.from)?, global.verified_channels(&self.locations)?);
        Ok(compare(&old, &new, &options).await)
    }
}

/// The addon's part of the diff, which is empty if it has nothing to show.
fn lines(addon: &AddonDiff, risks: &[Risk]) -> Vec<String> {
    // The other risks can be read from the diff itself.
    let hidden = |risk: &Risk| match (risk.kind, &risk.object) {
        (RiskKind::LostEdit, Some(object)) => Some(format!("# {object} would lose an edit: {}", risk.message)),
        (RiskKind::CrdField, Some(object)) => Some(format!("# {object}: {}", risk.message)),
        (RiskKind::Entry, _) => Some(format!("# its entry {}", risk.message)),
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
