//! When the next pass starts, and which broken addons it leaves out.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::channel::Record;
use crate::error::{Error, ErrorKind};
use crate::report::{AddonReport, CanaryStage, Outcome, Report};

/// The pause until a pass has succeeded, and during a rollout. It is short because a new cluster is waiting for its
/// addons, and most of its failures clear up within seconds.
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_BACKOFF: Duration = Duration::from_secs(15 * 60);
/// Each pause varies by up to this fraction of the interval, so that nodes that started together spread out.
const JITTER: f64 = 0.1;

type BackingOff = BTreeMap<String, (Record, Error)>;

pub(super) struct Schedule {
    interval: Duration,
    had_good_pass: bool,
    /// Whether the last pass left a rollout for the next to conclude.
    is_rolling_out: bool,
    broken: BTreeMap<String, Broken>,
}

struct Broken {
    release: Record,
    error: Error,
    failures: u32,
    retry_at: Instant,
}

impl Schedule {
    pub fn new(interval: Duration) -> Self {
        Self { interval, had_good_pass: false, is_rolling_out: false, broken: BTreeMap::new() }
    }

    /// The time until the next pass. `chance` is a random number from 0 to 1.
    pub fn pause(&self, chance: f64) -> Duration {
        if self.had_good_pass && !self.is_rolling_out {
            self.interval.mul_f64(1.0 + JITTER * (2.0 * chance - 1.0))
        } else {
            self.interval.min(FIRST_RETRY)
        }
    }

    /// The releases that a pass starting at `now` is not to try.
    pub fn backing_off(&self, now: Instant) -> BackingOff {
        let waiting = self.broken.iter().filter(|(_, broken)| broken.retry_at > now);
        waiting.map(|(name, broken)| (name.clone(), (broken.release.clone(), broken.error.clone()))).collect()
    }

    /// Lets the next pass try everything.
    pub fn reset_backoff(&mut self) {
        self.broken.clear();
    }

    /// Updates the schedule after a pass that ended at `now`, and that was told to skip `left_out`.
    pub fn record_pass(&mut self, report: &Report, left_out: &BackingOff, now: Instant) {
        // A canary that awaits approval does not shorten the pause, since a person may take days to promote it.
        let awaits_approval =
            |it: &AddonReport| it.canary.as_ref().is_some_and(|it| it.stage == CanaryStage::AwaitingPromotion);
        self.is_rolling_out = report.addons.iter().any(|it| it.outcome == Outcome::RollingOut && !awaits_approval(it));
        self.had_good_pass |= report.is_success() && !self.is_rolling_out;
        if report.errors.is_empty() {
            self.broken.retain(|name, _| report.addons.iter().any(|addon| addon.name == *name));
        }
        for addon in &report.addons {
            let earlier = self.broken.remove(&addon.name);
            let (Outcome::Failed, Some(error), Some(release)) = (addon.outcome, &addon.error, &addon.offered) else {
                continue;
            };
            let broken = match earlier.filter(|earlier| earlier.release.same_release(release)) {
                Some(earlier) if left_out.contains_key(&addon.name) => earlier,
                _ if !is_worth_backing_off(error) => continue,
                // A new cluster is waiting for its first addons. An upgrade backs off even after a restart.
                _ if !self.had_good_pass && addon.installed.is_none() => continue,
                earlier => {
                    let failures = earlier.map_or(1, |earlier| earlier.failures.saturating_add(1));
                    let retry_at = now + self.backoff(failures);
                    Broken { release: release.clone(), error: error.clone(), failures, retry_at }
                }
            };
            self.broken.insert(addon.name.clone(), broken);
        }
    }

    /// Waits 0, 1, 3, 7... intervals. The first failure causes no delay, since it may only be an outage in the middle
    /// of a pass.
    fn backoff(&self, failures: u32) -> Duration {
        self.interval.saturating_mul(2u32.saturating_pow(failures - 1) - 1).min(LONGEST_BACKOFF)
    }
}

fn is_worth_backing_off(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::Lock | ErrorKind::Dependency)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn failed(release: &str, kind: ErrorKind) -> Report {
        let mut addon = AddonReport::new("dns", "kube-system", Outcome::Due);
        addon.offered = Some(Record { id: release.into(), ..Record::default() });
        addon.fail(Error::new(kind, "no"));
        Report { addons: vec![addon], ..Report::default() }
    }

    fn after_a_good_pass() -> Schedule {
        let mut schedule = Schedule::new(MINUTE);
        schedule.record_pass(&Report::default(), &BackingOff::new(), Instant::now());
        schedule
    }

    /// Runs a pass a minute from `start`, and returns the minutes at which the addon was tried.
    fn attempts(schedule: &mut Schedule, report: &Report, start: Instant, passes: u32) -> Vec<u32> {
        let tried = |minute: &u32| {
            let now = start + MINUTE * *minute;
            let left_out = schedule.backing_off(now);
            schedule.record_pass(report, &left_out, now + Duration::from_secs(1));
            left_out.is_empty()
        };
        (0..passes).filter(tried).collect()
    }

    #[test]
    fn until_the_first_good_pass_everything_is_retried_soon() {
        let mut schedule = Schedule::new(MINUTE);
        assert_eq!(attempts(&mut schedule, &failed("1", ErrorKind::Rejected), Instant::now(), 4), [0, 1, 2, 3]);
        assert_eq!(schedule.pause(1.0), FIRST_RETRY);
        assert_eq!(Schedule::new(Duration::from_secs(1)).pause(1.0), Duration::from_secs(1));
    }

    #[test]
    fn an_upgrade_backs_off_before_the_first_good_pass_too() {
        let mut report = failed("2", ErrorKind::Rejected);
        report.addons[0].installed = Some(Record::default());
        assert_eq!(attempts(&mut Schedule::new(MINUTE), &report, Instant::now(), 8), [0, 1, 3, 7]);
    }

    #[test]
    fn the_interval_has_jitter() {
        assert_eq!([0.0, 0.5, 1.0].map(|chance| after_a_good_pass().pause(chance).as_secs()), [54, 60, 66]);
    }

    #[test]
    fn a_broken_release_is_tried_ever_more_rarely_up_to_a_limit() {
        let tried = attempts(&mut after_a_good_pass(), &failed("1", ErrorKind::Rejected), Instant::now(), 1000);
        assert_eq!(tried[..8], [0, 1, 3, 7, 15, 31, 47, 63]);
        assert_eq!(tried.last(), Some(&991));
    }

    #[test]
    fn a_new_release_starts_afresh() {
        let (mut schedule, start) = (after_a_good_pass(), Instant::now());
        attempts(&mut schedule, &failed("1", ErrorKind::Rejected), start, 20);
        let now = start + MINUTE * 20;
        schedule.record_pass(&failed("2", ErrorKind::Rejected), &schedule.backing_off(now), now);
        assert!(schedule.backing_off(now + MINUTE).is_empty());
    }

    #[test]
    fn an_outage_neither_ends_nor_prolongs_a_backoff() {
        let (mut schedule, start) = (after_a_good_pass(), Instant::now());
        attempts(&mut schedule, &failed("1", ErrorKind::Rejected), start, 16);
        let outage = Report { errors: vec![Error::new(ErrorKind::Unavailable, "down")], ..Report::default() };
        assert_eq!(attempts(&mut schedule, &outage, start + MINUTE * 16, 17), [15, 16]);
    }

    #[test]
    fn an_addon_that_only_waits_for_another_does_not_back_off() {
        assert_eq!(
            attempts(&mut after_a_good_pass(), &failed("1", ErrorKind::Dependency), Instant::now(), 4),
            [0, 1, 2, 3]
        );
    }
}
