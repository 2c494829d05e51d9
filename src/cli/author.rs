//! The commands for those who write channels. They need no cluster.

use std::path::PathBuf;

use clap::Args;

use super::error::CommandResult;
use super::flags::{Format, Global, LogFormat, channels};
use super::logging;
use super::output::{print, print_json, print_line, print_stderr, table};
use crate::authoring::{self, Severity};

/// Check channels and their manifests, or a policy, without a cluster
///
/// Prints every problem with its file and line: syntax, misspelt fields, hashes that do not match, version ranges,
/// prune blocks and dependencies. Objects are not checked against their schemas; `diff` does that. Warnings leave the
/// exit code 0.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels validate addons/channel.yaml
  channels validate s3://state/cluster/addons/bootstrap-channel.yaml --output=json")]
pub(super) struct Validate {
    /// A channel, plain manifest or policy: a path, or a file, http(s), s3, gs or azureblob URL
    #[arg(value_name = "CHANNEL", required = true)]
    locations: Vec<String>,
}

impl Validate {
    pub async fn run(&self, global: &Global) -> CommandResult {
        logging::start(Some(LogFormat::Text), global.verbosity)?;
        let validation = authoring::validate(&channels(&self.locations)).await;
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
            print_line(
                &found.map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" })).join(", "),
            )?;
        }
        Ok((!validation.is_valid()).into())
    }
}

/// Write a channel for a folder of manifests
///
/// Each YAML or JSON file in DIR, and each subfolder, becomes an addon of that name. The result is DIR/channel.yaml,
/// with hashes and prune blocks, and labelled copies of the manifests in DIR/_built; publish both. kOps can read it
/// too. What you add to the channel by hand, such as dependsOn, is kept, and the same input gives the same bytes.
#[derive(Args)]
#[command(after_help = "\
Example:
  channels build addons
  channels apply channel addons/channel.yaml --yes")]
pub(super) struct Build {
    /// The folder of manifests
    dir: PathBuf,
}

impl Build {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let built = authoring::build(&self.dir).await?;
        built.warnings.iter().for_each(|warning| print_stderr(&format!("warning: {warning}")));
        if global.output == Format::Json {
            print_json(&built)?;
        } else {
            let rows = built.addons.into_iter().map(|it| [it.name, it.objects.to_string(), it.manifest_hash]);
            print(&table(["NAME", "OBJECTS", "HASH"], rows))?;
            let path = built.channel.display();
            print_line(&if built.changed { format!("Wrote {path}") } else { format!("{path} is up to date") })?;
        }
        Ok(0)
    }
}
