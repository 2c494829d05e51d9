//! Waiting for the verdict on a canary's present phase. It holds no lock, and only reads.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::cluster::HOME;
use crate::engine::machine::canary::{Judgement, judge, marks, status};
use crate::engine::model::{AddonId, Context};
use crate::engine::observe::pods::look_at_canary;
use crate::error::{Error, ErrorKind};
use crate::policy::CanaryTerms;
use crate::report::{CanaryStatus, Event};
use crate::state::{Canary, Journal, JournalEntry, PodMarks, policy, records};
use crate::text::printable;

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// How the watch of a canary's phase or of a release's health has ended.
pub(super) enum WatchResult {
    /// With the canary pods' restart counts and ready times, for the soak to compare with.
    Healthy(PodMarks),
    Unhealthy(Error),
    NodeGone(String),
    AwaitsNewNodes,
    /// There is no verdict yet: the pass has no more time for it, or the canary waits for `channels approve`.
    Later(Option<CanaryStatus>),
    /// Another process has changed or closed the journal entry.
    Overtaken,
}

pub(super) async fn watch(
    cx: &Context,
    addon: &AddonId,
    entry: &JournalEntry,
    canary: &Canary,
    patience: Duration,
) -> Result<WatchResult, Error> {
    let start = Instant::now();
    let mut told = String::new();
    loop {
        let terms = terms_in_force(cx, addon, canary).await;
        let mut looks = Vec::new();
        for set in &canary.daemon_sets {
            looks.push(
                look_at_canary(cx, set).await.map_err(|it| it.while_("reading its canary pods").on_object(&set.id))?,
            );
        }
        // Check the journal after reading the pods. If another process has rolled them back meanwhile, that must not
        // count as a failure of the release.
        let head = Journal::load_head(&cx.api, addon).await.map_err(|it| it.while_("reading the journal"))?;
        if head.and_then(|head| head.open).as_ref() != Some(entry) {
            return Ok(WatchResult::Overtaken);
        }
        let now = cx.api.now();
        let detail = match judge(entry, terms.as_ref(), &looks, now) {
            Judgement::Passed => return Ok(WatchResult::Healthy(marks(&looks, entry.time))),
            Judgement::Failed(id, why) => {
                let error = Error::new(ErrorKind::Unhealthy, format!("its canary failed: {why}"));
                return Ok(WatchResult::Unhealthy(
                    error.on_object(&id).with_hint("Correct the release and publish it again"),
                ));
            }
            Judgement::NodeGone(name) => {
                let message = format!("its canary Node {name} is gone, or is being shut down");
                cx.warn(format!("addon {addon}: {message}"));
                return Ok(WatchResult::NodeGone(message));
            }
            Judgement::Pending(detail) if start.elapsed() < patience => printable(&detail).into_owned(),
            Judgement::Pending(_) | Judgement::AwaitsPromotion => {
                return Ok(WatchResult::Later(status(entry, terms.as_ref(), now)));
            }
        };
        if told != detail {
            let pods = || looks.iter().flat_map(|look| &look.pods);
            let (healthy, total) = (pods().filter(|pod| pod.ready).count(), pods().count());
            cx.emit(Event::WaitingForHealth { addon: &addon.name, healthy, total, detail: &detail });
            told = detail;
        }
        cx.api.unless_cancelled(sleep((start.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))).await?;
    }
}

/// The policy's current canary settings. A soak can be long, so they are read again each time. While the policy cannot
/// be read, the settings that are stored in the journal apply.
async fn terms_in_force(cx: &Context, addon: &AddonId, canary: &Canary) -> Option<CanaryTerms> {
    let stored = async { policy::load(&cx.api, &records::annotations(&cx.api, HOME).await?).await };
    stored.await.map_or_else(|_| Some(canary.terms.clone()), |policy| policy.of(&addon.name).canary)
}
