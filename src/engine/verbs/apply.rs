//! One pass over the channels.

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::cluster::Lock;
use crate::engine::Engine;
use crate::engine::install::agenda::{Agenda, Task};
use crate::engine::install::{drift, nodes, turn, waits};
use crate::engine::model::{ApplyOptions, Context, Decision, Drift, Offer};
use crate::engine::resolve::{Locked, origin, survey};
use crate::engine::rules::due;
use crate::engine::rules::journal::Action;
use crate::error::Error;
use crate::report::Report;
use crate::source::Channel;

impl Engine {
    /// Installs or upgrades every addon that is due. An addon or channel that fails does not stop the others.
    ///
    /// If nothing is due, it takes no lock, reads no manifest and writes nothing.
    ///
    /// ```no_run
    /// use addon_channels::{ApplyOptions, Channel};
    ///
    /// # async fn example(engine: addon_channels::Engine) -> Result<(), addon_channels::Error> {
    /// let namespace = Channel::manifest("tools", "{apiVersion: v1, kind: Namespace, metadata: {name: tools}}");
    /// engine.apply(&[namespace], &ApplyOptions::new()).await.into_result()?;
    /// # Ok(()) }
    /// ```
    pub async fn apply(&self, channels: &[Channel], options: &ApplyOptions) -> Report {
        let cx = self.context(options.concurrency);
        let mut agenda = Agenda::default();
        let mut errors = Vec::new();
        let label = async {
            let Some((name, labels)) = &options.node else { return Ok(()) };
            nodes::label(&Lock::waive(&cx.api), name, labels).await
        };
        let (labelled, passed) = tokio::join!(label, Box::pin(pass(&cx, channels, options, &mut agenda, &mut errors)));
        errors.extend(agenda.mistake.take().into_iter().chain(passed.err()).chain(labelled.err()));
        Report { addons: agenda.into_reports(), errors, warnings: cx.warnings() }
    }

    /// Tells which addons are due, from the records alone. [`Engine::diff`] tells what that would do to objects.
    ///
    /// ```no_run
    /// use addon_channels::{ApplyOptions, Channel, Outcome};
    ///
    /// # async fn example(engine: addon_channels::Engine) {
    /// let plan = engine.plan(&[Channel::url("addons/channel.yaml")], &ApplyOptions::new()).await;
    /// let due = plan.addons.iter().filter(|addon| addon.outcome == Outcome::Due).count();
    /// # }
    /// ```
    pub async fn plan(&self, channels: &[Channel], options: &ApplyOptions) -> Report {
        let cx = self.context(options.concurrency);
        let mut agenda = Agenda::default();
        let errors = match Box::pin(survey::take(&cx, channels)).await {
            Ok(survey) => {
                let error = agenda.tasks(&survey, options, cx.api.now()).err().or(agenda.mistake.take());
                let is_due =
                    |offer: &&Offer| options.chooses(&offer.addon.name) && due::decide(offer, false, options).applies();
                let due: Vec<_> = survey.offers.iter().filter(is_due).collect();
                origin::warn(&cx, &due);
                for offer in due {
                    if let Err(error) = Box::pin(origin::check(&cx, &survey, offer, options)).await
                        && let Some(place) = agenda.place(&offer.state.id)
                    {
                        agenda.items[place].report.fail(error);
                    }
                    let is_upgrade = offer.state.record.as_ref().is_some_and(|it| !it.same_release(&offer.record()));
                    if let Some(scope) = offer.addon.rolling_update
                        && is_upgrade
                    {
                        nodes::warn_beforehand(&cx, &offer.addon.name, scope).await;
                    }
                }
                survey.errors().into_iter().chain(error).collect()
            }
            Err(error) => vec![error],
        };
        Report { addons: agenda.into_reports(), errors, warnings: cx.warnings() }
    }
}

/// Takes the lock whenever there is work, and waits for health in between without it. The errors of channels that could
/// not be read are put in `unread`.
async fn pass(
    cx: &Context,
    channels: &[Channel],
    options: &ApplyOptions,
    agenda: &mut Agenda,
    unread: &mut Vec<Error>,
) -> Result<(), Error> {
    let mut needs_lock = Box::pin(look(cx, channels, options, agenda, unread)).await?;
    let mut running = FuturesUnordered::new();
    let mut ended = Vec::new();
    loop {
        if needs_lock {
            let mut turn = Box::pin(take_turn(cx, channels, options, agenda, unread));
            // Keep polling the waits. Otherwise their requests in flight would hold concurrency slots that the turn
            // needs.
            loop {
                tokio::select! {
                    outcome = &mut turn => break outcome?,
                    Some(wait) = running.next() => ended.push(wait),
                }
            }
        }
        running.extend(std::mem::take(&mut agenda.waits).into_iter().map(|awaited| waits::run(cx, awaited, options)));
        needs_lock = agenda.has_undo;
        if ended.is_empty() && !needs_lock {
            let Some(wait) = running.next().await else { return Ok(()) };
            ended.push(wait);
        }
        for wait in std::mem::take(&mut ended) {
            needs_lock |= wait.note(cx, agenda);
        }
    }
}

/// Surveys the cluster without the lock, and returns whether there is work that needs it.
async fn look(
    cx: &Context,
    channels: &[Channel],
    options: &ApplyOptions,
    agenda: &mut Agenda,
    unread: &mut Vec<Error>,
) -> Result<bool, Error> {
    let survey = survey::take(cx, channels).await?;
    *unread = survey.errors();
    let mut tasks = agenda.tasks(&survey, options, cx.api.now())?;
    if options.drift != Drift::Ignore {
        let current = tasks.iter().filter(|task| task.decision.as_ref().is_some_and(Decision::is_up_to_date));
        let current: Vec<_> = current.filter_map(|task| task.offer).collect();
        agenda.drifted = Box::pin(drift::find(cx, &current, &survey, options)).await;
        tasks = agenda.tasks(&survey, options, cx.api.now())?;
    }
    if tasks.iter().any(Task::needs_lock) {
        return Ok(true);
    }
    for task in tasks.iter().filter(|task| task.action == Action::Wait) {
        agenda.await_rollout(task.place, task.addon.clone(), false);
    }
    Ok(false)
}

async fn take_turn(
    cx: &Context,
    channels: &[Channel],
    options: &ApplyOptions,
    agenda: &mut Agenda,
    unread: &mut Vec<Error>,
) -> Result<(), Error> {
    let (locked, survey) = Locked::with_survey(cx, channels).await?;
    *unread = survey.errors();
    let outcome = turn::run(&locked, survey, agenda, options).await;
    locked.release().await;
    outcome
}
