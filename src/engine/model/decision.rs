//! What a pass is to do about one addon.

use super::offer::Offer;
use crate::error::Error;
use crate::report::{AddonReport, Outcome};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Decision {
    Current,
    /// Its objects have changed since it was installed, and that is only to be reported.
    Drifted,
    Due(Cause),
    Held,
    /// The offered release was rolled back; with its failure, unless a person asked for that.
    Skipped(Option<Error>),
    /// It would be due, but its entry has a mistake, or it has failed too often to be tried again yet.
    Invalid(Error),
}

/// Why an addon is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The offered release is not the recorded one.
    NewRelease,
    /// An upgrade or rollback began and never ended, so the objects may be of either release.
    Unfinished,
    /// Its record is in another Namespace than its entry names.
    Moved,
    Reapply,
    Drift,
    /// Only its CA or Issuer has to be made. The release is not applied for that.
    MissingPki,
}

impl Decision {
    /// Whether the offered release is to be applied.
    pub fn applies(&self) -> bool {
        matches!(self, Self::Due(cause) if *cause != Cause::MissingPki)
    }

    /// Whether the record says that the offered release is installed, and nothing else speaks against a look for drift.
    pub fn is_up_to_date(&self) -> bool {
        matches!(self, Self::Current | Self::Due(Cause::MissingPki))
    }

    pub fn is_drifted(&self) -> bool {
        *self == Self::Drifted
    }

    pub fn error(&self) -> Option<&Error> {
        match self {
            Self::Skipped(Some(error)) | Self::Invalid(error) => Some(error),
            _ => None,
        }
    }

    /// Where the addon stands before any work.
    pub fn report(&self, offer: &Offer) -> AddonReport {
        let outcome = match self {
            Self::Current => Outcome::Current,
            Self::Drifted => Outcome::Drifted,
            Self::Due(_) => Outcome::Due,
            Self::Held => Outcome::Held,
            Self::Skipped(_) => Outcome::Skipped,
            Self::Invalid(_) => Outcome::Failed,
        };
        AddonReport {
            error: self.error().map(|error| error.clone().in_addon(&offer.addon.name)),
            installed: offer.state.record.clone(),
            offered: Some(offer.addon.record()),
            pki_due: !offer.missing_pki.is_empty(),
            ..AddonReport::new(&offer.addon.name, &offer.state.id.namespace, outcome)
        }
    }
}
