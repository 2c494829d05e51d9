//! Why an object is not applied yet, and whether that can change within the pass.

use crate::cluster::{Class, Failure};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;

#[derive(Clone, Debug)]
pub(crate) enum Refusal {
    Refused(Failure),
    NotServed,
    /// An apply would succeed, and the object would then vanish.
    BeingDeleted,
    /// Looked into, and explained.
    Final(Error),
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Refused(failure)
    }
}

impl Refusal {
    pub fn class(&self) -> Option<&Class> {
        if let Self::Refused(failure) = self { Some(&failure.class) } else { None }
    }

    /// Whether other objects of the pass may cure it: a namespace, a Role, a quota, a CRD, a webhook's pods, or the
    /// end of a Service that holds its address.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Refused(failure) => {
                matches!(
                    failure.class,
                    Class::Forbidden | Class::NotFound | Class::AddressTaken | Class::WebhookDown(_)
                )
            }
            Self::NotServed | Self::BeingDeleted => true,
            Self::Final(_) => false,
        }
    }

    pub fn into_error(self, object: &ObjectRef) -> Error {
        let error = match self {
            Self::Refused(failure) => failure.into(),
            Self::NotServed => {
                let message = format!("the cluster does not serve {} at {}", object.kind, object.api_version);
                Error::new(ErrorKind::KindNotServed, message).retryable(true).with_hint(
                    "Install the addon that defines the kind, or use an apiVersion that `kubectl api-resources` lists",
                )
            }
            Self::BeingDeleted => Error::new(ErrorKind::Unavailable, "it is being deleted")
                .retryable(true)
                .with_hint("Try again once it is gone; if it lingers, see what its finalizers wait for"),
            Self::Final(error) => error,
        };
        error.on_object(object)
    }
}
