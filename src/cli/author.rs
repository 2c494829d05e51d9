//! The commands for those who write channels. They need no cluster.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::error::CommandResult;
use super::flags::{Format, Global, LogFormat};
use super::logging;
use super::output::{print, print_json, print_line, print_stderr, table};
use crate::authoring::{self, KubernetesVersion, Severity, ValidateOptions};
use crate::text::counted;

/// Check channels and their manifests, or a policy, without a cluster
///
/// Prints every problem with its file and line. It checks syntax, field names, hashes, version ranges, prune blocks and
/// dependencies. It does not check objects against their schemas; `diff` does that. The exit code is 1 if there is an
/// error. Warnings do not affect it, unless you give --strict.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels validate addons/channel.yaml
  channels validate addons/channel.yaml --kubernetes-version=1.34 --strict
  channels validate s3://state/cluster/addons/bootstrap-channel.yaml --output=json")]
pub(super) struct Validate {
    /// A channel, plain manifest or policy: a path, or a file, http(s), s3, gs, azureblob, swift or oci URL
    #[arg(value_name = "CHANNEL", required = true)]
    locations: Vec<String>,
    /// Check that this Kubernetes version, such as 1.34, serves the apiVersion of each object that would be installed
    /// on it
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<KubernetesVersion>,
    /// Count warnings as errors
    #[arg(long)]
    strict: bool,
}

impl Validate {
    pub async fn run(&self, global: &Global) -> CommandResult {
        logging::start(Some(LogFormat::Text), global.verbosity)?;
        let mut options = ValidateOptions::new().strict(self.strict);
        if let Some(version) = self.kubernetes_version.clone() {
            options = options.kubernetes_version(version);
        }
        let validation = authoring::validate_with(&global.verified_channels(&self.locations)?, &options).await;
        if global.output == Format::Json {
            print_json(&validation)?;
        } else {
            validation.problems.iter().try_for_each(|problem| print_line(&problem.to_string()))?;
            let errors = validation.problems.iter().filter(|problem| problem.severity == Severity::Error).count();
            let found = [
                (validation.addons, "addon"),
                (validation.objects, "object"),
                (errors, "error"),
                (validation.problems.len() - errors, "warning"),
            ];
            print_line(&found.map(|(count, noun)| counted(count, noun)).join(", "))?;
        }
        Ok((!validation.is_valid()).into())
    }
}

/// List the container images of channels, for mirrors and scanners
///
/// Prints each image once, sorted, one per line. It does not contact a cluster, so it leaves out any changes that the
/// cluster's policy patches in. If any file cannot be read, it prints no images and fails.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels images s3://state/cluster/addons/bootstrap-channel.yaml
  channels images addons/channel.yaml --kubernetes-version=1.34")]
pub(super) struct Images {
    /// A channel or plain manifest: a path, or a file, http(s), s3, gs, azureblob, swift or oci URL
    #[arg(value_name = "CHANNEL", required = true)]
    locations: Vec<String>,
    /// List only the addons that would be installed on this Kubernetes version, such as 1.34; by default all
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<KubernetesVersion>,
}

impl Images {
    pub async fn run(&self, global: &Global) -> CommandResult {
        logging::start(Some(LogFormat::Text), global.verbosity)?;
        let images =
            authoring::images(&global.verified_channels(&self.locations)?, self.kubernetes_version.as_ref()).await?;
        match global.output {
            Format::Json => print_json(&json!({"images": images}))?,
            Format::Text => images.iter().try_for_each(|image| print_line(image))?,
        }
        Ok(0)
    }
}

/// Write a channel for a folder of manifests
///
/// Each YAML or JSON file in DIR, and each subfolder, becomes an addon of that name. The command writes
/// DIR/channel.yaml and puts labelled copies of the manifests in DIR/_built; publish both. The channel has each
/// manifest's hash, and prune blocks, which let an upgrade delete the objects that you remove from a manifest. kOps can
/// read it too. A subfolder with a kustomization is rendered with kustomize, or else kubectl, with Helm charts enabled.
///
/// Fields that you add to the channel by hand, such as dependsOn, are kept. The same input always gives the same
/// output.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels build addons
  channels build addons --check
  channels apply channel addons/channel.yaml --yes")]
pub(super) struct Build {
    /// The folder of manifests
    dir: PathBuf,
    /// Write nothing, and exit with 1 if a build would change a file
    #[arg(long)]
    check: bool,
}

impl Build {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let built =
            if self.check { authoring::check_build(&self.dir).await } else { authoring::build(&self.dir).await }?;
        let is_stale = self.check && built.changed;
        built.warnings.iter().for_each(|warning| print_stderr(&format!("warning: {warning}")));
        if global.output == Format::Json {
            print_json(&built)?;
        } else if is_stale {
            for file in &built.files {
                print_line(&format!("{} is out of date", file.display()))?;
            }
            print_line(&format!("Run `channels build {}`", self.dir.display()))?;
        } else {
            let rows = built.addons.into_iter().map(|it| [it.name, it.objects.to_string(), it.manifest_hash]);
            print(&table(["NAME", "OBJECTS", "HASH"], rows))?;
            let path = built.channel.display();
            print_line(&if built.changed { format!("Wrote {path}") } else { format!("{path} is up to date") })?;
        }
        Ok(is_stale.into())
    }
}
