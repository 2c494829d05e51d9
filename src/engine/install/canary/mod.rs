//! Trying a release on a few Nodes first. `rules::canary` has the decisions.
//!
//! [`plan`] chooses the Nodes, and has each DaemonSet applied with the `OnDelete` strategy, so that no pod is replaced
//! by itself. [`pods`] then deletes the old pods on those Nodes, and [`watch`] judges their replacements. A canary that
//! passes is promoted: the release is applied again, with the manifest's own strategy. One that fails is rolled back.
//! Anything else that interrupts a canary has to [`end`] it first.

pub(crate) mod end;
pub(super) mod plan;
pub(super) mod pods;
pub(super) mod watch;
