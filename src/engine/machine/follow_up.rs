//! Does an upgrade work, now that it is recorded?

use crate::health::PodCounts;
use crate::state::{FollowUp, Head, HealthWatch, PATIENCE};

/// What one look tells of a recorded release. Each text names an object, and what is wrong with it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Sighting {
    Healthy,
    /// All is well, but an `OnDelete` workload has no ready pod of the new release yet. That may take weeks.
    AwaitsFirstPod,
    /// With the pods of the workloads that are not healthy.
    Progressing(String, PodCounts),
    Failing(String),
}

impl Sighting {
    /// Combines the sightings of two objects. The worse one wins.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (failing @ Self::Failing(_), _) | (_, failing @ Self::Failing(_)) => failing,
            (Self::Progressing(why, one), Self::Progressing(_, other)) => Self::Progressing(why, one.plus(other)),
            (progressing @ Self::Progressing(..), _) | (_, progressing @ Self::Progressing(..)) => progressing,
            (Self::Healthy, other) => other,
            (Self::AwaitsFirstPod, _) => Self::AwaitsFirstPod,
        }
    }
}

/// What a pass has found out for a follow-up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Findings {
    /// The follow-up as it was when the pass looked.
    pub of: FollowUp,
    /// What its watch is to become.
    pub watch: Option<HealthWatch>,
    /// Whether the pods that held up a deletion are gone, or a pod has to be deleted that holds up the rollout.
    pub may_prune: bool,
}

impl Findings {
    /// `head` is the journal's head at the time of the look. While a recheck is due, a late write may have replaced the
    /// release's objects. Their health then proves nothing, so the watch goes on.
    pub fn new(head: &Head, of: FollowUp, watch: Option<HealthWatch>, may_prune: bool) -> Self {
        let watch = if head.rechecks.is_empty() { watch } else { watch.or(of.watch.clone()) };
        Self { of, watch, may_prune }
    }
}

/// Whether the watch would fail for lack of time, so that it is worth reading all pods first.
pub(crate) fn is_overdue(watch: &HealthWatch, sighting: &Sighting, now: i64) -> bool {
    let is_due = watch.deadline.is_some_and(|deadline| now > deadline);
    is_due && matches!(sighting, Sighting::Progressing(_, pods) if !has_advanced(watch, *pods))
}

/// A DaemonSet on many Nodes takes hours. It is in time for as long as it updates more pods.
fn has_advanced(watch: &HealthWatch, pods: PodCounts) -> bool {
    pods.outdated > 0 && pods_left(pods) < watch.pods_left.unwrap_or(pods.wanted)
}

fn pods_left(pods: PodCounts) -> usize {
    pods.outdated.saturating_add(pods.unavailable)
}

/// The watch after a look, or `None` if it is over. Each change takes the lock, so most looks change nothing.
pub(crate) fn judge(watch: &HealthWatch, sighting: &Sighting, now: i64) -> Option<HealthWatch> {
    let mut watch = watch.clone();
    match sighting {
        Sighting::Healthy => return None,
        Sighting::AwaitsFirstPod => (watch.deadline, watch.failure) = (None, None),
        Sighting::Failing(why) => _ = watch.failure.get_or_insert_with(|| why.clone()),
        Sighting::Progressing(why, pods) if watch.deadline.is_some_and(|deadline| now > deadline) => {
            let is_late = !has_advanced(&watch, *pods);
            watch.failure = is_late.then(|| format!("{why}, after more than {} minutes", PATIENCE / 60));
            watch.deadline = Some(now.saturating_add(PATIENCE));
            watch.pods_left = Some(pods_left(*pods));
        }
        Sighting::Progressing(..) => {}
    }
    Some(watch)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rolling(outdated: usize, unavailable: usize) -> Sighting {
        Sighting::Progressing("slow".into(), PodCounts { wanted: 10, outdated, unavailable })
    }

    #[test]
    fn an_upgrade_fails_if_it_is_seen_to_or_stands_still() {
        let crash = || Sighting::Failing("crash".into());
        let late = Some("slow, after more than 10 minutes");
        // Each look is a minute and a sighting.
        type Looks<'a> = &'a [(i64, Sighting)];
        let table: [(Looks<'_>, Option<&str>); 10] = [
            (&[(9, rolling(9, 1))], None),
            (&[(11, rolling(9, 1))], late),
            (&[(11, rolling(0, 1))], late),
            (&[(11, rolling(7, 1)), (22, rolling(4, 1))], None),
            (&[(11, rolling(7, 1)), (22, rolling(7, 1))], late),
            (&[(1, crash())], Some("crash")),
            (&[(1, crash()), (2, rolling(9, 0))], Some("crash")),
            (&[(1, crash()), (11, rolling(5, 1))], None),
            (&[(1, Sighting::AwaitsFirstPod), (999, rolling(9, 1))], None),
            (&[(1, Sighting::AwaitsFirstPod), (999, crash())], Some("crash")),
        ];
        for (looks, expected) in table {
            let first = HealthWatch { deadline: Some(PATIENCE), ..HealthWatch::default() };
            let last = looks.iter().fold(first, |watch, (minute, seen)| judge(&watch, seen, minute * 60).unwrap());
            assert_eq!(last.failure.as_deref(), expected, "{looks:?}");
            assert_eq!(judge(&last, &Sighting::Healthy, 0), None);
        }
    }
}
