//! The steps that the driver can take for an addon.

use std::fmt;

use super::rollout::{Reason, Rollout};
use crate::channel::Record;
use crate::state::{FollowUp, Phase};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    /// This call has nothing more to do.
    Done,
    /// The dependency of this name has work left, which comes first.
    After(String),
    /// The offered release is left out, because of a dependency. `why` completes "it depends on NAME, which".
    Skip {
        dependency: String,
        why: String,
    },
    /// Wait for the open entry's canary or health, without the lock.
    Watch,
    /// Wait for the health of an installed addon that this one depends on.
    WatchDependency(String),
    /// Take note of how the rollout that this call waited for has ended.
    End(Ending),
    /// Look once at the recorded release's health, and at the pods that hold up its deletions.
    Look,

    /// Clear up after a holder of the lock that was cut off, and plan to check the objects again later.
    Recover,
    /// Store what a watch has found.
    Save(Box<Rollout>),
    /// Close the open entry in this phase, since the record shows that it is over.
    Close(Phase),
    /// End a canary in this way, and then ask again.
    MakeWay(Target),
    Execute(Target),
    /// Store what is left of the follow-up.
    SaveFollowUp(Option<FollowUp>),
    /// Delete what running pods no longer use.
    Prune,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// Another process has recorded it.
    Landed,
    Failed,
    /// Another process has rolled it back, replaced it or removed the addon.
    Replaced,
}

/// What the addon's objects are to be brought to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Target {
    /// The release that the channel offers.
    Offer,
    /// What the open entry says.
    Resume,
    /// The recorded release, back from one that is unfinished.
    Undo(Reason),
    /// The recorded release once more, in case a write has landed late.
    Recheck,
    /// The same, to correct drift.
    CorrectDrift,
    /// A stored revision: that of this release, or else the previous one.
    Revision(Option<Record>),
    Remove,
}

impl Step {
    /// Whether it writes only to the journal.
    pub fn is_bookkeeping(&self) -> bool {
        matches!(self, Self::Recover | Self::Save(_) | Self::Close(_))
    }

    /// Whether it is for a release that has landed. Such a step holds up no other addon, and fails none.
    pub fn is_follow_up(&self) -> bool {
        matches!(self, Self::Look | Self::SaveFollowUp(_) | Self::Prune)
    }

    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::MakeWay(target) | Self::Execute(target) => Some(target),
            _ => None,
        }
    }

    pub fn writes(&self) -> bool {
        self.is_bookkeeping() || self.target().is_some() || matches!(self, Self::SaveFollowUp(_) | Self::Prune)
    }
}

/// For the log.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => f.write_str("do nothing"),
            Self::After(name) => write!(f, "let {name} go first"),
            Self::Skip { dependency, why } => write!(f, "skip it, as {dependency} {why}"),
            Self::Watch => f.write_str("watch its pods"),
            Self::WatchDependency(name) => write!(f, "wait for the health of {name}"),
            Self::End(ending) => write!(f, "end the wait ({ending:?})"),
            Self::Recover => f.write_str("clear up after a process that was cut off"),
            Self::Save(rollout) => write!(f, "note that it is {rollout}"),
            Self::Close(phase) => write!(f, "close its entry ({phase:?})"),
            Self::MakeWay(target) => write!(f, "{target}, to end its canary"),
            Self::Execute(target) => target.fmt(f),
            Self::Look => f.write_str("look at its pods"),
            Self::SaveFollowUp(_) => f.write_str("note what became of its last upgrade"),
            Self::Prune => f.write_str("delete what its old pods used"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Offer => "apply the offered release",
            Self::Resume => "go on with the unfinished work",
            Self::Undo(_) => "undo the unfinished release",
            Self::Recheck | Self::CorrectDrift => "apply the installed release again",
            Self::Revision(_) => "go back to an earlier release",
            Self::Remove => "remove it",
        })
    }
}
