//! Logs passes without flooding the log: an ongoing condition is logged once, and a repeated failure is counted.

use std::collections::{BTreeMap, BTreeSet};

use super::notice::{Notice, Topic};
use crate::error::ErrorKind;
use crate::report::{Event, Report};
use crate::text::printable;

/// The tracing target of the line for each created or changed object, which only a higher verbosity shows.
pub(crate) const OBJECTS_TARGET: &str = "addon_channels::objects";

/// Limits memory use when a failure has a different message each time.
const MOST_REMEMBERED: usize = 256;

#[derive(Default)]
pub(super) struct Log {
    /// By fingerprint.
    conditions: BTreeMap<String, Condition>,
}

struct Condition {
    addon: Option<String>,
    is_failure: bool,
    passes: u64,
}

impl Log {
    /// Logs the notices of a pass, and returns whether any was new.
    pub fn write(&mut self, report: &Report, notices: &[Notice<'_>]) -> bool {
        let mut earlier = std::mem::take(&mut self.conditions);
        let mut has_news = false;
        let mut counted = BTreeSet::new();
        for notice in notices {
            let addon = notice.addon_name();
            let is_failure = matches!(notice.topic, Topic::Failure(_));
            let fingerprint = notice.is_condition().then(|| notice.fingerprint());
            let passes = fingerprint.as_ref().and_then(|it| earlier.get(it)).map_or(1, |known| known.passes + 1);
            if passes == 1 {
                has_news = true;
                notice.log();
            } else if is_failure && passes.is_power_of_two() && counted.insert(addon) {
                tracing::warn!(addon, passes, "{} has failed in the same way {passes} times", subject(addon));
            }
            if let Some(fingerprint) = fingerprint {
                self.conditions.insert(fingerprint, Condition { addon: addon.map(Into::into), is_failure, passes });
            }
        }
        earlier.retain(|fingerprint, _| !self.conditions.contains_key(fingerprint));
        self.forget_ended(earlier, report);
        has_news
    }

    /// Forgets the conditions that this pass did not repeat, but only if its report shows that they have ended.
    fn forget_ended(&mut self, absent: BTreeMap<String, Condition>, report: &Report) {
        let mut recovered = BTreeSet::new();
        for (fingerprint, condition) in absent {
            // Absence is not always proof. An addon that is backing off repeats only its first failure, and an addon
            // that the pass did not reach repeats none.
            let in_doubt = match report.addons.iter().find(|addon| Some(&addon.name) == condition.addon.as_ref()) {
                Some(addon) => addon.error.is_some(),
                None => !report.errors.is_empty(),
            };
            if in_doubt && self.conditions.len() < MOST_REMEMBERED {
                self.conditions.insert(fingerprint, condition);
            } else if !in_doubt && condition.is_failure {
                recovered.insert(condition.addon);
            }
        }
        for addon in recovered.iter().map(Option::as_deref) {
            tracing::info!(addon, "{} no longer fails", subject(addon));
        }
    }
}

fn subject(addon: Option<&str>) -> String {
    addon.map_or("the pass".into(), |name| format!("addon {}", printable(name)))
}

impl Notice<'_> {
    fn addon_name(&self) -> Option<&str> {
        self.addon.map(|addon| addon.name.as_str())
    }

    /// Writes it to the log, with fields for its addon and object.
    pub(crate) fn log(&self) {
        let addon = self.addon_name();
        let object = self.object.map(tracing::field::display);
        match self.topic {
            Topic::Failure(ErrorKind::Cancelled) => tracing::info!(addon, object, "{self}"),
            Topic::Failure(_) => tracing::error!(addon, object, "{self}"),
            Topic::Warning | Topic::Drifted | Topic::Unhealthy | Topic::RolledBack => {
                tracing::warn!(addon, object, "{self}")
            }
            Topic::Write => tracing::info!(target: OBJECTS_TARGET, addon, object, "{self}"),
            Topic::Waiting | Topic::Updated | Topic::Repaired | Topic::Deletion => {
                tracing::info!(addon, object, "{self}")
            }
        }
    }
}

/// Logs the waits, which a report does not show.
pub(super) fn progress(event: Event<'_>) {
    match event {
        // Only at debug level: nodes wait for each other at every release, and at every retry of a broken one.
        Event::WaitingForLock { .. } => tracing::debug!("{}", waiting(event).unwrap_or_default()),
        Event::WaitingForHealth { addon, .. } => tracing::info!(addon, "{}", waiting(event).unwrap_or_default()),
        _ => {}
    }
}

/// A line that says what a call is waiting for, or `None` if `event` is not about a wait.
pub(crate) fn waiting(event: Event<'_>) -> Option<String> {
    let line = match event {
        Event::WaitingForLock { holder } => format!("waiting for the lock, which {holder} holds"),
        Event::WaitingForHealth { addon, healthy, total, detail } => {
            let count = format!("addon {addon}: {healthy} of {total} healthy");
            if detail.is_empty() || healthy == total { count } else { format!("{count}; {detail}") }
        }
        _ => return None,
    };
    Some(printable(&line).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;
    use crate::report::{AddonReport, Outcome};
    use crate::service::notices;

    #[test]
    fn a_failure_is_news_again_only_after_it_has_ended() {
        let outage = Report { errors: vec![Error::new(ErrorKind::Source, "down")], ..Report::default() };
        let good =
            Report { addons: vec![AddonReport::new("dns", "kube-system", Outcome::Current)], ..Report::default() };
        let mut bad = good.clone();
        bad.addons[0].fail(Error::new(ErrorKind::Rejected, "no"));
        let mut log = Log::default();
        let news = [&bad, &bad, &outage, &bad, &good, &bad].map(|report| log.write(report, &notices(report)));
        assert_eq!(news, [true, false, true, false, false, true]);
    }
}
