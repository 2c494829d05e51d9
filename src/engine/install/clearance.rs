//! Whether an addon's `dependsOn` lets it go ahead now.

use std::collections::HashMap;

use super::agenda::{Agenda, Awaited, Status, Task};
use super::pass::Pass;
use crate::engine::rules::due;
use crate::engine::rules::journal::Action;
use crate::error::{Error, ErrorKind};

pub(super) enum Clearance {
    Given,
    /// A dependency is queued.
    AfterOthers,
    /// A dependency is being waited for.
    AfterWait,
    Refused(Error),
}

/// Checks the dependencies of `task`. `by_name` has each addon's index in the agenda, and `queued` the indexes of those
/// whose work is still to come in this turn.
pub(super) fn of(
    pass: Pass<'_>,
    agenda: &mut Agenda,
    task: &Task<'_>,
    by_name: &HashMap<&str, usize>,
    queued: &[usize],
) -> Clearance {
    let names = task
        .offer
        .filter(|_| task.action == Action::Begin)
        .map(|offer| &offer.addon.depends_on[..])
        .unwrap_or_default();
    for name in names {
        let Some(offer) = pass.survey.offers.iter().find(|offer| offer.addon.name == *name) else {
            return Clearance::Refused(unmet(name, "no channel that could be read offers"));
        };
        let place = by_name.get(name.as_str());
        let item = place.map(|place| &agenda.items[*place]);
        let has_error = due::decide(offer, false, pass.options).error().is_some();
        let why = match item.map_or(&Status::Untouched, |item| &item.status) {
            Status::Failed | Status::Undoing(_) => "failed".into(),
            _ if item.is_some_and(|item| item.refusal.is_some()) => "failed".into(),
            _ if place.is_some_and(|place| queued.contains(place)) => return Clearance::AfterOthers,
            Status::RollingOut(_) => return Clearance::AfterWait,
            Status::Landed => continue,
            Status::Untouched if has_error && place.is_some() => "failed".into(),
            Status::Untouched if offer.state.record.is_none() => "is not installed".into(),
            Status::Untouched if offer.state.journal.open.as_ref().is_some_and(|it| it.is_rolling_out()) => {
                "is still rolling out".into()
            }
            Status::Untouched if pass.options.wait.is_none() => continue,
            // With a wait, a dependency has to be healthy even if this pass did not touch it.
            Status::Untouched => match agenda.dependencies.get(name) {
                Some(Some(Ok(()))) => continue,
                Some(Some(Err(error))) => format!("is not healthy: {}", error.message()),
                Some(None) => return Clearance::AfterWait,
                None => {
                    agenda.dependencies.insert(name.clone(), None);
                    agenda.waits.push(Awaited::Dependency(offer.state.clone()));
                    return Clearance::AfterWait;
                }
            },
        };
        return Clearance::Refused(unmet(name, &why));
    }
    Clearance::Given
}

pub(super) fn unmet(name: &str, why: &str) -> Error {
    let error = Error::new(ErrorKind::Dependency, format!("it was skipped, as it depends on {name}, which {why}"));
    error.retryable(true).with_hint(format!("See to {name} first"))
}
