//! Random clusters: three addons in two channels, users' copies and resources, damaged files and failing reads.
//!
//! After each step, nothing that a release did not write has been deleted or changed, and every addon still has its
//! objects. After each sound upgrade, what kOps would rightly prune is gone. `CLUSTERS=200` plays more of them, and
//! `FIRST_CLUSTER=N` starts at another seed.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{CRD, bare, kubectl_apply, renamed};
use crate::lab::{Addon, Case, Fault, Options, Output, addon_object, forget_records, merged, render};

const STEPS: usize = 16;
const KINDS: [&str; 6] = ["ConfigMap", "Secret", "Service", "apps/Deployment", "Namespace", CRD];
/// The channel of each addon.
const FILES: [&str; 3] = ["platform.yaml", "platform.yaml", "team.yaml"];

struct World {
    case: Case,
    rng: Rng,
    /// By addon, what its channel offers.
    offers: [Option<Addon>; 3],
    /// By addon, whether its last command failed, and so may have left it half-way.
    is_unsettled: [bool; 3],
    /// The objects of each release, by its hash.
    releases: HashMap<String, Vec<Value>>,
    /// What users made, as they left it.
    theirs: Vec<Value>,
    /// A user's Secret that the addons may come to declare too.
    found: Value,
    /// The addons whose Service a user's webhook calls.
    called: Vec<usize>,
    story: Vec<String>,
}

fn key(object: &Value) -> String {
    format!("{} {}", object["kind"], object["metadata"]["name"])
}

impl World {
    fn new(case: Case, seed: u64) -> Self {
        let found =
            kubectl_apply(&case, &bare(&case.object("v1", "Secret", "found", json!({"data": {"theirs": "eA=="}}))));
        let (offers, is_unsettled, releases, theirs, called, story) = Default::default();
        let world =
            Self { case, rng: Rng::with_seed(seed), offers, is_unsettled, releases, theirs, found, called, story };
        world.publish();
        world
    }

    fn name(&self, addon: usize) -> String {
        format!("{addon}.{}", self.case.name)
    }

    fn recorded(&self, addon: usize) -> &[Value] {
        let record = self.case.record_of("kube-system", &self.name(addon));
        record.map_or(&[], |record| &self.releases[record["manifestHash"].as_str().unwrap()])
    }

    fn publish(&self) {
        for file in FILES {
            let offered =
                self.offers.iter().zip(FILES).filter(|(_, own)| *own == file).filter_map(|(it, _)| it.as_ref());
            self.case.write_channel(file, &offered.collect::<Vec<_>>());
        }
    }

    /// A random part of all that the addon may have.
    fn objects(&mut self, addon: usize) -> Vec<Value> {
        let (case, step, app) = (&self.case, self.story.len().to_string(), format!("app-{addon}"));
        // No controller finishes the deletion of a Namespace here, so its name cannot be used again.
        let namespace = self.recorded(addon).iter().find(|object| object["kind"] == "Namespace").cloned();
        let namespace = namespace
            .unwrap_or_else(|| case.cluster_object("v1", "Namespace", &format!("{}-{step}", case.ns), json!({})));
        let service = json!({"spec": {"selector": {"app": app}, "ports": [{"port": 443}]}});
        let mut objects = vec![
            case.config_map(&format!("settings-{addon}"), &step),
            case.config_map(&format!("settings-{addon}-{step}"), &step),
            case.object("v1", "Secret", &format!("token-{addon}"), json!({"data": {"key": "eQ=="}})),
            case.object("v1", "ConfigMap", "shared", json!({"data": {&app: step}})),
            case.object("v1", "Secret", "found", json!({"data": {&app: "eQ=="}})),
            case.object("v1", "Service", &app, service),
            case.workload("Deployment", &app, json!({})),
            case.crd(&format!("Kind{addon}"), &["v1"]),
            namespace,
        ];
        objects.retain(|_| self.rng.u8(..5) < 3);
        objects.push(case.config_map(&format!("version-{addon}"), &step));
        let labels = addon_object(&self.name(addon), &json!({}), json!({}));
        objects.iter().map(|object| merged(object, labels.clone())).collect()
    }

    fn offer(&mut self, addon: usize) -> Addon {
        let objects = self.objects(addon);
        let release = Addon::new(&self.name(addon), &render(&objects.iter().collect::<Vec<_>>())).pruning(&KINDS);
        self.releases.insert(release.hash().into(), objects);
        release
    }

    /// Runs a command, perhaps while one sort of read fails. Returns whether it ran undisturbed and succeeded.
    fn run(&mut self, addon: usize, args: &[&str]) -> bool {
        let reads = [
            "/configmaps",
            "/secrets",
            "/namespaces",
            "/deployments",
            "configurations",
            "/kind0s",
            "/kind1s",
            "/kind2s",
        ];
        let failing = (self.rng.u8(..4) == 0).then(|| reads[self.rng.usize(..reads.len())]);
        let status = if self.rng.u8(..8) == 0 { 500 } else { 403 };
        let proxy = self.case.proxy(move |request| {
            let fails = request.method == "GET" && failing.is_some_and(|end| request.path().ends_with(end));
            fails.then_some(Fault::Status(status))
        });
        let output: Output = self.case.call(args).args(&["--yes"]).env("KUBECONFIG", &proxy.kubeconfig).run();
        self.story.push(format!("{output}with {status} for {failing:?}"));
        assert!(matches!(output.code, Some(0 | 1)), "{output}");
        self.is_unsettled[addon] = output.code != Some(0) || self.is_unsettled[addon] && failing.is_some();
        output.code == Some(0) && failing.is_none()
    }

    fn apply(&mut self, addon: usize) -> bool {
        let only = format!("--addon={}", self.name(addon));
        self.run(addon, &["apply", "channel", FILES[addon], &only])
    }

    fn upgrade(&mut self, addon: usize) -> Result<usize, String> {
        let before = self.recorded(addon).to_vec();
        self.offers[addon] = Some(self.offer(addon));
        self.publish();
        if !self.apply(addon) {
            return Ok(0);
        }
        let dropped: Vec<_> = before.iter().filter(|object| self.is_free(addon, object)).collect();
        match dropped.iter().find(|object| self.case.api.exists(object)) {
            Some(object) => Err(format!("{} was not pruned", key(object))),
            None => Ok(dropped.len()),
        }
    }

    /// Whether the addon's `object` is one that no addon and no user has any use for.
    fn is_free(&self, addon: usize, object: &Value) -> bool {
        let offered = self.offers.iter().flatten().flat_map(|offer| &self.releases[offer.hash()]);
        let is_declared = offered.chain((0..3).flat_map(|addon| self.recorded(addon))).any(|it| key(it) == key(object));
        let name = &object["metadata"]["name"];
        let is_in_use = match object["kind"].as_str().unwrap() {
            "Namespace" => self.theirs.iter().any(|it| it["metadata"]["namespace"] == *name),
            "CustomResourceDefinition" => self.theirs.iter().any(|it| it["kind"] == object["spec"]["names"]["kind"]),
            "Service" | "Deployment" => self.called.contains(&addon),
            // kOps prunes a shared object only for the addon whose label it has.
            _ if name == "shared" => {
                let label =
                    self.case.api.get(object).map(|it| it["metadata"]["labels"] == object["metadata"]["labels"]);
                label == Some(false) || self.is_unsettled.contains(&true)
            }
            _ => name == "found",
        };
        !is_declared && !is_in_use
    }

    /// Offers a new release whose files are damaged, and then takes it back. The pass must change nothing.
    fn damage(&mut self, addon: usize) {
        let mut release = self.offer(addon);
        let first_object = release.manifest[..release.manifest[1..].find("---").map_or(0, |at| at + 1)].to_owned();
        let how = self.rng.u8(..5);
        (release.manifest, release.entry["manifestHash"]) = match how {
            0 => (String::new(), "2".into()),
            1 => ("null\n".into(), "2".into()),
            2 => ("# Source: chart\n".into(), "2".into()),
            _ => (first_object, format!("sha256:{}", release.hash()).into()),
        };
        let sound = self.offers[addon].replace(release);
        self.publish();
        if how == 4 {
            self.case.write(FILES[addon], "");
        }
        let was_unsettled = self.is_unsettled[addon];
        assert!(!self.apply(addon), "{}", self.story.last().unwrap());
        (self.offers[addon], self.is_unsettled[addon]) = (sound, was_unsettled);
        self.publish();
    }

    /// A user copies one of the addon's objects, puts something into it, or has a webhook call it.
    fn use_an_object(&mut self, addon: usize) {
        let objects = self.recorded(addon).to_vec();
        let Some(live) = self.rng.choice(&objects).and_then(|object| self.case.api.get(object)) else { return };
        let (case, name) = (&self.case, format!("theirs-{}", self.story.len()));
        if self.is_unsettled[addon] || !live["metadata"]["deletionTimestamp"].is_null() {
            return;
        }
        let made = match live["kind"].as_str().unwrap() {
            "Namespace" => {
                let namespace = json!({"metadata": {"namespace": live["metadata"]["name"]}});
                kubectl_apply(case, &merged(&bare(&case.config_map(&name, "x")), namespace))
            }
            "CustomResourceDefinition" => {
                case.api.install_crd(objects.iter().find(|it| key(it) == key(&live)).unwrap(), "kops");
                kubectl_apply(case, &bare(&case.custom(&format!("Kind{addon}"), "v1", &name, json!({}))))
            }
            "Service" => {
                let mut webhook = renamed(&bare(&case.dead_webhook("limitranges")), &format!("{}-{name}", case.ns));
                webhook["webhooks"][0]["clientConfig"]["service"]["name"] = live["metadata"]["name"].clone();
                self.called.push(addon);
                case.api.create(&webhook, "controller")
            }
            _ => {
                let typed = merged(
                    &renamed(&live, &name),
                    json!({"metadata": {"managedFields": null, "uid": null, "resourceVersion": null}}),
                );
                match self.rng.u8(..4) {
                    0 => kubectl_apply(case, &renamed(&live, &name)),
                    1 => kubectl_apply(case, &typed),
                    2 => case.api.create(&typed, "kubectl"),
                    _ => case.api.create(&typed, "reflector"),
                }
            }
        };
        self.story.push(format!("a user makes {} from {}", key(&made), key(&live)));
        self.theirs.push(made);
    }

    fn check(&self) -> Result<(), String> {
        let api = &self.case.api;
        for object in &self.theirs {
            let namespace =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": object["metadata"]["namespace"]}});
            let is_doomed = object["metadata"]["namespace"].is_string() && !api.exists(&namespace);
            if api.get(object).as_ref() != Some(object) || is_doomed {
                return Err(format!("a user's {} was deleted or changed", key(object)));
            }
            let service = object["webhooks"][0]["clientConfig"]["service"]["name"].as_str();
            if service.is_some_and(|name| !api.exists(&self.case.object("v1", "Service", name, json!({})))) {
                return Err(format!("{} has lost its Service", key(object)));
            }
        }
        if api.get(&self.found).is_none_or(|live| live["data"]["theirs"] != "eA==") {
            return Err("the user's key is gone".into());
        }
        for object in (0..3).filter(|addon| !self.is_unsettled[*addon]).flat_map(|addon| self.recorded(addon)) {
            let mut data = object["data"].as_object().into_iter().flatten();
            if !api.exists(object) || data.any(|(name, value)| api.live(object)["data"][name] != *value) {
                return Err(format!("an addon has lost {} or a key of it: {object}", key(object)));
            }
        }
        Ok(())
    }

    fn play(&mut self, counts: &mut BTreeMap<&str, usize>) -> Result<(), String> {
        for _ in 0..STEPS {
            let addon = self.rng.usize(..3);
            let name = self.name(addon);
            match if self.recorded(addon).is_empty() { 0 } else { self.rng.u8(..12) } {
                0..5 => *counts.entry("objects pruned").or_default() += self.upgrade(addon)?,
                5..8 => (0..2).for_each(|_| self.use_an_object(addon)),
                8 | 9 => self.damage(addon),
                10 => *counts.entry("rollbacks").or_default() += usize::from(self.run(addon, &["rollback", &name])),
                _ => {
                    self.offers[addon] = None;
                    self.publish();
                    *counts.entry("removals").or_default() += usize::from(self.run(addon, &["remove", &name]));
                }
            }
            self.check()?;
        }
        *counts.entry("users' objects").or_default() += self.theirs.len();
        Ok(())
    }
}

#[test]
fn no_cluster_loses_anything_and_what_is_dropped_still_goes() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (first, count) = (number("FIRST_CLUSTER", 0), number("CLUSTERS", 6));
    let cluster = Case::private(Options::default());
    let (mut counts, mut broken) = (BTreeMap::new(), Vec::new());
    for seed in first..first + count {
        let mut world = World::new(cluster.sibling(), seed);
        if let Err(breach) = world.play(&mut counts) {
            println!("{}\ncluster {seed}: {breach}\n", world.story.join("\n"));
            broken.push((seed, breach));
        }
        world.theirs.iter().for_each(|object| cluster.api.delete(object));
        (0..3).for_each(|addon| cluster.api.delete(&world.case.crd(&format!("Kind{addon}"), &["v1"])));
        forget_records(&cluster.api, "kube-system");
        for label in ["channels/journal", "channels/revision"] {
            cluster.api.call("DELETE", &format!("/api/v1/namespaces/kube-system/secrets?labelSelector={label}"), None);
        }
    }
    println!("{count} clusters: {counts:?}");
    assert!(broken.is_empty(), "{broken:#?}");
    assert!(counts["objects pruned"] > 0 && counts["users' objects"] > 0, "the clusters test nothing");
}
