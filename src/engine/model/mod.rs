//! The engine's types. Data flows one way through them, and nothing reads a report in order to decide:
//!
//! ```text
//! Offer (entry + policy + AddonState) -> Decision -> Release -> ChangeSet -> Progress -> Report
//!                                                                   `-> diff, drift, status
//! ```
//!
//! [`AddonId`], [`AddonState`] and [`Release`] are defined in `state`, since the cluster stores them.

mod change_set;
mod context;
mod decision;
mod offer;
mod options;
mod plan;
mod progress;

pub(crate) use self::change_set::{
    Candidate, Change, ChangeSet, DataConsent, Intent, ObjectChange, PodChange, Preview, Provenance, PruneScope,
};
pub(crate) use self::context::{Backend, Context, Declared, Observer};
pub(crate) use self::decision::{Cause, Decision};
pub(crate) use self::offer::{Delay, Offer, Survey, Unread};
pub(crate) use self::options::DEFAULT_CONCURRENCY;
#[cfg(feature = "cli")]
pub(crate) use self::options::MAX_CONCURRENCY;
pub use self::options::{
    ApplyOptions, ApproveOptions, HoldOptions, PolicyOptions, RemoveOptions, RestartOptions, RollbackOptions,
    StatusOptions,
};
pub(crate) use self::plan::{
    Departure, Plan, PlanInputs, Precedence, RecreateConsent, Refusal, RepairPatch, Share, Strategy, migration_note,
};
pub(crate) use self::progress::{DeleteResult, Deletion, Milestone, ObjectStep, Progress};
pub(crate) use crate::state::{AddonId, AddonState, Release};
