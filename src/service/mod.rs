//! The loop behind `serve` and `apply channel --interval`, with its probes, metrics, log and Events.

mod events;
mod log;
mod metrics;
pub(crate) mod mirror;
mod notice;
mod probes;
mod schedule;
mod signals;
mod status;
mod systemd;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub(crate) use self::events::EventRecorder;
use self::log::Log;
pub(crate) use self::log::{OBJECTS_TARGET, waiting};
pub(crate) use self::notice::{Notice, Topic, notices, notices_of_addon, notices_of_call, release, short_hash};
use self::schedule::Schedule;
pub(crate) use self::signals::Signals;
use self::status::ServiceStatus;
use crate::cluster::Kubeconfig;
use crate::engine::{ApplyOptions, Engine};
use crate::error::Error;
use crate::report::{AddonReport, Outcome, Report, WaitingFor};
use crate::source::{Channel, Sources, VerifyKey};

/// A pass counts as stuck if it makes no progress for this long plus its health timeout. This is longer than the
/// longest wait for the lock.
const STALL_LIMIT: Duration = Duration::from_secs(20 * 60);

/// One pass waits for health for one interval, or for this long if that is longer. The next pass continues the wait.
const SHORTEST_WAIT: Duration = Duration::from_secs(10);

/// What the loop does.
pub(crate) struct Job {
    pub kubeconfig: Kubeconfig,
    pub channels: Vec<Channel>,
    /// Read for each pass, so that the key can be replaced without a restart.
    pub verify_key: Option<PathBuf>,
    pub allow_unsigned: bool,
    pub options: ApplyOptions,
    /// Whether to apply. If false, the loop only plans.
    pub write: bool,
    pub interval: Duration,
    /// Called with the report of each pass that has something new to log.
    pub show: Box<dyn Fn(&Report)>,
}

/// Answers probes, and repeats `job` if there is one, until a signal says stop.
pub(crate) async fn run(job: Option<Job>, listen: SocketAddr) -> Result<(), Error> {
    let wait = job.as_ref().and_then(|job| job.options.wait).unwrap_or_default();
    let status = Arc::new(ServiceStatus::new(STALL_LIMIT.saturating_add(wait)));
    let stop = CancellationToken::new();
    let wake = Notify::new();
    let signals = Signals::new()?.with_hangup(&wake)?;
    let address = probes::start(listen, status.clone()).await?;
    tracing::info!("channels {} started; probes and metrics are on http://{address}", env!("CARGO_PKG_VERSION"));

    let work = async {
        let Some(job) = job else {
            tracing::info!("this is not a control-plane node, so there is nothing to do");
            status.idle();
            systemd::ready(&status.summary());
            return stop.cancelled().await;
        };
        systemd::ready(&status.summary());
        Service::new(job, status.clone(), stop.clone()).repeat(&wake).await;
    };
    let drain = || {
        tracing::info!("stopping, once the writes in flight have finished");
        systemd::stopping();
        stop.cancel();
    };
    // Both run in one task, so that anything that blocks the loop also stops the watchdog pings, and systemd notices.
    tokio::select! {
        ended = signals.guard(work, drain) => ended,
        never = systemd::feed_watchdog(|| status.is_alive(Instant::now())) => match never {},
    }
}

struct Service {
    job: Job,
    status: Arc<ServiceStatus>,
    stop: CancellationToken,
    /// Kept across passes, so that the stores' clients and cached channels are reused.
    sources: Sources,
    /// The context and server of the last pass.
    cluster: String,
    schedule: Schedule,
    log: Log,
    recorder: EventRecorder,
}

impl Service {
    fn new(mut job: Job, status: Arc<ServiceStatus>, stop: CancellationToken) -> Self {
        job.options.longest_wait = Some(job.interval.max(SHORTEST_WAIT));
        Self {
            schedule: Schedule::new(job.interval),
            job,
            status,
            stop,
            sources: Sources::default(),
            cluster: String::new(),
            log: Log::default(),
            recorder: EventRecorder::default(),
        }
    }

    async fn repeat(mut self, wake: &Notify) {
        loop {
            self.pass().await;
            let pause = self.schedule.pause(fastrand::f64());
            self.status.expect_progress_after(pause);
            tokio::select! {
                biased;
                () = self.stop.cancelled() => return,
                () = wake.notified() => self.schedule.reset_backoff(),
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    async fn pass(&mut self) {
        let start = Instant::now();
        self.status.expect_progress_after(Duration::ZERO);
        self.job.options.backing_off = self.schedule.backing_off(start);
        // Connecting can be cancelled, because a credential plugin may take a long time.
        let Some(engine) = self.stop.clone().run_until_cancelled_owned(self.connect()).await else { return };
        let Job { channels, options, .. } = &self.job;
        let report = match &engine {
            Ok(engine) if self.job.write => engine.apply(channels, options).await,
            Ok(engine) => engine.plan(channels, options).await,
            Err(error) => Report { errors: vec![error.clone()], ..Report::default() },
        };
        self.schedule.record_pass(&report, &options.backing_off, Instant::now());
        self.use_up_reapply(&report);

        self.status.record_pass(&report, start.elapsed());
        systemd::status(&self.status.summary());
        let notices = notices(&report);
        if self.log.write(&report, &notices) {
            (self.job.show)(&report);
        }
        tracing::debug!("the pass took {:.3} s: {}", start.elapsed().as_secs_f64(), self.status.summary());
        if self.job.write
            && let Ok(engine) = &engine
        {
            self.recorder.record(engine, &notices).await;
        }
    }

    /// `--reapply` applies each addon once. On every pass, it would keep reinstalling releases that were rolled back.
    fn use_up_reapply(&mut self, report: &Report) {
        let options = &mut self.job.options;
        if !options.reapply || report.addons.is_empty() {
            return;
        }
        let is_still_to_come = |addon: &&AddonReport| {
            addon.outcome == Outcome::Due
                || addon.waiting.as_ref().is_some_and(|it| it.waits_for == WaitingFor::Dependency)
        };
        let (to_come, done): (Vec<_>, Vec<_>) = report.addons.iter().partition(is_still_to_come);
        options.reapplied.extend(done.into_iter().map(|addon| addon.name.clone()));
        options.reapply = !to_come.is_empty();
    }

    /// Each pass has a new client, so that a changed kubeconfig takes effect.
    async fn connect(&mut self) -> Result<Engine, Error> {
        let status = self.status.clone();
        let mut engine = Engine::connect(&self.job.kubeconfig).await?.on_event(move |event| {
            status.expect_progress_after(Duration::ZERO);
            log::progress(event);
        });
        if self.cluster != engine.cluster {
            self.cluster.clone_from(&engine.cluster);
            tracing::info!("using {}", self.cluster);
        }
        // A pipe can be read only once, so a key that came from one is kept.
        let is_pipe = |path: &PathBuf| path.exists() && !path.is_file();
        if let Some(path) = self.job.verify_key.as_ref().filter(|it| self.sources.verify_key.is_none() || !is_pipe(it))
        {
            self.sources.verify_key = Some(VerifyKey::from_file(path)?);
        }
        engine.sources = self.sources.clone();
        engine.cancel = self.stop.clone();
        Ok(engine.allow_unsigned(self.job.allow_unsigned))
    }
}
