//! What a pass is to do about one addon.

use super::offer::{Delay, Offer};
use crate::error::Error;
use crate::report::{AddonReport, ObjectReport, Outcome, Waiting, WaitingFor};
use crate::state::Hold;
use crate::text::{printable, timestamp};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Decision {
    Current,
    /// Its objects were edited or deleted since it was installed, and the caller asked only for a report of that.
    Drifted,
    Due(Cause),
    Held,
    /// It would be due, but the policy delays it.
    Waiting(Delay),
    /// The offered release was rolled back. Holds the failure that caused the rollback, or `None` if a person asked for
    /// it.
    Skipped(Option<Error>),
    /// It would be due, but its channel entry is invalid or the policy cannot be read.
    Invalid(Error),
    /// It would be due, but it has failed like this too often to be tried again yet.
    BackingOff(Error),
}

/// Why an addon is due, which means that the pass has work to do on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The offered release is not the recorded one.
    NewRelease,
    /// An upgrade or rollback began and never ended, so the objects may be of either release.
    Unfinished,
    /// Its record has to follow it to another Namespace, or to a channel that takes it over.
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

    /// Whether the offered release is recorded as installed, and the addon may be checked for drift.
    pub fn is_up_to_date(&self) -> bool {
        matches!(self, Self::Current | Self::Due(Cause::MissingPki))
    }

    pub fn error(&self) -> Option<&Error> {
        match self {
            Self::Skipped(Some(error)) | Self::Invalid(error) | Self::BackingOff(error) => Some(error),
            _ => None,
        }
    }

    /// What delays the addon's work, if anything. A hold does not count as a delay.
    pub fn delay(&self, offer: &Offer) -> Option<Delay> {
        match self {
            Self::Waiting(delay) => Some(delay.clone()),
            _ if self.applies() && offer.state.journal.open.is_none() => offer.behind.clone().map(Delay::Dependency),
            _ => None,
        }
    }

    /// As [`Self::report`]. The objects that have drifted are shown unless the offered release will replace them.
    pub fn report_with_drift(&self, offer: &Offer, drifted: Option<&Vec<ObjectReport>>) -> AddonReport {
        match (self, drifted) {
            (Self::Drifted | Self::Waiting(_) | Self::Skipped(_), Some(objects)) => {
                AddonReport { drifted: true, objects: objects.clone(), ..self.report(offer) }
            }
            _ => self.report(offer),
        }
    }

    /// The addon's report before any work has been done.
    pub fn report(&self, offer: &Offer) -> AddonReport {
        let delay = self.delay(offer);
        let outcome = match self {
            Self::Current => Outcome::Current,
            Self::Drifted => Outcome::Drifted,
            Self::Due(_) if delay.is_none() => Outcome::Due,
            Self::Held => Outcome::Held,
            Self::Due(_) | Self::Waiting(_) => Outcome::Waiting,
            Self::Skipped(_) => Outcome::Skipped,
            Self::Invalid(_) | Self::BackingOff(_) => Outcome::Failed,
        };
        AddonReport {
            error: self.error().map(|error| error.clone().in_addon(&offer.addon.name)),
            installed: offer.state.record.clone(),
            offered: Some(offer.record()),
            waiting: delay.as_ref().map(Waiting::from).or(offer.state.held().map(Waiting::from)),
            pki_due: !offer.missing_pki.is_empty(),
            ..AddonReport::new(&offer.addon.name, &offer.state.id.namespace, outcome)
        }
    }
}

impl From<&Delay> for Waiting {
    fn from(delay: &Delay) -> Self {
        let (waits_for, until, reason) = match delay {
            Delay::Window(opening) => (WaitingFor::Window, Some(timestamp(*opening)), None),
            Delay::Approval => (WaitingFor::Approval, None, None),
            Delay::Dependency(name) => (WaitingFor::Dependency, None, Some(printable(name).into_owned())),
        };
        Self { waits_for, until, reason }
    }
}

impl From<&Hold> for Waiting {
    fn from(hold: &Hold) -> Self {
        let reason = hold.reason.as_ref().map(|reason| printable(reason).into_owned());
        Self { waits_for: WaitingFor::Hold, until: hold.until.map(timestamp), reason }
    }
}
