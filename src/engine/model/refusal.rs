//! Why an object cannot be applied at present. `rules::refusal` decides whether the pass can cure that.

use crate::cluster::{Class, Failure};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;

#[derive(Clone, Debug)]
pub(crate) enum Refusal {
    /// A request about it failed.
    Server(Failure),
    NotServed,
    /// An apply would succeed, and the object would then vanish.
    BeingDeleted,
    /// The cause has been diagnosed, and this error explains it.
    Final(Error),
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Server(failure)
    }
}

impl Refusal {
    pub fn class(&self) -> Option<&Class> {
        if let Self::Server(failure) = self { Some(&failure.class) } else { None }
    }

    /// Whether the server gave no answer about the object at all.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Server(failure) if failure.is_transient())
    }

    pub fn to_error(&self, object: &ObjectRef) -> Error {
        let error = match self {
            Self::Server(failure) => failure.clone().into(),
            Self::NotServed => {
                let message = format!("the cluster does not serve {} at {}", object.kind, object.api_version);
                Error::new(ErrorKind::KindNotServed, message).retryable(true).with_hint(
                    "Install the addon that defines the kind, or use an apiVersion that `kubectl api-resources` lists",
                )
            }
            Self::BeingDeleted => Error::new(ErrorKind::Unavailable, "it is being deleted")
                .retryable(true)
                .with_hint("Try again once it is gone; if it lingers, see what its finalizers wait for"),
            Self::Final(error) => error.clone(),
        };
        error.on_object(object)
    }
}
