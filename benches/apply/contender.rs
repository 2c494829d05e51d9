//! The ways to apply a release, and what each costs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use reqwest::blocking::Client;

use crate::lab::{Call, Case, Release, Sent, programs};
use crate::latency;

const GNU_TIME: &str = "/usr/bin/time";
/// kOps sends 20 requests a second at most, and needs most of this for 10,000 objects.
const DEADLINE: Duration = Duration::from_secs(1800);
const LIMIT_CONNECTIONS: usize = 8;

pub enum Contender {
    Channels(PathBuf),
    Kops(PathBuf),
    Kubectl,
    Limit,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub seconds: f64,
    pub peak_kib: Option<u32>,
    pub requests: usize,
    /// Writes and deletions of the addons' own objects.
    pub written: usize,
}

/// How a contender reaches the API server.
pub struct Route {
    url: String,
    kubeconfig: PathBuf,
    /// In bytes. Only a route with an added round trip counts them.
    pub received: Arc<AtomicUsize>,
}

impl Route {
    pub fn to(case: &Case, added_round_trip: Option<Duration>) -> Self {
        let direct = &case.cluster.url;
        let received = Arc::<AtomicUsize>::default();
        let url =
            added_round_trip.map_or_else(|| direct.clone(), |delay| latency::relay(direct, delay, received.clone()));
        let kubeconfig = case.write("kubeconfig", fs::read_to_string(case.kubeconfig()).unwrap().replace(direct, &url));
        Self { url, kubeconfig, received }
    }
}

impl Contender {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Channels(_) => "channels",
            Self::Kops(_) => "kOps",
            Self::Kubectl => "kubectl",
            Self::Limit => "limit",
        }
    }

    pub fn keeps_records(&self) -> bool {
        matches!(self, Self::Channels(_) | Self::Kops(_))
    }

    pub fn measure(&self, case: &Case, route: &Route, release: &Release) -> Sample {
        let addons = release.entries();
        case.publish_all(&addons.iter().collect::<Vec<_>>());
        let mark = case.cluster.mark();
        let (elapsed, peak_kib) = match self {
            Self::Channels(binary) | Self::Kops(binary) => {
                time_program(case, route, binary, &["apply", "channel", &case.url, "--yes"])
            }
            Self::Kubectl => {
                let mut args = vec!["apply", "--server-side", "--force-conflicts", "--field-manager=kops"];
                args.extend(addons.iter().flat_map(|addon| ["-f", addon.path()]));
                time_program(case, route, &programs::find("kubectl"), &args)
            }
            Self::Limit => (time_bare_requests(case, route, release), None),
        };
        let requests = case.cluster.requests_since(mark);
        self.check(case, release);
        // Records are on Namespaces and revisions in Secrets; the generated addons have neither.
        let is_object_write = |sent: &&Sent| sent.is_write() && !["namespaces", "secrets"].contains(&&*sent.resource);
        let written = requests.iter().filter(is_object_write).count();
        Sample { seconds: elapsed.as_secs_f64(), peak_kib, requests: requests.len(), written }
    }

    /// A time counts only if all is there and, of those that prune, nothing more.
    fn check(&self, case: &Case, release: &Release) {
        let mut wanted: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for object in release.objects() {
            let names = wanted.entry(case.api.try_collection(object).unwrap()).or_default();
            names.insert(object["metadata"]["name"].to_string());
        }
        for (collection, wanted) in wanted {
            let listed = case.api.list(&format!("{collection}?labelSelector=addon.kops.k8s.io/name"));
            let live: BTreeSet<_> = listed.iter().map(|object| object["metadata"]["name"].to_string()).collect();
            let right = if self.keeps_records() { live == wanted } else { live.is_superset(&wanted) };
            assert!(right, "{} got {collection} wrong: {:?}", self.name(), live.symmetric_difference(&wanted).next());
        }
    }
}

/// Memory is measured only where GNU time is installed.
pub fn time_program(case: &Case, route: &Route, program: &Path, args: &[&str]) -> (Duration, Option<u32>) {
    let call = if cfg!(target_os = "linux") && Path::new(GNU_TIME).exists() {
        Call::of(GNU_TIME, &["--format=%M", "--output=peak", program.to_str().unwrap()]).args(args)
    } else {
        Call::of(program, args)
    };
    let call = call.env("KUBECONFIG", &route.kubeconfig).in_dir(case.dir());
    let start = Instant::now();
    let mut running = call.start();
    while running.is_running() && start.elapsed() < DEADLINE {
        thread::sleep(Duration::from_millis(1));
    }
    let elapsed = start.elapsed();
    running.output().succeeds();
    (elapsed, fs::read_to_string(case.dir().join("peak")).ok().and_then(|peak| peak.trim().parse().ok()))
}

fn time_bare_requests(case: &Case, route: &Route, release: &Release) -> Duration {
    let client = Client::builder().no_proxy().http1_only().tls_danger_accept_invalid_certs(true).build().unwrap();
    let requests = release.objects().map(|object| {
        let request = client.patch(format!("{}{}?fieldManager=kops&force=true", route.url, case.api.path(object)));
        request.bearer_auth("channels").header("content-type", "application/apply-patch+yaml").body(object.to_string())
    });
    let queue = Mutex::new(requests.collect::<Vec<_>>().into_iter());
    let next = || queue.lock().unwrap().next();
    let start = Instant::now();
    thread::scope(|scope| {
        for _ in 0..LIMIT_CONNECTIONS {
            scope.spawn(|| {
                while let Some(request) = next() {
                    request.send().and_then(|reply| reply.error_for_status()?.bytes()).unwrap();
                }
            });
        }
    });
    start.elapsed()
}
