//! Trying a release on a few Nodes first. `rules::canary` has the decisions.
//!
//! [`plan`] chooses the Nodes, and has each DaemonSet applied as `OnDelete`. [`pods`] then replaces the pods on those
//! Nodes, and [`watch`] gives the verdict of each phase. After a promotion the release is applied once more, as it is
//! written. After a failure it is rolled back, and whatever else interrupts it has to [`end`] it first.

pub(crate) mod end;
pub(super) mod plan;
pub(super) mod pods;
pub(super) mod watch;
