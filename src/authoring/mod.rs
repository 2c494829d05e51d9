//! For those who write channels: checking one without a cluster, and building one from a folder.

mod build;
mod entries;
mod folder;
mod inventory;
mod overlaps;
mod problem;
mod scope;
mod validate;

pub use build::{Built, BuiltAddon, build};
pub use problem::{Problem, Severity, Validation};
pub use validate::validate;
