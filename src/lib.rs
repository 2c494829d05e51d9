//! Installs and upgrades Kubernetes addons.

mod error;
mod identity;
mod text;

pub use error::{Error, ErrorKind};
pub use identity::ObjectRef;
