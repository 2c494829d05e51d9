//! Playing a history on a real API server, and holding each of our upgrades against the promise.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use addon_channels::{Action, ApplyOptions, Channel, Engine, ErrorKind, Kubeconfig, RepairReason, Report};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::compare::{comparable, differences, overlaid};
use super::history::{Creator, History, Step};
use crate::lab::{Case, Options, Webhook, merged, reference};
use crate::repair::pasts::{Past, annotated, forget_owners};

pub struct Breach {
    pub promise: &'static str,
    pub details: String,
}

/// How the last upgrade ended.
type Ending = Result<&'static str, Breach>;

fn breach(promise: &'static str, details: impl ToString) -> Ending {
    Err(Breach { promise, details: details.to_string() })
}

pub struct Stage {
    case: Case,
    runtime: Runtime,
    engine: Engine,
    /// The API group of each schema that has been installed.
    groups: HashMap<String, String>,
    injector: Arc<AtomicU32>,
    _webhook: Webhook,
    played: u32,
}

/// What the webhook adds to the objects that are labelled for it.
fn inject(request: &Value, version: u32) -> Option<Value> {
    let object = &request["object"];
    if request["operation"] != "CREATE" && object["metadata"]["labels"]["mutate"] != "Always" {
        return None;
    }
    let mark = json!({"annotations": {"injected": version.to_string()}});
    let sidecar = json!({"containers": [{"name": "injected", "image": format!("example.org/injected:{version}")}]});
    Some(match object["apiVersion"] == "apps/v1" {
        true => overlaid(object, &json!({"spec": {"template": {"metadata": mark, "spec": sidecar}}})),
        false => overlaid(object, &json!({"metadata": mark})),
    })
}

impl Stage {
    pub fn new() -> Self {
        let case = Case::private(Options::default());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let engine = runtime.block_on(Engine::connect(&Kubeconfig::new().path(case.kubeconfig()))).unwrap();
        let injector = Arc::new(AtomicU32::new(1));
        let version = injector.clone();
        let webhook = case.mutating_webhook("mutate", move |request| inject(request, version.load(Ordering::SeqCst)));
        Self { case, runtime, engine, groups: HashMap::new(), injector, _webhook: webhook, played: 0 }
    }

    pub fn play(&mut self, history: &History) -> Ending {
        self.played += 1;
        self.injector.store(1, Ordering::SeqCst);
        let group =
            history.schema.as_ref().map(|schema| self.group(schema, history.has_new_defaults)).unwrap_or_default();
        let mut play =
            Play { stage: self, history, group, additions: Vec::new(), may_have_remains: false, has_mixed_edit: false };
        let ending = play.run();
        let first = play.object(&history.first);
        self.clear(&first);
        ending
    }

    fn group(&mut self, schema: &Value, has_new_defaults: bool) -> String {
        let (case, count) = (&self.case, self.groups.len());
        let install = || {
            let group = format!("schema-{count}.example.org");
            let mut crd = case.crd_in(&group, "Thing", &["v1", "v2"]);
            for version in crd["spec"]["versions"].as_array_mut().unwrap() {
                version["schema"]["openAPIV3Schema"]["properties"]["spec"] = schema.clone();
            }
            if has_new_defaults {
                let newer = &mut crd["spec"]["versions"][1]["schema"]["openAPIV3Schema"]["properties"]["spec"];
                let field = json!({"properties": {"new": {"type": "string", "default": "on"}}});
                *newer = merged(newer, field.clone());
                if newer["properties"]["items"].is_object() {
                    *newer = merged(newer, json!({"properties": {"items": {"items": field}}}));
                }
            }
            case.api.install_crd(&crd, "test");
            group
        };
        self.groups.entry(format!("{schema} {has_new_defaults}")).or_insert_with(install).clone()
    }

    fn clear(&self, object: &Value) {
        let api = &self.case.api;
        if let Ok(path) = api.try_path(object) {
            api.delete(object);
            if object["kind"] == "Namespace" {
                let name = object["metadata"]["name"].as_str().unwrap();
                _ = api.try_call("PUT", &format!("{path}/finalize"), Some(&reference("v1", "Namespace", "", name)));
            }
        }
        api.call("DELETE", "/api/v1/namespaces/kube-system/secrets", None);
        api.patch(&reference("v1", "Namespace", "", "kube-system"), "test", json!({"metadata": {"annotations": null}}));
    }
}

struct Play<'a> {
    stage: &'a Stage,
    history: &'a History,
    group: String,
    /// Each with its manager.
    additions: Vec<(String, Value)>,
    /// Whether the past has left things that no evidence tells from an addition. Those have to be told.
    may_have_remains: bool,
    has_mixed_edit: bool,
}

impl Play<'_> {
    fn id(&self) -> String {
        format!("history-{}", self.stage.played)
    }

    fn object(&self, release: &Value) -> Value {
        let mut object = release.clone();
        let metadata = &mut object["metadata"];
        metadata["name"] = metadata["name"].as_str().unwrap_or("ID").into();
        metadata["namespace"] = self.stage.case.ns.as_str().into();
        // Without the label, a first install takes these for somebody else's, and keeps their other keys.
        if ["ConfigMap", "Namespace", "Secret", "ServiceAccount"].iter().any(|kind| release["kind"] == *kind) {
            metadata["labels"]["addon.kops.k8s.io/name"] = self.stage.case.name.as_str().into();
        }
        if let Some(mutates) = self.history.webhook {
            metadata["labels"]["mutate"] = json!(mutates);
        }
        let text = object.to_string().replace("GROUP", &self.group);
        let mut object: Value = serde_json::from_str(
            &text.replace("\"ID", &format!("\"{}", self.id())).replace(".ID.", &format!(".{}.", self.id())),
        )
        .unwrap();
        if self.stage.case.api.try_collection(&object).is_ok_and(|path| !path.contains("/namespaces/")) {
            object["metadata"].as_object_mut().unwrap().remove("namespace");
        }
        object
    }

    /// What creating the object would give.
    fn fresh(&self, object: &Value) -> Result<Value, String> {
        let renamed =
            |object: &Value, from, to| serde_json::from_str::<Value>(&object.to_string().replace(from, to)).unwrap();
        let twin =
            self.stage.case.api.dry_run(&renamed(object, "history-", "itstwin-")).map_err(|error| error.message)?;
        Ok(renamed(&twin, "itstwin-", "history-"))
    }

    fn run(&mut self) -> Ending {
        let api = &self.stage.case.api;
        let first = self.object(&self.history.first);
        // An old server lacks some kinds, and a random manifest may be invalid.
        if self.fresh(&first).is_err() {
            return Ok("not a valid object");
        }
        match self.history.creator {
            Creator::We => _ = self.upgrade(&first, false)?,
            Creator::Helm3 => _ = api.create(&first, "helm"),
            // An apply refuses some nulls that a creation accepts.
            Creator::Helm4 => _ = api.try_apply(&first, "helm").unwrap_or_else(|_| api.create(&first, "helm")),
            Creator::Other(Past::Applied) => {
                _ = api.try_apply(&first, "kops").unwrap_or_else(|_| api.create(&annotated(&first), "kops"))
            }
            Creator::Other(past) => past.create(&self.stage.case, &first),
        }
        self.may_have_remains =
            matches!(self.history.creator, Creator::Helm3 | Creator::Helm4 | Creator::Other(Past::Foreign))
                || self.history.creator == Creator::Other(Past::Applied) && has_empty_list(&first);
        let is_applied_by_helm = self.history.creator == Creator::Helm4
            && api.live(&first)["metadata"]["managedFields"][0]["operation"] == "Apply";
        let mut ending = "not a valid object";
        let (mut is_dead, mut is_ours) = (false, self.history.creator == Creator::We);
        for (index, step) in self.history.steps.iter().enumerate() {
            // Any write drops the entries at a dead version, and only our own releases are stored elsewhere.
            let loses_owners =
                matches!(step, Step::OwnersAreLost) || is_dead && matches!(step, Step::Sets(..) | Step::KopsApplies(_));
            self.may_have_remains |= loses_owners && (!is_ours || matches!(step, Step::KopsApplies(_)));
            match step {
                Step::WeApply(release) => ending = self.upgrade(&self.object(release), false)?,
                Step::WeApplyWithRecreate(release) => ending = self.upgrade(&self.object(release), true)?,
                Step::KopsApplies(release) => self.kops_applies(release),
                Step::Sets(manager, fields) => self.somebody_sets(&first, manager, fields),
                // Only a release of ours leaves a revision, which shows that the edit was undone.
                Step::EditIsUndone(release) if is_ours && !self.edit_is_undone(&first, release) => {
                    return Ok("not a valid object");
                }
                Step::EditIsUndone(_) => {}
                Step::OwnersAreLost => _ = forget_owners(&self.stage.case, &first),
                Step::WebhookIsUpgraded => _ = self.stage.injector.fetch_add(1, Ordering::SeqCst),
                Step::VersionDies(folder, version) => self.version_dies(&first, folder, version),
            }
            // Once we have applied Helm's very manifest, all that Helm has applied is known to be the addon's.
            if index == 0 && is_applied_by_helm && matches!(step, Step::WeApply(it) if *it == self.history.first) {
                self.may_have_remains = ending != "as fresh";
            }
            // A part that kubectl has put back, and that somebody has added to, is no longer the release's.
            let has_undone_edit = self.history.steps[..index].iter().any(|step| matches!(step, Step::EditIsUndone(_)));
            self.has_mixed_edit |= has_undone_edit && matches!(step, Step::Sets(..) | Step::KopsApplies(_));
            self.may_have_remains |= self.has_mixed_edit;
            match step {
                Step::VersionDies(..) => is_dead = true,
                Step::KopsApplies(_) => is_ours = false,
                Step::WeApply(_) if ["as fresh", "told"].contains(&ending) => (is_dead, is_ours) = (false, true),
                _ => {}
            }
        }
        Ok(ending)
    }

    fn kops_applies(&mut self, release: &Value) {
        if let Ok(live) = self.stage.case.api.try_apply(&self.object(release), "kops") {
            self.may_have_remains |= *release != self.history.first
                || has_empty_list(release)
                || self.history.steps.len() > 2 && !matches!(self.history.steps[0], Step::KopsApplies(_));
            self.additions.retain(|(_, fields)| overlaid(&live, fields) == live);
        }
    }

    fn somebody_sets(&mut self, object: &Value, manager: &str, fields: &Value) {
        let api = &self.stage.case.api;
        let live = api.live(object);
        if !has_place(fields, &live) {
            return;
        }
        let written = if manager == "an-applier" {
            // It applies all that it has added, or it would drop the rest itself.
            let own = self.additions.iter().filter(|(owner, _)| owner == manager).map(|(_, fields)| fields);
            let name = merged(object, json!({"metadata": {"labels": null, "annotations": null}}));
            let name = json!({"apiVersion": name["apiVersion"], "kind": name["kind"], "metadata": name["metadata"]});
            api.try_apply(&own.chain([fields]).fold(name, |all, fields| overlaid(&all, fields)), manager)
        } else {
            let manager = if manager == "a-hotfix" { "kubectl-set" } else { manager };
            api.try_call("PUT", &format!("{}?fieldManager={manager}", api.path(object)), Some(&overlaid(&live, fields)))
        };
        match written {
            // A default that followed from the old value no longer shows as one.
            Ok(_) if manager == "a-hotfix" => self.may_have_remains |= object["apiVersion"] == "apps/v1",
            Ok(live) if overlaid(&live, fields) == live => self.additions.push((manager.into(), fields.clone())),
            _ => {}
        }
    }

    /// Returns false if the server takes the edit, and not its undoing.
    fn edit_is_undone(&self, object: &Value, release: &Value) -> bool {
        let api = &self.stage.case.api;
        let mut before = api.live(object);
        before["metadata"] = merged(&before["metadata"], json!({"managedFields": null, "resourceVersion": null}));
        let put = |mut content: Value| {
            content["metadata"] = before["metadata"].clone();
            content["metadata"]["resourceVersion"] = api.live(object)["metadata"]["resourceVersion"].take();
            api.try_call("PUT", &format!("{}?fieldManager=kubectl-edit", api.path(object)), Some(&content))
        };
        if put(self.object(release)).is_err() {
            return true;
        }
        put(before.clone()).is_ok_and(|after| comparable(&after) == comparable(&before))
    }

    fn version_dies(&self, object: &Value, folder: &str, version: &str) {
        let Case { api, cluster, ns, .. } = &self.stage.case;
        let mut live = api.live(object);
        for entry in live["metadata"]["managedFields"].as_array_mut().into_iter().flatten() {
            entry["apiVersion"] = version.into();
            if let Some(spec) = entry.pointer_mut("/fieldsV1/f:spec").and_then(Value::as_object_mut)
                && spec.remove("f:defaultBackend").is_some()
            {
                spec.insert("f:backend".into(), json!({"f:serviceName": {}, "f:servicePort": {}}));
            }
        }
        cluster.plant(&format!("/registry/{folder}/{ns}/{}", self.id()), &live);
    }

    fn apply(&self, object: &Value, options: ApplyOptions) -> Report {
        let channels = [Channel::manifest(&self.stage.case.name, object.to_string())];
        self.stage.runtime.block_on(self.stage.engine.apply(&channels, &options.reapply(true)))
    }

    /// The paths that `diff` lists as additions, or that its notes or the apply's name.
    fn told(&self, object: &Value, notes: &[String]) -> Vec<String> {
        let channels = [Channel::manifest(&self.stage.case.name, object.to_string())];
        let diff = self.stage.runtime.block_on(self.stage.engine.diff(&channels, &ApplyOptions::new()));
        let objects = || diff.addons.iter().flat_map(|addon| &addon.objects);
        let noted =
            objects().filter_map(|it| it.report.note.as_ref()).chain(notes).flat_map(|note| note.split([' ', ',']));
        let noted = noted.filter(|word| word.contains('.')).map(Into::into);
        objects().flat_map(|it| &it.additions).map(|addition| addition.path.clone()).chain(noted).collect()
    }

    /// Whether the server allows the change in place.
    fn may_become(&self, live: &Value, wanted: &Value) -> bool {
        let (api, mut replaced) = (&self.stage.case.api, wanted.clone());
        replaced["metadata"] = live["metadata"].clone();
        api.try_call("PUT", &format!("{}?dryRun=All", api.path(live)), Some(&replaced)).is_ok()
    }

    /// Whether at some time nobody's writes were recorded, so that an addition may have no owner of its own.
    fn was_untracked(&self) -> bool {
        let loses_owners = |step: &Step| matches!(step, Step::OwnersAreLost | Step::VersionDies(..));
        self.history.creator == Creator::Other(Past::Untracked) || self.history.steps.iter().any(loses_owners)
    }

    fn upgrade(&mut self, new: &Value, recreate: bool) -> Ending {
        let Case { api, .. } = &self.stage.case;
        let Ok(alone) = self.fresh(new) else { return Ok("not a valid object") };
        let before = api.get(new);
        let mark = self.stage.case.cluster.mark();
        let report = self.apply(new, ApplyOptions::new().recreate(recreate));
        let is_recreated = report.addons[0].objects.iter().any(|it| it.action == Action::Recreated);
        let repairs = report.addons[0].objects.iter().flat_map(|it| &it.repairs);
        let has_leftover = repairs.into_iter().any(|repair| repair.reason == RepairReason::Leftover);
        let notes: Vec<_> = report.addons[0].objects.iter().filter_map(|it| it.note.clone()).collect();
        let survives = |(_, fields): &&(String, Value)| has_place(fields, &alone) && !is_recreated;
        let survivors: Vec<_> = self.additions.iter().filter(survives).cloned().collect();
        let wanted = self.fresh(&survivors.iter().fold(new.clone(), |object, (_, fields)| overlaid(&object, fields)));
        let live = api.get(new).unwrap_or_default();

        if let Err(error) = report.into_result() {
            let before = before.unwrap_or_default();
            let is_named = |(manager, _): &(String, Value)| error.message().contains(&format!("set by {manager}"));
            let is_creators =
                ["some-installer", "helm"].iter().any(|it| error.message().contains(&format!("set by {it}")))
                    || self.has_mixed_edit && error.message().contains("set by kubectl-edit");
            return match () {
                () if merged(&live, json!({"status": null}))["spec"] != before["spec"]
                    || live["data"] != before["data"] =>
                {
                    breach("a refused upgrade changes nothing", error)
                }
                () if wanted.is_err() && survivors.iter().any(is_named) => Ok("refused for somebody's field"),
                () if self.may_have_remains && is_creators => Ok("refused for somebody's field"),
                () if error.kind() == ErrorKind::Immutable && !self.may_become(&before, &wanted.unwrap_or(alone)) => {
                    Ok("refused as immutable")
                }
                () => breach("no upgrade is stuck", error),
            };
        }
        if wanted.is_err() && has_leftover && self.was_untracked() {
            self.additions.retain(|(_, fields)| overlaid(&live, fields) == live);
            self.may_have_remains = true;
            return Ok("told");
        }
        let Ok(wanted) = wanted else { return breach("no addition is taken", wanted.unwrap_err()) };
        if let Some((manager, fields)) = survivors.iter().find(|(_, fields)| overlaid(&live, fields) != live) {
            return breach("no addition is taken", format!("{fields} of {manager}"));
        }
        self.additions = survivors;
        self.may_have_remains &= !is_recreated;
        let generation = |object: &Value| object["metadata"]["generation"].as_u64().unwrap_or(0);
        // Other kinds count it as a change when an empty list is sent for one that is absent.
        let counts_changes = new["apiVersion"] == "apps/v1" || new["kind"] == "Thing";
        if counts_changes && !is_recreated && before.as_ref().is_some_and(|it| generation(&live) > generation(it) + 1) {
            let mut writes = self.stage.case.cluster.requests_since(mark);
            writes.retain(|write| write.is_write() && write.name == new["metadata"]["name"]);
            return breach("one rollout", format!("generation {} after {writes:?}: {live}", generation(&live)));
        }

        let found = differences("", Some(&comparable(&live)), Some(&comparable(&wanted)));
        let told = if found.is_empty() { Vec::new() } else { self.told(new, &notes) };
        for it in &found {
            let details = format!("{} is {}, and not {}; told: {told:?}", it.path, json!(it.live), json!(it.wanted));
            let is_injected = details.contains("injected") && self.history.webhook.is_some();
            let was_absent = |before: &Value| {
                let then = differences("", Some(&comparable(before)), Some(&comparable(&wanted)));
                then.iter().any(|then| then.live.is_none() && it.path.starts_with(&then.path))
            };
            if is_injected && it.live.is_none() && before.as_ref().is_some_and(was_absent) {
                continue;
            }
            let is_placeholder =
                it.path.contains("ata.") && it.wanted == Some(json!("")) && !it.path.contains("metadata");
            // A webhook acts only on a write, and the server carries a Service's addresses over.
            let is_beyond_repair = is_injected
                || new["kind"] == "Service"
                    && [".spec.clusterIP", ".spec.ipFamil"].iter().any(|at| it.path.starts_with(at))
                || new["kind"] == "HorizontalPodAutoscaler"
                    && (has_owner_at_another_version(&live) || self.was_untracked())
                || is_placeholder && (self.history.creator != Creator::We || self.was_untracked())
                || !self.may_become(&live, &wanted);
            if !self.may_have_remains && !is_beyond_repair {
                return breach("as a fresh install", details);
            }
            // What the server handed out is never listed.
            let is_allocated = it.live == Some(json!("allocated")) && self.may_have_remains;
            // The server sets these defaults only if the creator has left out `parallelism`, or the strategy's `type`.
            let is_set_at_creation = it.path == ".spec.completions"
                || it.path == ".spec.updateStrategy.rollingUpdate" && it.wanted == Some(json!({"partition": 0}));
            let is_lost_default = is_set_at_creation && it.live.is_none() && self.may_have_remains;
            if !is_allocated && !is_lost_default && !told.iter().any(|path| it.is_at(path) || it.follows_from(path)) {
                return breach("what differs is told", details);
            }
        }
        let case = &self.stage.case;
        let mut again = Ok(());
        let mut writes = case
            .writes_during(|| again = self.apply(new, ApplyOptions::new().recreate(recreate)).into_result().map(drop));
        writes.retain(|write| write.name == new["metadata"]["name"]);
        match again {
            Err(error) => breach("a second pass succeeds", error),
            Ok(()) if !writes.is_empty() => {
                let changed: Vec<_> = differences("", Some(&live), Some(&api.live(new)))
                    .into_iter()
                    .map(|it| json!([it.path, it.live, it.wanted]))
                    .collect();
                breach("a second pass writes nothing", format!("{writes:?} changed {}", json!(changed)))
            }
            Ok(()) => Ok(if found.is_empty() { "as fresh" } else { "told" }),
        }
    }
}

/// The server then keeps a dropped field that the two versions spell differently.
fn has_owner_at_another_version(live: &Value) -> bool {
    let entries = live["metadata"]["managedFields"].as_array();
    entries.into_iter().flatten().any(|entry| entry["apiVersion"] != live["apiVersion"])
}

/// An apply leaves no trace of having declared one.
fn has_empty_list(release: &Value) -> bool {
    release["kind"] == "Thing" && release.to_string().contains("[]")
}

/// Whether `object` has what `fields` are set in: a container that a release drops takes its additions with it, and so
/// does a struct or list that it sets to null.
fn has_place(fields: &Value, object: &Value) -> bool {
    let containers =
        |object: &Value| object["spec"]["template"]["spec"]["containers"].as_array().cloned().unwrap_or_default();
    let exists =
        |added: &Value| added["name"] == "sidecar" || containers(object).iter().any(|it| it["name"] == added["name"]);
    let is_null = |name: &String| object["spec"].get(name).is_some_and(Value::is_null);
    containers(fields).iter().all(exists) && !fields["spec"].as_object().is_some_and(|spec| spec.keys().any(is_null))
}
