//! The decisions that drive an upgrade. Nothing here reads or writes, so `model_check.rs` runs this very code in every
//! order of events.
//!
//! | Question | Answer |
//! | --- | --- |
//! | Is the addon due? | [`due::decide`] |
//! | Does the policy delay its work? | [`delay::assign`] |
//! | What does a pass want for it? | [`Goal::of_pass`] |
//! | Where does it stand, and where after a step? | [`Rollout`], and [`rollout::record`] |
//! | What comes next? | [`next()`], and [`steps`] for addons that depend on each other |
//! | How far may this call still go with it? | [`Memory`] |
//! | Has its canary passed? | [`canary::judge`] |
//! | Does it work, now that it is recorded? | [`follow_up::judge`] |

pub(crate) mod canary;
pub(crate) mod delay;
mod dependencies;
pub(crate) mod due;
pub(crate) mod entries;
pub(crate) mod follow_up;
mod goal;
mod memory;
#[cfg(test)]
mod model_check;
mod next;
pub(crate) mod orphan;
pub(crate) mod rollout;
mod step;
#[cfg(test)]
mod tests;

pub(crate) use self::dependencies::{Dependencies, PlannedAddon, Readiness, steps};
pub(crate) use self::goal::Goal;
pub(crate) use self::memory::{Execution, LookState, Memory};
pub(crate) use self::next::{next, release_to_leave, rollback_target};
pub(crate) use self::rollout::{Reason, Rollout, StepResult};
pub(crate) use self::step::{Ending, Step, Target};
