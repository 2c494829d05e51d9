//! For those who write channels: checking one without a cluster, listing its images, and building one from a folder.

mod api_versions;
mod build;
mod entries;
mod folder;
mod images;
mod inventory;
mod kustomize;
mod options;
mod overlaps;
mod problem;
mod scope;
mod secrets;
mod validate;

pub use build::{Built, BuiltAddon, build, check_build};
pub use images::images;
pub use options::{KubernetesVersion, ValidateOptions};
pub use problem::{Problem, Severity, Validation};
pub use validate::{validate, validate_with};
