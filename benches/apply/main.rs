//! `make bench`: times `channels` beside kubectl and the API server's own limit, each on a fresh control plane.

#[path = "../../tests/lab/mod.rs"]
mod lab;

mod contender;
mod latency;
mod nodes;

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use clap::Parser;

use contender::{Contender, Route, Sample};
use lab::{Case, Options, Release, workloads};

const ROUND_TRIP: Duration = Duration::from_millis(20);
/// The API server is busy with its OpenAPI documents after it starts, and after CRDs change.
const SETTLING: Duration = Duration::from_secs(2);

/// Times channels on generated releases. "limit" is one ready-made apply request per object, eight at a time.
#[derive(Parser)]
#[command(bin_name = "make bench ARGS=")]
struct Flags {
    /// `addons` (install, upgrade, nothing due, one object changed), `latency` (20 ms more round-trip time), `nodes`
    /// (a rollout on up to 5,000 Nodes), or a number of objects to install
    #[arg(default_values = ["addons", "latency", "1000", "10000", "nodes"], value_parser = Workload::parse)]
    workloads: Vec<Workload>,
    /// Runs to take the median of [default: 3; 1 for latency and for more than 1,000 objects]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    runs: Option<u16>,
    /// The binary to time, in place of this build's
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// kOps' own channels binary, to time as well
    #[arg(long, value_name = "PATH")]
    kops: Option<PathBuf>,
    /// Contenders to leave out
    #[arg(long, value_delimiter = ',', value_parser = ["channels", "kubectl", "limit"])]
    without: Vec<String>,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Workload {
    Addons,
    Latency,
    Nodes,
    Objects(usize),
}

/// A release to apply on top of the steps before it.
struct Step {
    name: String,
    release: Release,
    /// kubectl and the limit keep no record, so they have no way to skip work.
    needs_records: bool,
}

impl Workload {
    fn parse(text: &str) -> Result<Self, &'static str> {
        match (text, text.parse()) {
            ("addons", _) => Ok(Self::Addons),
            ("latency", _) => Ok(Self::Latency),
            ("nodes", _) => Ok(Self::Nodes),
            (_, Ok(count @ 1..)) => Ok(Self::Objects(count)),
            _ => Err("expected addons, latency, nodes or a number of objects"),
        }
    }

    fn steps(self) -> Vec<Step> {
        let step = |name: &str, release, needs_records| Step { name: name.into(), release, needs_records };
        match self {
            Self::Addons => vec![
                step("install", workloads::addons(1, "info"), false),
                step("upgrade", workloads::addons(2, "info"), false),
                step("nothing due", workloads::addons(2, "info"), true),
                step("one object changed", workloads::addons(2, "debug"), true),
            ],
            Self::Latency => vec![
                step("install, +20 ms", workloads::addons(1, "info"), false),
                step("upgrade, +20 ms", workloads::addons(2, "info"), false),
            ],
            Self::Nodes => Vec::new(),
            Self::Objects(count) => vec![step("install, bulk", workloads::bulk(count), false)],
        }
    }

    fn default_runs(self) -> u16 {
        if matches!(self, Self::Addons | Self::Objects(..=1000)) { 3 } else { 1 }
    }
}

fn main() {
    let flags = Flags::parse();
    let absolute = |path: PathBuf| std::path::absolute(path).unwrap();
    let binary = flags.binary.map_or_else(lab::binary, absolute);
    let mut contenders = vec![Contender::Channels(binary.clone())];
    contenders.extend(flags.kops.map(absolute).map(Contender::Kops));
    contenders.extend([Contender::Kubectl, Contender::Limit]);
    contenders.retain(|contender| !flags.without.iter().any(|name| name == contender.name()));

    let (large, timed): (Vec<_>, Vec<_>) = flags.workloads.into_iter().partition(|it| *it == Workload::Nodes);
    if !large.is_empty() {
        nodes::run(&binary);
    }
    if !timed.is_empty() {
        print_row([
            "WORKLOAD",
            "OBJECTS",
            "CONTENDER",
            "SECONDS",
            "RANGE",
            "x LIMIT",
            "PEAK MiB",
            "REQUESTS",
            "WRITTEN",
        ]);
    }
    for workload in timed {
        let steps = workload.steps();
        let mut samples = vec![vec![Vec::new(); contenders.len()]; steps.len()];
        // Contenders take turns, so that a change in the machine's load falls on all of them.
        for _ in 0..flags.runs.unwrap_or(workload.default_runs()) {
            for (column, contender) in contenders.iter().enumerate() {
                // One request at a time, it would take longer than all the rest together.
                if matches!((contender, workload), (Contender::Kubectl, Workload::Objects(1001..))) {
                    continue;
                }
                let case = Case::private(Options { durable: true, ..Options::default() });
                let route = Route::to(&case, (workload == Workload::Latency).then_some(ROUND_TRIP));
                for (row, step) in steps.iter().enumerate() {
                    if contender.keeps_records() || !step.needs_records {
                        sleep(SETTLING);
                        samples[row][column].push(contender.measure(&case, &route, &step.release));
                    }
                }
            }
        }
        for (step, samples) in steps.iter().zip(samples) {
            print_step(step, contenders.iter().zip(samples).filter(|(_, runs)| !runs.is_empty()).collect());
        }
    }
}

/// Each row is the run with the median time, but has the highest peak of memory.
fn print_step(step: &Step, mut results: Vec<(&Contender, Vec<Sample>)>) {
    for (_, runs) in &mut results {
        runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    }
    let median = |runs: &[Sample]| runs[runs.len() / 2];
    let limit =
        results.iter().find(|(contender, _)| matches!(contender, Contender::Limit)).map(|(_, runs)| median(runs));
    for (contender, runs) in &results {
        let (sample, peak) = (median(runs), runs.iter().filter_map(|run| run.peak_kib).max());
        print_row([
            &step.name,
            &step.release.objects().count().to_string(),
            contender.name(),
            &format!("{:.3}", sample.seconds),
            &format!("{:.2}-{:.2}", runs[0].seconds, runs[runs.len() - 1].seconds),
            &limit.map_or("-".into(), |limit| format!("{:.2}", sample.seconds / limit.seconds)),
            &peak.map_or("-".into(), |kib| format!("{:.1}", f64::from(kib) / 1024.0)),
            &sample.requests.to_string(),
            &sample.written.to_string(),
        ]);
    }
}

fn print_row([workload, objects, contender, seconds, range, ratio, peak, requests, written]: [&str; 9]) {
    println!(
        "{workload:18} {objects:>7}  {contender:9} {seconds:>8} {range:>12} {ratio:>8} {peak:>9} {requests:>9} {written:>8}"
    );
}
