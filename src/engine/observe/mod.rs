//! Looking at an addon's objects: their health, their pods, and how they differ from a release. It only reads.

mod additions;
mod diagnosis;
pub(crate) mod health;
pub(crate) mod hosts;
pub(crate) mod pods;
pub(crate) mod preview;
pub(crate) mod recorded;
pub(crate) mod settle;
pub(crate) mod stuck_pods;
pub(crate) mod versions;
pub(crate) mod wait;
pub(crate) mod webhooks;
