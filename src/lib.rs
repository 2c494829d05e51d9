//! Installs and upgrades Kubernetes addons.

mod authoring;
mod channel;
#[cfg(feature = "cli")]
mod cli;
mod cluster;
mod engine;
mod error;
mod identity;
mod manifest;
mod ownership;
mod report;
#[cfg(feature = "cli")]
mod service;
mod source;
mod text;

pub use authoring::{Built, BuiltAddon, Problem, Severity, Validation, build, validate};
pub use channel::Record;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::run_command_line;
pub use cluster::Kubeconfig;
pub use engine::{ApplyOptions, Drift, Engine, Installed, RemoveOptions, RollbackOptions};
pub use error::{Error, ErrorKind};
pub use identity::ObjectRef;
pub use ownership::{Repair, RepairReason};
pub use report::{Action, Addition, AddonDiff, AddonReport, Diff, Event, ObjectDiff, ObjectReport, Outcome, Report};
pub use source::{Channel, Source};
