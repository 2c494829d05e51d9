//! Installs and upgrades Kubernetes addons from channels, as kOps' `channels` does, and repairs field ownership so
//! that upgrades of old objects neither stick nor leave anything behind. Start at [`Engine`].
//!
#![doc = include_str!("../docs/library.md")]

mod authoring;
mod channel;
#[cfg(feature = "cli")]
mod cli;
mod cluster;
mod engine;
mod error;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod health;
mod identity;
mod json;
mod manifest;
mod net;
mod ownership;
mod policy;
mod program;
mod report;
#[cfg(feature = "cli")]
mod service;
mod settings;
mod source;
mod state;
mod text;

pub use authoring::{
    Built, BuiltAddon, KubernetesVersion, Problem, Severity, ValidateOptions, Validation, build, check_build, images,
    validate, validate_with,
};
pub use channel::Record;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::run_command_line;
pub use cluster::Kubeconfig;
pub use engine::{
    ApplyOptions, ApproveOptions, CompareOptions, Engine, HoldOptions, Installed, PolicyOptions, RemoveOptions,
    RestartOptions, RollbackOptions, StatusOptions, compare,
};
pub use error::{Error, ErrorKind};
pub use identity::ObjectRef;
pub use ownership::{Repair, RepairReason};
pub use policy::{Drift, Policy};
pub use report::{
    Action, Addition, AddonDiff, AddonReport, AddonStatus, Approval, ApprovalOutcome, CanaryStage, CanaryStatus, Diff,
    Event, Health, History, HistoryEntry, HistoryOutcome, Host, LastFailure, ObjectAdditions, ObjectDiff, ObjectReport,
    Outcome, PolicyChange, Report, Risk, RiskKind, State, Status, UnhealthyObject, Waiting, WaitingFor,
};
pub use source::{Channel, InlineAddon, Source, VerifyKey};
