//! Looking at an addon's objects: their health, their pods, and how they differ from a release. It only reads.

mod additions;
pub(crate) mod canary;
pub(crate) mod health;
pub(crate) mod pods;
pub(crate) mod settle;
pub(crate) mod text_diff;
pub(crate) mod wait;
