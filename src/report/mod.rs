//! What happened, as data. Tables, JSON, logs, events and metrics are all views of these types.

mod addon;
mod diff;
mod event;
mod history;
mod policy;
mod status;
mod unified;

pub use self::addon::{Action, AddonReport, ObjectReport, Outcome, Report};
pub use self::diff::{Addition, AddonDiff, Diff, ObjectDiff, Risk, RiskKind};
pub use self::event::Event;
pub use self::history::{History, HistoryEntry, HistoryOutcome};
pub use self::policy::{Approval, ApprovalOutcome, CanaryStage, CanaryStatus, PolicyChange, Waiting, WaitingFor};
pub use self::status::{AddonStatus, Health, Host, LastFailure, ObjectAdditions, State, Status, UnhealthyObject};
pub(crate) use self::unified::{unified, unified_as, unified_text};
