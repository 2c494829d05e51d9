//! Installs and upgrades Kubernetes addons.

mod authoring;
mod channel;
mod cluster;
mod engine;
mod error;
mod identity;
mod manifest;
mod ownership;
mod report;
mod source;
mod text;

pub use authoring::{Built, BuiltAddon, Problem, Severity, Validation, build, validate};
pub use channel::Record;
pub use cluster::Kubeconfig;
pub use engine::{ApplyOptions, Drift, Engine, Installed, RemoveOptions, RollbackOptions};
pub use error::{Error, ErrorKind};
pub use identity::ObjectRef;
pub use ownership::{Repair, RepairReason};
pub use report::{Action, Addition, AddonDiff, AddonReport, Diff, Event, ObjectDiff, ObjectReport, Outcome, Report};
pub use source::{Channel, Source};
