//! What Events and logs add to an object's status. Some causes are reported nowhere else, such as a volume that cannot
//! be mounted.

use std::cmp::Reverse;

use serde_json::Value;

use super::conditions::{abridged, joined, seconds};
use super::pod::StartupStage;
use super::workload::{has_pods, lacks_pods};
use crate::json::text;
use crate::text::shortened;

/// An Event of the type `Warning`.
#[derive(Clone, Debug)]
pub(crate) struct Warning {
    reason: String,
    message: String,
    /// When it last happened, in seconds since 1970.
    time: i64,
}

/// What an Event tells of why an object is not healthy.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Symptom {
    pub text: String,
    /// False if it also happens in an ordinary start.
    pub is_fault: bool,
}

impl From<&Value> for Warning {
    fn from(event: &Value) -> Self {
        let times = [
            &event["series"]["lastObservedTime"],
            &event["lastTimestamp"],
            &event["eventTime"],
            &event["metadata"]["creationTimestamp"],
        ];
        Self {
            reason: text(&event["reason"]).into(),
            message: abridged(text(&event["message"])).into(),
            time: times.into_iter().find_map(seconds).unwrap_or_default(),
        }
    }
}

/// The newest of a pod's `warnings` that is relevant to the `stage` at which it is stuck. Warnings from earlier stages
/// are about problems that it has got past.
pub(crate) fn cause_of_pod(stage: StartupStage, warnings: &[Warning]) -> Option<Symptom> {
    let is_relevant = |warning: &&Warning| match stage {
        StartupStage::Creating => !["FailedScheduling", "BackOff", "DNSConfigForming"].contains(&&*warning.reason),
        StartupStage::Pulling => warning.message.starts_with("Failed to pull image"),
        StartupStage::Running => ["Unhealthy", "FailedPostStartHook"].contains(&&*warning.reason),
        StartupStage::Other => false,
    };
    let newest = warnings.iter().filter(is_relevant).max_by_key(|warning| warning.time)?;
    Some(Symptom { text: joined(&[&newest.reason, &newest.message]), is_fault: stage != StartupStage::Running })
}

/// Whether an unhealthy object's own Events can tell more than its status and its pods.
pub(crate) fn is_explained_by_events(group_kind: (&str, &str), live: &Value) -> bool {
    match group_kind {
        // A Deployment reports failures to create pods in its `ReplicaFailure` condition. A Pod's Events are read by
        // `cause_of_pod`.
        ("apps", "Deployment") | ("", "Pod") => false,
        kind => !has_pods(kind) || lacks_pods(kind, live),
    }
}

pub(crate) fn cause_of_object(group_kind: (&str, &str), warnings: &[Warning]) -> Option<Symptom> {
    let is_creation = |warning: &Warning| ["FailedCreate", "FailedPlacement"].contains(&&*warning.reason);
    let relevant = warnings.iter().filter(|warning| !has_pods(group_kind) || is_creation(warning));
    let newest = relevant.max_by_key(|warning| warning.time)?;
    let is_fault = is_creation(newest) || newest.reason == "ProvisioningFailed";
    Some(Symptom { text: joined(&[&newest.reason, &newest.message]), is_fault })
}

const LINES_SHOWN: usize = 3;
const LONGEST_LINE: usize = 240;
/// Masking anything shorter, such as `1` or `on`, would only garble the log.
const SHORTEST_SECRET: usize = 4;
/// How Go and Rust begin the report of a crash. The stack trace that follows tells an operator little.
const CRASH_MARKS: [&str; 3] = ["panic: ", "fatal error: ", "panicked at "];

/// The last lines of a crashed container's log, or those where its crash report begins, with `secrets` masked.
pub(crate) fn last_words(log: &str, secrets: &[String]) -> Option<String> {
    let lines: Vec<_> = log.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let crash = lines.iter().rposition(|line| CRASH_MARKS.iter().any(|mark| line.contains(mark)));
    let start = crash.unwrap_or(lines.len().saturating_sub(LINES_SHOWN));
    let mut secrets: Vec<_> = secrets.iter().flat_map(|it| it.lines()).map(str::trim).collect();
    secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
    // Mask the longest first, since one value may contain another.
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    let shown = lines[start..].iter().take(LINES_SHOWN).map(|line| {
        let masked = secrets.iter().fold((*line).to_owned(), |line, secret| line.replace(secret, "***"));
        shortened(&masked, LONGEST_LINE).into_owned()
    });
    Some(shown.collect::<Vec<_>>().join(" | ")).filter(|words| !words.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warnings(all: &[(&str, &str)]) -> Vec<Warning> {
        let warning = |((reason, message), time): (&(&str, &str), _)| Warning {
            reason: (*reason).into(),
            message: (*message).into(),
            time,
        };
        all.iter().zip(0..).map(warning).collect()
    }

    #[test]
    fn only_what_bears_on_the_pods_stage_counts() {
        let all = warnings(&[
            ("FailedMount", "old"),
            ("FailedMount", "no secret"),
            ("FailedScheduling", "no room"),
            ("BackOff", "Back-off pulling image"),
        ]);
        let told = |stage, all: &[Warning]| cause_of_pod(stage, all).map(|cause| (cause.text, cause.is_fault));
        assert_eq!(told(StartupStage::Creating, &all), Some(("FailedMount: no secret".into(), true)));
        assert_eq!(told(StartupStage::Running, &all), None);
        let pull = warnings(&[("Failed", "Failed to pull image \"a\": denied"), ("Failed", "Error: ErrImagePull")]);
        assert_eq!(
            told(StartupStage::Pulling, &pull),
            Some(("Failed: Failed to pull image \"a\": denied".into(), true))
        );
        assert_eq!(
            told(StartupStage::Running, &warnings(&[("Unhealthy", "500")])),
            Some(("Unhealthy: 500".into(), false))
        );
    }

    #[test]
    fn a_workload_speaks_only_of_pods_that_it_could_not_create() {
        let all = warnings(&[("FailedCreate", "forbidden"), ("FailedDaemonPod", "will try to kill it")]);
        let cause = cause_of_object(("apps", "DaemonSet"), &all).unwrap();
        assert_eq!(cause, Symptom { text: "FailedCreate: forbidden".into(), is_fault: true });
        assert!(!cause_of_object(("a.org", "Widget"), &all).unwrap().is_fault);
    }

    #[test]
    fn shows_the_end_or_the_start_of_a_panic() {
        assert_eq!(last_words("a\nb\r\n\nc\nd\n", &[]).unwrap(), "b | c | d");
        assert_eq!(
            last_words("a\npanic: nil map\n\ngoroutine 1\nmain()\n\tmain.go:1", &[]).unwrap(),
            "panic: nil map | goroutine 1 | main()"
        );
        assert_eq!(last_words(" \n", &[]), None);
    }

    #[test]
    fn a_secret_is_masked_before_its_line_is_cut() {
        let secrets = ["hunter".into(), "hunter2\nsecond line\n".into(), "1".into()];
        let words = last_words(&format!("1 second line\n{}hunter2", "x".repeat(LONGEST_LINE - 6)), &secrets).unwrap();
        assert!(words.starts_with("1 *** | x") && words.ends_with("x***"), "{words}");
    }
}
