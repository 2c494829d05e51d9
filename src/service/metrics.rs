//! Reports as Prometheus metrics.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, SystemTime};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use super::notice::repairs_made;
use crate::error::ErrorKind;
use crate::ownership::RepairReason;
use crate::report::{Action, AddonReport, CanaryStage, Outcome, Report, WaitingFor};
use crate::text::printable;

type Labels = Vec<(&'static str, String)>;

pub(super) struct Metrics {
    registry: Registry,
    passes: Family<Labels, Counter>,
    duration: Histogram,
    last_success: Gauge,
    ready: Gauge,
    state: Family<Labels, Gauge>,
    failing: Family<Labels, Gauge>,
    healthy: Family<Labels, Gauge>,
    waiting: Family<Labels, Gauge>,
    canary: Family<Labels, Gauge>,
    updates: Family<Labels, Counter>,
    repairs: Family<Labels, Counter>,
    prunes: Family<Labels, Counter>,
    addons: BTreeMap<String, LastSeen>,
}

struct LastSeen {
    outcome: Outcome,
    is_failing: bool,
    is_healthy: bool,
    waits_for: Option<WaitingFor>,
    canary: Option<CanaryStage>,
    /// The reasons for which it has a series in `repairs`.
    repairs: BTreeSet<RepairReason>,
}

impl Metrics {
    pub fn new() -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("channels");
        let duration = Histogram::new(exponential_buckets(0.025, 2.0, 15));
        // A gauge, because parsers of the older Prometheus text format fail on the type `info`.
        let build: Family<Labels, Gauge> = add(&mut registry, "build_info", "The running version");
        build.get_or_create(&vec![("version", env!("CARGO_PKG_VERSION").into())]).set(1);
        registry.register("pass_duration_seconds", "How long passes took", duration.clone());
        let failing_help = "Whether the addon fails, backs off or was rolled back for failing";
        let metrics = Self {
            passes: add(&mut registry, "passes", "Passes, by result"),
            last_success: add(&mut registry, "last_success_timestamp_seconds", "When a pass last succeeded, or 0"),
            ready: add(&mut registry, "ready", "Whether /readyz answers 200"),
            state: add(&mut registry, "addon_state", "1 for the state that the addon was last seen in"),
            failing: add(&mut registry, "addon_failing", failing_help),
            healthy: add(&mut registry, "addon_healthy", "0 while the addon's last upgrade is seen not to work"),
            waiting: add(&mut registry, "addon_waiting", "1 for what keeps the addon from being updated"),
            canary: add(&mut registry, "addon_canary", "1 for the stage that the addon's canary is in"),
            updates: add(&mut registry, "updates", "Releases applied by this process"),
            repairs: add(&mut registry, "repairs", "Changes of field ownership, by rule"),
            prunes: add(&mut registry, "prunes", "Objects deleted"),
            addons: BTreeMap::new(),
            duration,
            registry,
        };
        // Start both series at 0, or Prometheus' `increase()` would miss the first pass.
        for success in [true, false] {
            metrics.passes.get_or_create(&result(success)).inc_by(0);
        }
        metrics
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.set(ready.into());
    }

    pub fn record(&mut self, report: &Report, took: Duration) {
        self.passes.get_or_create(&result(report.is_success())).inc();
        self.duration.observe(took.as_secs_f64());
        if report.is_success() {
            self.last_success.set(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed());
        }
        // If the pass could not read everything, an addon that is missing from its report may still exist, so keep it.
        if report.errors.is_empty() {
            let reported: HashSet<_> = report.addons.iter().map(|addon| label_value(&addon.name)).collect();
            for (name, seen) in self.addons.extract_if(.., |name, _| !reported.contains(name)) {
                let name = ("addon", name);
                for reason in seen.repairs {
                    self.repairs.remove(&vec![name.clone(), ("reason", reason.to_string())]);
                }
                self.updates.remove(&vec![name.clone()]);
                self.prunes.remove(&vec![name]);
            }
        }
        for addon in &report.addons {
            let mut repairs = self.addons.remove(&label_value(&addon.name)).map(|it| it.repairs).unwrap_or_default();
            repairs.extend(addon.changed_objects().iter().flat_map(repairs_made).map(|repair| repair.reason));
            let seen = LastSeen {
                repairs,
                outcome: addon.outcome,
                is_failing: addon.error.is_some(),
                is_healthy: addon.unhealthy.is_none() && !has_failed_its_wait(addon),
                waits_for: addon.waiting.as_ref().map(|waiting| waiting.waits_for),
                canary: addon.canary.as_ref().map(|canary| canary.stage),
            };
            self.addons.insert(label_value(&addon.name), seen);
            self.count_work(addon);
        }
        [&self.state, &self.failing, &self.healthy, &self.waiting, &self.canary].into_iter().for_each(Family::clear);
        for (name, seen) in &self.addons {
            self.failing.get_or_create(&vec![("addon", name.clone())]).set(seen.is_failing.into());
            self.healthy.get_or_create(&vec![("addon", name.clone())]).set(seen.is_healthy.into());
            for (family, label, value) in [
                (&self.state, "state", Some(seen.outcome.to_string())),
                (&self.waiting, "for", seen.waits_for.map(|it| it.to_string())),
                (&self.canary, "stage", seen.canary.map(|it| it.to_string())),
            ] {
                if let Some(value) = value {
                    family.get_or_create(&vec![("addon", name.clone()), (label, value)]).set(1);
                }
            }
        }
    }

    fn count_work(&self, addon: &AddonReport) {
        let name = ("addon", label_value(&addon.name));
        let objects = || addon.changed_objects().iter();
        let pruned = objects().filter(|object| matches!(object.action, Action::Pruned | Action::Terminating)).count();
        self.updates.get_or_create(&vec![name.clone()]).inc_by((addon.outcome == Outcome::Updated).into());
        self.prunes.get_or_create(&vec![name.clone()]).inc_by(pruned as u64);
        for repair in objects().flat_map(repairs_made) {
            self.repairs.get_or_create(&vec![name.clone(), ("reason", repair.reason.to_string())]).inc();
        }
    }

    /// In the OpenMetrics text format.
    pub fn encode(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

/// Whether a release was not healthy in time, and is still in place.
fn has_failed_its_wait(addon: &AddonReport) -> bool {
    addon.outcome == Outcome::Failed && addon.error.as_ref().is_some_and(|error| error.kind() == ErrorKind::Unhealthy)
}

/// An invalid addon's name may contain any character, and the encoder escapes only those that would end the label.
fn label_value(text: &str) -> String {
    printable(text).into_owned()
}

fn result(success: bool) -> Labels {
    vec![("result", if success { "success" } else { "failure" }.into())]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    #[test]
    fn an_addon_has_one_state_which_outlasts_an_outage_but_not_its_removal() {
        let with =
            |outcome| Report { addons: vec![AddonReport::new("dns", "kube-system", outcome)], ..Report::default() };
        let outage = Report { errors: vec![Error::new(ErrorKind::Source, "down")], ..Report::default() };
        let mut metrics = Metrics::new();
        let mut states_after = |report: Report| {
            metrics.record(&report, Duration::ZERO);
            metrics.encode().lines().filter(|line| line.starts_with("channels_addon_state")).collect::<String>()
        };
        assert_eq!(states_after(with(Outcome::Updated)), r#"channels_addon_state{addon="dns",state="updated"} 1"#);
        assert_eq!(states_after(with(Outcome::Held)), r#"channels_addon_state{addon="dns",state="held"} 1"#);
        assert_eq!(states_after(outage), r#"channels_addon_state{addon="dns",state="held"} 1"#);
        assert_eq!(states_after(Report::default()), "");
        assert!(!metrics.encode().contains("dns"));
    }

    #[test]
    fn a_name_stays_inside_its_label() {
        let addon = AddonReport::new("a\"} 0\nchannels_ready 1\\", "kube-system", Outcome::Failed);
        let mut metrics = Metrics::new();
        metrics.record(&Report { addons: vec![addon], ..Report::default() }, Duration::ZERO);
        let sample = r#"channels_addon_failing{addon="a\"} 0\\nchannels_ready 1\\"} 0"#;
        assert!(metrics.encode().lines().any(|line| line == sample), "{}", metrics.encode());
    }
}
