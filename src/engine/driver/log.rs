//! What happened to an addon during a call, and the report that is made from it. No decision reads the log.

use crate::channel::Record;
use crate::engine::execute::pki::Made;
use crate::error::Error;
use crate::report::{AddonReport, CanaryStatus, ObjectReport, Outcome};

pub(super) enum Line {
    /// The offered release was refused before its first write, with this report if it got as far as a plan.
    Refused(Error, Option<AddonReport>),
    /// The offered release was left out, because of a dependency.
    Skipped(Error),
    /// Objects were applied or deleted, successfully or not.
    Executed(AddonReport),
    /// A failed release was rolled back, successfully or not. The error is the release's failure, from the journal.
    Undone(AddonReport, Error),
    /// A wait began for this release, which may be older than the offered one.
    Watching(Record),
    Failed(Error),
    /// The work is done, although this call has applied nothing to finish it.
    Landed,
    /// The wait for its pods is left to a later pass.
    RollingOut(Option<CanaryStatus>),
    Pki(Made),
    /// What an earlier upgrade had left for its old pods was deleted, or spared for good.
    Pruned(Vec<ObjectReport>),
}

impl Line {
    pub fn has_objects(&self) -> bool {
        matches!(self, Self::Executed(_) | Self::Undone(..))
    }
}

/// `found` is the addon's report from before the first line.
pub(super) fn report(found: AddonReport, log: &[Line]) -> AddonReport {
    // Two things can fail independently: the offer, and the work on the objects, which may be for an older release.
    let mut offer = found.clone();
    let mut work: Option<AddonReport> = None;
    let begin = |work: Option<AddonReport>| {
        work.unwrap_or_else(|| AddonReport { error: None, drifted: false, objects: Vec::new(), ..found.clone() })
    };
    let mut has_applied_offer = false;
    for line in log {
        match line {
            Line::Refused(error, planned) => {
                offer = planned.clone().unwrap_or(offer);
                offer.fail(error.clone());
            }
            Line::Skipped(error) => {
                offer.fail(error.clone());
                offer.outcome = Outcome::Skipped;
            }
            Line::Executed(report) => {
                let releases = report.offered.as_ref().zip(found.offered.as_ref());
                has_applied_offer = releases.is_some_and(|(applied, offered)| applied.same_release(offered));
                work = Some(report.clone().following(begin(work).objects));
            }
            Line::Undone(report, stored) => {
                let upgrade = begin(work);
                work = Some(report.clone().after_failure(upgrade.objects, upgrade.error.unwrap_or(stored.clone())));
            }
            Line::Watching(release) => work = Some(AddonReport { offered: Some(release.clone()), ..begin(work) }),
            Line::Failed(error) => {
                let mut failed = begin(work);
                failed.fail(error.clone());
                work = Some(failed);
            }
            Line::Landed => work = Some(AddonReport { outcome: Outcome::Updated, ..begin(work) }),
            Line::RollingOut(canary) => {
                work = Some(AddonReport { outcome: Outcome::RollingOut, canary: canary.clone(), ..begin(work) });
            }
            Line::Pruned(objects) => {
                let mut pruned = begin(work);
                pruned.objects.extend_from_slice(objects);
                work = Some(pruned);
            }
            Line::Pki(made) => {
                let report = work.as_mut().unwrap_or(&mut offer);
                report.objects.extend(made.objects.iter().cloned());
                if let Some(error) = &made.error {
                    report.fail(error.clone());
                }
            }
        }
    }
    let mut report = match work {
        None => offer,
        Some(work) if work.error.is_none() && offer.error.is_some() && !has_applied_offer => {
            let refused = if offer.drifted { Vec::new() } else { offer.objects };
            AddonReport { canary: work.canary, drifted: false, objects: [refused, work.objects].concat(), ..offer }
        }
        Some(work) => work,
    };
    report.pki_due = found.pki_due;
    report
}
