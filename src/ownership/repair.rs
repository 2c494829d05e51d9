//! A repair, as it is reported.

use std::fmt;

use serde::Serialize;

use crate::text::{printable, words};

/// One change to an object's `managedFields`. It displays as a sentence.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Repair {
    /// The field, such as `spec.template.spec.containers[name=main].args`; `metadata.managedFields` for a whole entry.
    pub path: String,
    /// The field manager that held it, if any did.
    pub former_owner: Option<String>,
    /// The rule behind the change.
    pub reason: RepairReason,
}

words! {
    /// The rule behind a [`Repair`].
    ///
    /// ```
    /// assert_eq!(addon_channels::RepairReason::DeadVersion.to_string(), "dead-version");
    /// ```
    RepairReason {
        /// An earlier installer's entry was merged into ours.
        Predecessor = "predecessor",
        /// An entry named an API version that is no longer served, or that the object does not fit.
        DeadVersion = "dead-version",
        /// The last-applied annotation shows that an earlier release set this value.
        LastApplied = "last-applied",
        /// An earlier release declared this, and the new one does not.
        Dropped = "dropped",
        /// The manifest does not declare this, and the object is invalid with it.
        Leftover = "leftover",
        /// The server filled this in for an earlier release, and would not for the new one.
        StaleDefault = "stale-default",
        /// An addon's record was moved out of the way of an apply to its Namespace.
        Record = "record",
        /// The release drops a struct in which others have fields, so we let go of it and it stays for them.
        Shared = "shared",
        /// The release leaves this to somebody else, such as an autoscaler, so we let go of it and its value stays.
        HandedOver = "handed-over",
    }
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = printable(&self.path);
        let owner = printable(self.former_owner.as_deref().unwrap_or("nobody"));
        match self.reason {
            RepairReason::Predecessor => write!(f, "merged the entry of {owner}, an earlier installer"),
            RepairReason::DeadVersion => {
                write!(f, "relabelled the entry of {owner}: its API version is gone, or the object does not fit it")
            }
            RepairReason::LastApplied => write!(f, "took {path} from {owner}: an earlier release set it"),
            RepairReason::Dropped => write!(f, "took {path} from {owner}: the release drops it"),
            RepairReason::Leftover => write!(f, "took {path} from {owner}: the object is invalid with it"),
            RepairReason::StaleDefault => write!(f, "took {path} from {owner}: it is a default of the old release"),
            RepairReason::Record => write!(f, "moved {path} away from {owner}, so that the apply keeps it"),
            RepairReason::HandedOver => write!(f, "let go of {path}: the release leaves it to others"),
            RepairReason::Shared => write!(f, "let go of {path}: the release drops it, but others have fields in it"),
        }
    }
}
