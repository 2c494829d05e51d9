//! The health of a release's objects over time.

use std::collections::BTreeMap;

use serde_json::Value;

use super::conditions::Verdict;
use super::kinds::{assess, expires, note, stall};
use crate::identity::ObjectRef;

/// The health of an object at the moment when it was read.
#[derive(Clone, Debug)]
pub(crate) struct Observation {
    verdict: Verdict,
    stalled: bool,
    expires: bool,
    note: Option<String>,
}

impl Observation {
    pub fn of(object: &ObjectRef, live: &Value) -> Self {
        let kind = object.group_kind();
        Self {
            verdict: assess(kind, live),
            stalled: stall(live).is_some(),
            expires: expires(kind, live),
            note: note(kind, live),
        }
    }

    pub fn with_verdict(self, verdict: Verdict) -> Self {
        Self { verdict, ..self }
    }
}

/// What has been seen of each object that is waited for.
pub(crate) struct Observations(BTreeMap<ObjectRef, ObjectState>);

struct ObjectState {
    last: Option<Observation>,
    verdict: Verdict,
    /// Whether it was stalled in every observation. The stall may then be left from the previous release, which this
    /// one may yet fix, so it does not end the wait.
    always_stalled: bool,
}

impl Observations {
    pub fn new<'a>(objects: impl IntoIterator<Item = &'a ObjectRef>) -> Self {
        let unseen = || ObjectState {
            last: None,
            verdict: Verdict::Progressing("it has not been read yet".into()),
            always_stalled: true,
        };
        Self(objects.into_iter().map(|object| (object.clone(), unseen())).collect())
    }

    /// Records an observation of `object`, which is `None` if the object does not exist.
    pub fn see(&mut self, object: &ObjectRef, observation: Option<Observation>) {
        let Some(state) = self.0.get_mut(object) else { return };
        state.verdict = match (&observation, &state.last) {
            (Some(observation), _) => observation.verdict.clone(),
            // A Job can finish and be deleted by its TTL between two observations, or before the first.
            (None, None) if object.group_kind() == ("batch", "Job") => Verdict::Healthy,
            (None, Some(Observation { expires: true, verdict: failed @ Verdict::Failed(_), .. })) => failed.clone(),
            (None, Some(Observation { expires: true, .. })) => Verdict::Healthy,
            (None, _) => Verdict::Progressing("it does not exist".into()),
        };
        state.always_stalled &= observation.as_ref().is_some_and(|observation| observation.stalled);
        state.last = observation.or(state.last.take());
    }

    pub fn total(&self) -> usize {
        self.0.len()
    }

    /// The objects that are not healthy, with the reasons.
    pub fn pending(&self) -> impl Iterator<Item = (&ObjectRef, &str)> {
        self.0.iter().filter_map(|(object, state)| Some((object, state.verdict.reason()?)))
    }

    /// The caveats about objects that count as healthy.
    pub fn notes(&self) -> impl Iterator<Item = (&ObjectRef, &str)> {
        let healthy = self.0.iter().filter(|(_, state)| state.verdict == Verdict::Healthy);
        healthy.filter_map(|(object, state)| Some((object, state.last.as_ref()?.note.as_deref()?)))
    }

    pub fn is_healthy(&self) -> bool {
        self.pending().next().is_none()
    }

    /// An object that has failed under this release, which makes further waiting pointless.
    pub fn failed(&self) -> Option<&ObjectRef> {
        let has_failed = |state: &ObjectState| matches!(state.verdict, Verdict::Failed(_)) && !state.always_stalled;
        self.0.iter().find(|(_, state)| has_failed(state)).map(|(object, _)| object)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn after(api_version: &str, kind: &str, looks: &[Option<Value>]) -> Observations {
        let object = ObjectRef::new(api_version, kind, Some("a"), "b");
        let mut observations = Observations::new([&object]);
        for live in looks {
            observations.see(&object, live.as_ref().map(|live| Observation::of(&object, live)));
        }
        observations
    }

    #[test]
    fn a_stall_ends_the_wait_only_if_it_began_during_it() {
        let overdue = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
        let stalled = || Some(json!({"status": {"conditions": [overdue]}}));
        let inherited = after("apps/v1", "Deployment", &[stalled(), stalled()]);
        assert!(inherited.failed().is_none() && !inherited.is_healthy());
        assert!(after("apps/v1", "Deployment", &[stalled(), Some(json!({})), stalled()]).failed().is_some());
    }

    #[test]
    fn a_job_that_was_cleaned_away_has_run() {
        let job = |ttl: Value, end: &str| {
            Some(
                json!({"spec": {"ttlSecondsAfterFinished": ttl}, "status": {"conditions": [{"type": end, "status": "True"}]}}),
            )
        };
        assert!(after("batch/v1", "Job", &[None]).is_healthy());
        assert!(after("batch/v1", "Job", &[job(0.into(), ""), None, None]).is_healthy());
        assert!(after("batch/v1", "Job", &[job(0.into(), "Failed"), None]).failed().is_some());
        assert!(!after("batch/v1", "Job", &[job(Value::Null, ""), None]).is_healthy());
        assert!(!after("apps/v1", "Deployment", &[None]).is_healthy());
    }
}
