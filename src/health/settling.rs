//! A container without a readiness probe is ready for a moment each time it starts, even in a crash loop. So such a
//! pod has to stay ready for a while before it counts as healthy.

use std::collections::HashMap;
use std::time::Duration;

use super::pod::Pod;

/// What has been seen of the pods. Times count from the start of the wait.
pub(crate) struct Settling {
    time: Duration,
    /// By pod UID: its restart count and `ready_since`, and when that pair was first seen. The pair changes whenever
    /// the pod restarts or turns unready.
    seen: HashMap<String, ((i64, String), Duration)>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Steadiness {
    Settled,
    /// The pod has been ready from `since`, and has to stay ready up to `until`.
    Settling {
        since: Duration,
        until: Duration,
    },
    Unready,
}

impl Settling {
    pub fn new(time: Duration) -> Self {
        Self { time, seen: HashMap::new() }
    }

    /// Records an observation of a pod. If it restarted or was briefly unready since the last one, its time starts
    /// again.
    pub fn see(&mut self, pod: &Pod, now: Duration) -> Steadiness {
        let mark = (pod.restarts, pod.ready_since.clone());
        let earlier = self.seen.remove(&pod.uid).filter(|(known, _)| *known == mark);
        if !pod.ready {
            return Steadiness::Unready;
        }
        let since = earlier.map_or(now, |(_, since)| since);
        self.seen.insert(pod.uid.clone(), (mark, since));
        let until = since.saturating_add(time_to_settle(pod, self.time));
        if now >= until { Steadiness::Settled } else { Steadiness::Settling { since, until } }
    }
}

/// How long `pod` has to stay ready: twice `settle` if it has ever restarted.
pub(crate) fn time_to_settle(pod: &Pod, settle: Duration) -> Duration {
    settle.saturating_mul(if pod.restarts > 0 { 2 } else { 1 })
}

#[cfg(test)]
mod tests {
    use super::Steadiness::{Settled, Unready};
    use super::*;

    #[test]
    fn a_pod_settles_by_staying_ready_and_needs_twice_as_long_after_a_restart() {
        let settling = |since, until| Steadiness::Settling {
            since: Duration::from_secs(since),
            until: Duration::from_secs(until),
        };
        // Each look is (second, ready, restarts, time of the last change).
        for (looks, expected) in [
            (&[(0, true, 0, "a"), (9, true, 0, "a")][..], settling(0, 10)),
            (&[(0, true, 0, "a"), (10, true, 0, "a")], Settled),
            (&[(0, true, 0, "a"), (10, true, 0, "b")], settling(10, 20)),
            (&[(0, true, 0, "a"), (10, true, 1, "a")], settling(10, 30)),
            (&[(0, true, 1, "a"), (20, true, 1, "a")], Settled),
            (&[(0, true, 0, "a"), (10, false, 0, "")], Unready),
        ] {
            let mut pods = Settling::new(Duration::from_secs(10));
            let see = |&(second, ready, restarts, since): &(u64, bool, i64, &str)| {
                let pod = Pod { ready, restarts, ready_since: since.into(), ..Pod::from(&serde_json::json!({})) };
                pods.see(&pod, Duration::from_secs(second))
            };
            assert_eq!(looks.iter().map(see).collect::<Vec<_>>().pop(), Some(expected), "{looks:?}");
        }
    }
}
