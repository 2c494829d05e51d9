//! The state of the loop, which the probes, the metrics and systemd report.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::metrics::Metrics;
use crate::report::{Outcome, Report};

pub(super) struct ServiceStatus {
    stall_limit: Duration,
    state: Mutex<State>,
}

struct State {
    /// When the loop should next make progress. `None` if it has no job.
    progress_due: Option<Instant>,
    /// A summary of the last pass, or each reason for not being ready.
    readiness: Result<String, Vec<String>>,
    metrics: Metrics,
}

impl ServiceStatus {
    pub fn new(stall_limit: Duration) -> Self {
        let readiness = Err(vec!["the first pass has not finished".into()]);
        let state = State { progress_due: Some(Instant::now()), readiness, metrics: Metrics::new() };
        Self { stall_limit, state: Mutex::new(state) }
    }

    pub fn idle(&self) {
        let mut state = self.state();
        state.progress_due = None;
        state.readiness = Ok("idle: not a control-plane node".into());
        state.metrics.set_ready(true);
    }

    pub fn expect_progress_after(&self, pause: Duration) {
        self.state().progress_due = Instant::now().checked_add(pause);
    }

    pub fn is_alive(&self, now: Instant) -> bool {
        self.state().progress_due.is_none_or(|due| now.saturating_duration_since(due) < self.stall_limit)
    }

    pub fn record_pass(&self, report: &Report, took: Duration) {
        let failures: Vec<_> = report.failures().map(ToString::to_string).collect();
        let mut state = self.state();
        let rolling_out = report.addons.iter().find(|addon| addon.outcome == Outcome::RollingOut);
        let in_canary = report.addons.iter().filter_map(|addon| Some((&addon.name, addon.canary.as_ref()?)));
        let canaries: Vec<_> =
            in_canary.map(|(name, canary)| format!("addon {name} has a canary: it {canary}")).collect();
        state.readiness = if !failures.is_empty() {
            Err(failures)
        } else if !canaries.is_empty() {
            // A new Node would get the untried release. Being unready keeps kOps from replacing Nodes meanwhile.
            Err(canaries)
        } else if let Some(addon) = rolling_out
            && state.readiness.is_err()
        {
            // During a rollout, a ready service stays ready, and one that was not ready stays not ready.
            Err(vec![format!("addon {} is rolling out", addon.name)])
        } else {
            Ok(count_outcomes(report))
        };
        let is_ready = state.readiness.is_ok();
        state.metrics.record(report, took);
        state.metrics.set_ready(is_ready);
    }

    pub fn readiness(&self) -> Result<String, Vec<String>> {
        self.state().readiness.clone()
    }

    /// The last outcome, in a line.
    pub fn summary(&self) -> String {
        self.readiness().unwrap_or_else(|reasons| format!("not ready: {}", reasons.join("; ")))
    }

    pub fn metrics(&self) -> String {
        self.state().metrics.encode()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Such as `ok: 9 current, 1 updated`.
fn count_outcomes(report: &Report) -> String {
    let mut counts = BTreeMap::new();
    for addon in &report.addons {
        *counts.entry(addon.outcome).or_insert(0) += 1;
    }
    let counts: Vec<_> = counts.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
    format!("ok: {}", if counts.is_empty() { "no addons".into() } else { counts.join(", ") })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn a_pass_without_progress_is_not_alive_but_a_long_pause_is() {
        let status = ServiceStatus::new(MINUTE * 15);
        status.expect_progress_after(Duration::ZERO);
        assert_eq!([14, 16].map(|minutes| status.is_alive(Instant::now() + MINUTE * minutes)), [true, false]);
        status.expect_progress_after(MINUTE * 60);
        assert_eq!([74, 76].map(|minutes| status.is_alive(Instant::now() + MINUTE * minutes)), [true, false]);
    }

    #[test]
    fn a_service_without_a_job_never_stalls() {
        let status = ServiceStatus::new(MINUTE);
        status.idle();
        assert!(status.is_alive(Instant::now() + MINUTE * 10_000) && status.readiness().is_ok());
    }
}
