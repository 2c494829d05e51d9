//! What Events add to an object's status. Some causes are told nowhere else, such as a volume that cannot be mounted.

use serde_json::Value;

use super::conditions::{abridged, joined, seconds};
use super::pod::StartupStage;
use super::workload::{has_pods, lacks_pods};
use crate::json::text;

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
    let bears = |warning: &&Warning| match stage {
        StartupStage::Creating => !["FailedScheduling", "BackOff", "DNSConfigForming"].contains(&&*warning.reason),
        StartupStage::Pulling => warning.message.starts_with("Failed to pull image"),
        StartupStage::Running => ["Unhealthy", "FailedPostStartHook"].contains(&&*warning.reason),
        StartupStage::Other => false,
    };
    let newest = warnings.iter().filter(bears).max_by_key(|warning| warning.time)?;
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
    let bearing = warnings.iter().filter(|warning| !has_pods(group_kind) || is_creation(warning));
    let newest = bearing.max_by_key(|warning| warning.time)?;
    let is_fault = is_creation(newest) || newest.reason == "ProvisioningFailed";
    Some(Symptom { text: joined(&[&newest.reason, &newest.message]), is_fault })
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
}
