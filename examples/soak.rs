//! `make soak`: three services under new releases, rollbacks, removals, kills, API server restarts and injected faults.
//!
//! Usage: `soak BINARY [PASSES] [MIB]`. The first service is never killed; its passes are counted, and its memory must
//! stay flat. No service may ever take more than `MIB`.

#[path = "../tests/lab/mod.rs"]
mod lab;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use lab::{Addon, Call, Case, Fault, Options, Reply, Running, Server, Service, until, within};
use serde_json::{Value, json};

const ADDONS: usize = 4;
const LASTING_MAPS: usize = 10;
const PASSES_PER_RELEASE: u64 = 10;
/// The last addon is also rolled back or removed, after every so many releases.
const RELEASES_PER_COMMAND: u64 = 3;
const KILLS: u64 = 6;
const RESTARTS: u64 = 3;
const ALLOWED_GROWTH_MIB: f64 = 2.0;
const TIME_PER_PASS: Duration = Duration::from_millis(1500);

const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

static FAULTY: AtomicBool = AtomicBool::new(true);
static FAULTS: AtomicU64 = AtomicU64::new(0);

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let binary =
        std::fs::canonicalize(arguments.first().expect("usage: soak BINARY [PASSES] [MIB]")).expect("no such binary");
    let passes = arguments.get(1).map_or(1000, |text| text.parse::<u64>().expect("PASSES is a number")).max(40);
    let limit: f64 = arguments.get(2).map_or(30.0, |text| text.parse().expect("MIB is a number"));

    let case = Case::private(Options::default());
    let mut addons: Vec<_> = (0..ADDONS).map(|_| Tracked::new(case.sibling())).collect();
    addons[ADDONS - 1].is_steered = true;
    publish(&case, &addons);
    let root = case.dir().to_owned();
    let store = Server::start(
        move |request| if strikes(50) { Reply::new(503, "") } else { Reply::file(&root, request.path()) },
    );
    let proxy = case.proxy(|_| strikes(40).then(fault));
    let serve = || {
        let call = Call::of(&binary, &["serve", "--interval=50ms", &format!("--channels={}/channel.yaml", store.url)]);
        call.env("KUBECONFIG", &proxy.kubeconfig).serve()
    };
    let mut services = [(); 3].map(|()| serve());

    let (start, mut memory, mut peak) = (Instant::now(), Vec::new(), 0f64);
    let (mut releases, mut kills, mut restarts, mut takeovers) = (0, 0, 0, Vec::new());
    let mut command: Option<Running> = None;
    let mut commands = BTreeMap::new();
    while let done = services[0].passes()
        && done < passes
    {
        assert!(start.elapsed() < TIME_PER_PASS * passes.max(400) as u32, "out of time after {done} passes");
        if releases < done / PASSES_PER_RELEASE {
            releases += 1;
            addons[fastrand::usize(..ADDONS)].offered += 1;
            publish(&case, &addons);
            if releases % RELEASES_PER_COMMAND == 0 && command.as_mut().is_none_or(|last| !last.is_running()) {
                let verb = if fastrand::u8(..3) == 0 { "remove" } else { "rollback" };
                let call = Call::of(&binary, &[verb, &addons[ADDONS - 1].case.name, "--yes"]);
                let ended =
                    command.replace(call.env("KUBECONFIG", &proxy.kubeconfig).start()).map(|mut last| last.wait());
                if let Some(ended) = ended {
                    assert!(matches!(ended.code, Some(0 | 1)), "{ended}");
                    let said = ["Rolled back", "Removed"].into_iter().find(|word| ended.stdout.contains(word));
                    *commands.entry(said.unwrap_or("refused or failed")).or_insert(0) += 1;
                }
            }
            if kills < done * (KILLS + 1) / passes {
                let holder = within(Duration::from_secs(1), || (1..3).find(|node| holds_lock(&case, &services[*node])));
                let victim = &mut services[holder.unwrap_or(1)];
                victim.signal("KILL").wait();
                let killed = Instant::now();
                if holds_lock(&case, victim) {
                    // The lock is taken only for work, and the victim may have finished its own.
                    addons[0].offered += 1;
                    publish(&case, &addons);
                    until("the lock is taken over", || !holds_lock(&case, victim));
                    takeovers.push(killed.elapsed().as_secs_f64());
                }
                *victim = serve();
                kills += 1;
            } else if restarts < done * (RESTARTS + 1) / passes {
                within(Duration::from_secs(1), || (!case.lock_holder().is_empty()).then_some(()));
                case.cluster.start_api_server();
                restarts += 1;
            }
        }
        for addon in &mut addons {
            addon.check();
        }
        memory.push((done, mebibytes(&services[0], "VmRSS")));
        peak = services.iter().map(|service| mebibytes(service, "VmHWM")).fold(peak, f64::max);
        std::thread::sleep(Duration::from_millis(100));
    }

    FAULTY.store(false, Relaxed);
    command.iter_mut().for_each(|last| _ = last.wait());
    addons[ADDONS - 1].offered += 1;
    publish(&case, &addons);
    until("the last releases are recorded", || addons.iter().all(|addon| case.is_recorded(&addon.release())));
    until("no journal is unfinished", || {
        case.api.list(&format!("{SECRETS}?labelSelector=channels/unfinished")).iter().all(is_only_watched)
    });
    services.iter().for_each(Service::wait_ready);
    addons.iter_mut().for_each(Tracked::check_settled);
    let quarters = [0, 1, 2, 3].map(|quarter| {
        let samples = memory.iter().filter(|(done, _)| done * 4 / passes == quarter);
        samples.map(|(_, resident)| *resident).fold(0f64, f64::max)
    });
    println!("Passes of the first service: {passes}, in {} s", start.elapsed().as_secs());
    println!("Releases: {releases}; kills: {kills}; API server restarts: {restarts}");
    println!("Rollbacks and removals: {commands:?}");
    println!("Seconds until a killed holder's lock was taken over: {takeovers:.1?}");
    println!("Injected faults: {}; checks of the cluster, all good: {}", FAULTS.load(Relaxed), memory.len());
    println!("Its resident memory, the most in each quarter of the run: {quarters:.1?} MiB");
    println!("Peak of any service: {peak:.1} MiB");
    assert!(quarters[3] <= quarters[1] + ALLOWED_GROWTH_MIB, "memory grows");
    assert!(peak <= limit, "more than {limit} MiB");
    for service in &mut services {
        service.signal("TERM").wait().succeeds();
    }
}

/// No controller runs here, so the watch of an upgraded DaemonSet never ends. That keeps its journal listed.
fn is_only_watched(journal: &Value) -> bool {
    let header = journal["metadata"]["annotations"]["channels/journal"].as_str().unwrap_or_default();
    let head = &serde_json::from_str::<Value>(header).unwrap_or_default()["head"];
    head["followUp"].is_object()
        && head["open"].is_null()
        && head["isWriting"] == false
        && head["rechecks"] == json!([])
}

/// An addon, and what has been seen of it.
struct Tracked {
    case: Case,
    /// The number of the release that the channel offers.
    offered: u64,
    recorded: u64,
    /// Whether it is rolled back and removed, so that it may go back.
    is_steered: bool,
    /// The UID and the release of each object that every release has.
    seen: BTreeMap<String, (Value, u64)>,
}

impl Tracked {
    fn new(case: Case) -> Self {
        // It has the addon's labels but another writer, so no prune may take it.
        case.api.create(&case.config_map("lasting-stranger", "0"), "operator");
        Self { case, offered: 1, recorded: 0, is_steered: false, seen: BTreeMap::new() }
    }

    /// Changes every object, adds one, and drops the one that the last release added.
    fn release(&self) -> Addon {
        let number = self.offered.to_string();
        let names = (0..LASTING_MAPS).map(|index| format!("lasting-{index}")).chain([format!("only-in-{number}")]);
        let mut objects: Vec<_> = names.map(|name| self.case.config_map(&name, &number)).collect();
        let containers = json!([{"name": "main", "image": format!("example.org/agent:{number}")}]);
        objects.push(self.case.workload("DaemonSet", "agent", json!({"containers": containers})));
        self.case
            .addon(&objects.iter().collect::<Vec<_>>())
            .with("id", number)
            .pruning(&["ConfigMap", "apps/DaemonSet"])
    }

    /// Nothing is lost, nothing goes back, and the record is not ahead. Returns the number of ConfigMaps.
    fn check(&mut self) -> usize {
        if self.is_steered {
            return self.check_whole();
        }
        // The record is read first, so that work going on meanwhile can only put the objects ahead of it.
        let recorded = self.case.record().map_or(0, |record| number(&record["id"]));
        assert!(recorded >= self.recorded, "the record of {} went back to {recorded}", self.case.name);
        self.recorded = recorded;
        let maps = self.case.api.list(&format!("/api/v1/namespaces/{}/configmaps", self.case.ns));
        let agent = self.case.api.get(&self.case.workload("DaemonSet", "agent", json!({})));
        let releases = maps.iter().map(|map| (map, &map["data"]["key"]));
        let mut now = BTreeMap::new();
        for (object, release) in
            releases.chain(agent.iter().map(|it| (it, &it["spec"]["template"]["spec"]["containers"][0]["image"])))
        {
            let (name, release) = (object["metadata"]["name"].as_str().unwrap(), number(release));
            assert!(
                release >= recorded || name == "lasting-stranger",
                "{name} is at {release}, and the record at {recorded}"
            );
            if !name.starts_with("only-in") {
                now.insert(name.to_owned(), (object["metadata"]["uid"].clone(), release));
            }
        }
        assert!(recorded == 0 || now.len() == LASTING_MAPS + 2, "objects of {} are missing: {now:?}", self.case.name);
        for (name, (uid, release)) in &self.seen {
            assert!(now.get(name).is_some_and(|it| it.0 == *uid && it.1 >= *release), "{name} was lost or went back");
        }
        self.seen = now;
        maps.len()
    }

    /// Whenever its journal has no open entry, its objects are those of its record, no more and no less.
    fn check_whole(&self) -> usize {
        let api = &self.case.api;
        let journal = || {
            api.list(&format!("{SECRETS}?labelSelector=channels/journal={}", self.case.name)).pop().unwrap_or_default()
        };
        let (before, record) = (journal(), self.case.record());
        let maps = api.list(&format!("/api/v1/namespaces/{}/configmaps", self.case.ns));
        let header: Value =
            serde_json::from_str(before["metadata"]["annotations"]["channels/journal"].as_str().unwrap_or("{}"))
                .unwrap();
        if header["head"]["open"].is_null() && journal() == before && self.case.record() == record {
            let own = maps.iter().filter(|map| map["metadata"]["name"] != "lasting-stranger");
            let found: Vec<_> = own.map(|map| number(&map["data"]["key"])).collect();
            let expected = record.map(|record| vec![number(&record["id"]); LASTING_MAPS + 1]).unwrap_or_default();
            assert_eq!(found, expected, "{} is not whole", self.case.name);
            assert_eq!(maps.len(), found.len() + 1, "the stranger was deleted");
        }
        maps.len()
    }

    fn check_settled(&mut self) {
        assert_eq!(self.check(), LASTING_MAPS + 2, "{} has too much or too little", self.case.name);
    }
}

/// The number at the end of a string.
fn number(text: &Value) -> u64 {
    text.as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap()
}

fn publish(case: &Case, addons: &[Tracked]) {
    let releases: Vec<_> = addons.iter().map(Tracked::release).collect();
    case.publish_all(&releases.iter().collect::<Vec<_>>());
}

fn strikes(one_in: u32) -> bool {
    let strikes = FAULTY.load(Relaxed) && fastrand::u32(..one_in) == 0;
    FAULTS.fetch_add(strikes.into(), Relaxed);
    strikes
}

/// The faults that cost seconds are rare, to keep the run short.
fn fault() -> Fault {
    match fastrand::u32(..200) {
        0 => Fault::Hang,
        1..10 => Fault::Status(429),
        10..60 => Fault::Status(500),
        60..100 => Fault::Status(503),
        100..150 => Fault::Reset,
        _ => Fault::LostReply,
    }
}

fn holds_lock(case: &Case, service: &Service) -> bool {
    case.lock_holder().contains(&format!("_{}_", service.id()))
}

fn mebibytes(service: &Service, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", service.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).expect("a service has died");
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}
