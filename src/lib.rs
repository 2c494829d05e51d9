//! Installs and upgrades Kubernetes addons.

mod authoring;
mod channel;
mod error;
mod identity;
mod manifest;
mod source;
mod text;

pub use authoring::{Built, BuiltAddon, Problem, Severity, Validation, build, validate};
pub use channel::Record;
pub use error::{Error, ErrorKind};
pub use identity::ObjectRef;
pub use source::{Channel, Source};
