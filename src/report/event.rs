//! Progress, told while a call runs.

use super::{AddonReport, ObjectReport};

/// A step of a running call, for the observer given to [`Engine::on_event`](crate::Engine::on_event).
///
/// ```
/// use addon_channels::Event;
///
/// fn show(event: Event<'_>) {
///     if let Event::ObjectFinished { addon, report, .. } = event {
///         println!("{addon}: {} {}", report.object, report.action);
///     }
/// }
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Somebody else is applying addons, and this call waits its turn.
    #[non_exhaustive]
    WaitingForLock {
        /// Who holds the lock.
        holder: &'a str,
    },
    /// Work on an addon begins.
    #[non_exhaustive]
    AddonStarted {
        /// Its name.
        addon: &'a str,
    },
    /// An object was written or deleted, needed nothing, or failed for good.
    #[non_exhaustive]
    ObjectFinished {
        /// The addon's name.
        addon: &'a str,
        /// What happened.
        report: &'a ObjectReport,
    },
    /// The state of a rollout that is being waited for has changed.
    #[non_exhaustive]
    WaitingForHealth {
        /// The addon's name.
        addon: &'a str,
        /// How many of its objects are healthy.
        healthy: usize,
        /// How many are waited for.
        total: usize,
        /// What is still missing, in a line.
        detail: &'a str,
    },
    /// Work on an addon has ended, well or not.
    #[non_exhaustive]
    AddonFinished {
        /// What happened.
        report: &'a AddonReport,
    },
}
