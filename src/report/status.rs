//! Where each addon stands, and how well it runs.

use serde::Serialize;

use super::{Addition, CanaryStatus, HistoryEntry, Waiting};
use crate::channel::Record;
use crate::error::Error;
use crate::identity::ObjectRef;
use crate::text::words;

/// The state of every addon that is installed or on offer.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
#[must_use = "a status may hold failures"]
pub struct Status {
    /// Each addon, by name.
    pub addons: Vec<AddonStatus>,
    /// The hosts that are set up to run this program, and those that have changed one of `addons` in the last 30 days.
    pub hosts: Vec<Host>,
    /// Failures that left the status incomplete, such as a channel that could not be read. An unhealthy addon is not
    /// one of them.
    #[serde(flatten, serialize_with = "crate::error::serialize_errors")]
    pub errors: Vec<Error>,
    /// What deserves a look but failed nothing.
    pub warnings: Vec<String>,
}

impl Status {
    /// Whether the status is complete, and no addon has failed or is unhealthy. This is `status --check`.
    pub fn is_success(&self) -> bool {
        self.errors.is_empty() && self.addons.iter().all(AddonStatus::is_success)
    }

    /// Whether there are addons, and each is current and has rolled out. This is what `status --up-to-date` adds.
    pub fn is_up_to_date(&self) -> bool {
        !self.addons.is_empty() && self.addons.iter().all(AddonStatus::is_up_to_date)
    }
}

/// A machine on which this program runs, or has run lately.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Host {
    /// Its host name, or the name of its Node.
    pub name: String,
    /// Whether it is a Node on which `channels setup` has put this program.
    pub set_up: bool,
    /// When it last began to change an addon, in RFC 3339.
    pub last_change: Option<String>,
}

/// The state of one addon.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AddonStatus {
    /// The addon's name.
    pub name: String,
    /// The Namespace that holds its record.
    pub namespace: String,
    /// How the installed release compares with the one that its channel offers.
    pub state: State,
    /// The release that is recorded.
    pub installed: Option<Record>,
    /// The release that its channel offers.
    pub offered: Option<Record>,
    /// The version by which people know the installed release: its entry's `version`, or else its main image's tag.
    pub installed_version: Option<String>,
    /// The same for the offered release.
    pub offered_version: Option<String>,
    /// The health of its least healthy object.
    pub health: Health,
    /// Why it is not healthy, or why that cannot be told, in one line.
    pub reason: Option<String>,
    /// Each object that is not healthy, the worst first.
    pub unhealthy: Vec<UnhealthyObject>,
    /// Caveats about objects that count as healthy, such as a Deployment that is paused.
    pub notes: Vec<String>,
    /// Why the release on offer, or the work that is unfinished, has failed. `None` once that has been cured.
    pub failure: Option<String>,
    /// The install, upgrade, rollback or removal that has begun and not ended.
    pub unfinished: Option<HistoryEntry>,
    /// What keeps it from being updated, if it is waiting or held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Waiting>,
    /// How far its canary has come, while it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<CanaryStatus>,
    /// The newest failure in its journal. It may have been fixed since.
    pub last_failure: Option<LastFailure>,
    /// Objects that no addon declares and that stay: those of earlier releases that no prune block covers, those that a
    /// prune spares, and any others that bear its label.
    pub leftovers: Vec<ObjectRef>,
    /// Its objects that have more than a fresh install would.
    pub additions: Vec<ObjectAdditions>,
}

impl AddonStatus {
    /// Whether it has not failed and is not unhealthy. One that is due, held or still progressing passes.
    pub fn is_success(&self) -> bool {
        self.failure.is_none() && self.health != Health::Unhealthy
    }

    pub(crate) fn is_up_to_date(&self) -> bool {
        self.state == State::Current && self.health != Health::Progressing
    }
}

/// An object that is not healthy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct UnhealthyObject {
    /// Which object.
    #[serde(flatten)]
    pub object: ObjectRef,
    /// Its health, which is never [`Health::Healthy`].
    pub health: Health,
    /// The symptom and its causes, in one line.
    pub reason: String,
}

words! {
    /// How an addon's installed release compares with the one that its channel offers.
    ///
    /// ```
    /// assert_eq!(addon_channels::State::Orphaned.to_string(), "orphaned");
    /// ```
    State {
        /// The channel's release is installed.
        Current = "current",
        /// The next pass has work to do.
        Due = "due",
        /// A person holds it.
        Held = "held",
        /// The channel offers a release that was rolled back.
        Skipped = "skipped",
        /// It is installed, and has left its channel.
        Orphaned = "orphaned",
        /// Its channel could not be read.
        Unknown = "unknown",
        /// The policy delays its upgrade. See `waiting`.
        Waiting = "waiting",
        /// Its objects are applied, and their health or its canary is being waited for.
        RollingOut = "rolling-out",
    }
}

words! {
    /// How well an addon runs.
    ///
    /// ```
    /// assert_eq!(addon_channels::Health::Progressing.to_string(), "progressing");
    /// ```
    Health {
        /// Every object is as its manifest wants it to run.
        Healthy = "healthy",
        /// It is not installed, or its objects could not be found or read.
        Unknown = "unknown",
        /// A rollout is under way, and nothing is seen to fail.
        Progressing = "progressing",
        /// An object is missing or has failed, or its pods do not start.
        Unhealthy = "unhealthy",
    }
}

/// A failure, as an addon's journal tells it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LastFailure {
    /// When the attempt that failed began, in RFC 3339.
    pub time: String,
    /// What failed and why, in one line.
    pub message: String,
}

/// What one object has beyond a fresh install.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ObjectAdditions {
    /// Which object.
    #[serde(flatten)]
    pub object: ObjectRef,
    /// Each part, with its owners.
    pub additions: Vec<Addition>,
}
