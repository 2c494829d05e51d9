//! The one exception to pruning last: an object that is due for pruning, and is itself what blocks the apply.

use serde_json::Value;

use super::candidates::Candidate;
use super::claims::Neighbours;
use super::context::Context;
use super::kinds::{ADMISSION, SERVICE};
use super::prune;
use super::release::{Item, Release, State};
use super::trial::addresses;
use crate::cluster::{Call, Class};
use crate::report::Action;

/// What a stalled object is waiting to be rid of.
enum Obstacle {
    /// Whoever holds one of these addresses or ports.
    Holder(Vec<Value>),
    /// The webhook or policy of this name.
    Interceptor(String),
}

impl Obstacle {
    fn of(item: &Item) -> Option<Self> {
        let State::Stalled(setback) = &item.state else { return None };
        match setback.class()? {
            Class::AddressTaken => Some(Self::Holder(addresses(&item.object.value()).into_iter().cloned().collect())),
            Class::WebhookDown(name) | Class::Denied(name) => Some(Self::Interceptor(name.clone())),
            _ => None,
        }
    }

    fn is(&self, live: &Value) -> bool {
        match self {
            Self::Holder(wanted) => addresses(live).into_iter().any(|held| wanted.contains(held)),
            Self::Interceptor(name) => {
                let has_webhook =
                    live["webhooks"].as_array().into_iter().flatten().any(|webhook| webhook["name"] == **name);
                has_webhook || live["spec"]["policyName"] == **name
            }
        }
    }
}

/// Deletes the blockers, under every guard of a prune. Returns whether there were any.
pub(super) async fn clear(cx: &Context<'_>, releases: &mut [Release], neighbours: &Neighbours<'_>) -> bool {
    // A release that is going to fail anyway must not lose what it has.
    let is_viable = |release: &Release| {
        !release.is_failed()
            && release.items.iter().all(|item| !matches!(item.state, State::Stalled(_)) || Obstacle::of(item).is_some())
    };
    let viable = releases.iter().filter(|release| is_viable(release));
    let obstacles: Vec<_> = viable.flat_map(|release| &release.items).filter_map(Obstacle::of).collect();
    if obstacles.is_empty() {
        return false;
    }
    let mut cleared = false;
    for release in releases {
        if !is_viable(release) {
            continue;
        }
        for candidate in release.candidates.iter_mut().flatten() {
            if candidate.report.is_none() && blocks(cx, candidate, &obstacles).await {
                // If this fails, so does the blocked object, and the prune is never reached.
                if let Err(error) = prune::settle(cx, &release.standing, candidate, neighbours, false).await {
                    cx.warn(format!("{} is in the way of its successor, and stays: {error}", candidate.id));
                }
                cleared |= candidate.report.as_ref().is_some_and(|report| report.action == Action::Pruned);
            }
        }
    }
    cleared
}

async fn blocks(cx: &Context<'_>, candidate: &Candidate, obstacles: &[Obstacle]) -> bool {
    if candidate.id.group_kind() != SERVICE && candidate.id.group() != ADMISSION {
        return false;
    }
    let live = cx.api.object(Call::get(&candidate.resource.path(&candidate.id))).await;
    live.is_ok_and(|live| obstacles.iter().any(|obstacle| obstacle.is(&live)))
}
