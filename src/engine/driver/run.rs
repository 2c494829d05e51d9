//! The loop: survey the cluster, ask the machine for each addon's next step, take those steps, and ask again.
//!
//! Steps that write are taken under the lock, on a survey that was made under it. Waits for health hold no lock, so
//! they delay no other addon and no other node. A pass with nothing to do never takes the lock.

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::state::{Driver, Request, Task};
use super::{follow_up, orphans, watch, wave};
use crate::cluster::Freshness;
use crate::engine::execute::bookkeeping;
use crate::engine::machine::Step;
use crate::engine::model::{ApplyOptions, Context};
use crate::engine::survey::Locked;
use crate::error::Error;
use crate::report::Report;
use crate::state::delete_secrets;

/// Does all that `request` calls for. The report has no warnings, since `cx` may still get more.
pub(crate) async fn run(cx: &Context, request: Request<'_>, options: &ApplyOptions) -> Report {
    let mut driver = Driver::new(cx, request, options);
    let outcome = Box::pin(drive(&mut driver)).await;
    let removed = match (request, &outcome) {
        (Request::Channels(channels), Ok(())) => Box::pin(orphans::sweep(cx, channels, &driver.survey, options)).await,
        _ => Vec::new(),
    };
    let mut report = driver.into_report(outcome.err());
    report.addons.extend(removed);
    report
}

async fn drive(driver: &mut Driver<'_>) -> Result<(), Error> {
    let (cx, options) = (driver.cx, driver.options);
    driver.first_survey().await?;
    let mut watches = FuturesUnordered::new();
    loop {
        let tasks = driver.decide();
        let mut ended = Vec::new();
        if driver.needs_lock(&tasks) {
            let mut writing = Box::pin(Locked::run(cx, async |locked| write(driver, locked).await));
            // Keep polling the watches. Otherwise their requests in flight would hold slots that the writes need.
            loop {
                tokio::select! {
                    outcome = &mut writing => break outcome?,
                    Some(watch) = watches.next() => ended.push(watch),
                }
            }
        } else {
            watches.extend(watch::begin(driver, &tasks).into_iter().map(|it| watch::run(cx, it, options)));
            let Some(watch) = watches.next().await else { return Ok(()) };
            ended.push(watch);
        }
        for watch in ended {
            watch::end(driver, watch);
        }
    }
}

/// Takes steps until none that writes is left.
async fn write(driver: &mut Driver<'_>, locked: &Locked) -> Result<(), Error> {
    driver.survey(&locked.cx, Freshness::Latest).await?;
    tidy_journals(driver, locked).await;
    loop {
        let tasks = driver.decide();
        let tasks_where =
            |is: fn(&Step) -> bool| -> Vec<&Task> { tasks.iter().filter(|task| is(&task.step)).collect() };

        // Journals and canaries come first, so that as many addons as possible are then applied in one wave.
        let bookkeeping_tasks = tasks_where(Step::is_bookkeeping);
        if !bookkeeping_tasks.is_empty() {
            for task in bookkeeping_tasks {
                let head = bookkeeping::run(driver.pass(locked), driver.addon(task), &task.step);
                let head = Box::pin(head).await;
                driver.set_head(task.index, head);
            }
            continue;
        }
        let canaries = tasks_where(|step| matches!(step, Step::MakeWay(_)));
        if !canaries.is_empty() {
            Box::pin(wave::run(driver, locked, &canaries, &[])).await?;
            continue;
        }

        bookkeeping::update_notes(locked, &driver.outdated_notes()).await;
        driver.has_updated_notes = true;

        let wave = tasks_where(|step| matches!(step, Step::Execute(_)));
        let pki = driver.due_pki(&tasks);
        if !wave.is_empty() || !pki.is_empty() {
            Box::pin(wave::run(driver, locked, &wave, &pki)).await?;
            continue;
        }
        let follow_ups = tasks_where(Step::writes);
        if follow_ups.is_empty() {
            return Ok(());
        }
        for task in follow_ups {
            follow_up::write(driver, locked, task).await;
        }
    }
}

async fn tidy_journals(driver: &mut Driver<'_>, locked: &Locked) {
    if let Err(failure) = delete_secrets(&locked.writer, &driver.survey.stale_secrets).await {
        locked.cx.warn(failure.while_("deleting what is left of old journals").to_string());
    }
    for index in driver.indexes.clone() {
        let addon = driver.survey.addon(index.in_survey);
        if addon.journal.open.is_some() || addon.journal.is_writing {
            let head = Box::pin(bookkeeping::mend(locked, addon)).await;
            driver.set_head(index, head);
        }
    }
}
