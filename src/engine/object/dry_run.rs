//! The questions that dry runs can answer about one object. Nothing here changes the cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::cluster::{Api, Call, Class, Failure, Metadata, Resource, Write, optional};
use crate::engine::rules::kinds::{SERVICE, is_allocated};
use crate::identity::ObjectRef;
use crate::manifest::{addresses, read_json, without_addresses};
use crate::ownership::{APPLIER, BOOKKEEPER, FieldsEntry, Indexed, Path, difference, entries_of};

pub(crate) struct DryRun<'a> {
    pub api: &'a Api,
    pub resource: &'a Resource,
    pub id: ObjectRef,
    pub path: String,
    pub manifest: &'a Value,
    /// How many more dry runs the searches for this object may make, all together.
    budget: Arc<AtomicUsize>,
}

/// The budget for one object. A [`Bisection`] needs far fewer dry runs to find a handful of parts among thousands.
const MAX_DRY_RUNS: usize = 400;

/// The object that an update would give, or why that is invalid.
pub(crate) type DryRunResult = Result<Value, Failure>;

/// Says whether one object may follow another. The repair rules ask the server through this, so that tests
/// can replace it.
pub(crate) trait Validator: Sync {
    /// Fails if there is no answer about the object itself.
    fn validate(&self, live: &Value, wanted: &Value) -> impl Future<Output = Result<DryRunResult, Failure>> + Send;

    /// The `parts` of `object` that differ from a fresh install, apart from allocated values such as a cluster IP.
    fn unusual(&self, _object: &Value, parts: Vec<Path>) -> impl Future<Output = Result<Vec<Path>, Failure>> + Send {
        async { Ok(parts) }
    }

    /// Whether a search may ask once more.
    fn has_budget(&self) -> bool {
        true
    }
}

impl Validator for DryRun<'_> {
    async fn validate(&self, live: &Value, wanted: &Value) -> Result<DryRunResult, Failure> {
        match self.update(live, wanted).await {
            Err(failure) if !matches!(failure.class, Class::Invalid | Class::AddressTaken | Class::Denied(_)) => {
                Err(failure)
            }
            result => Ok(result),
        }
    }

    async fn unusual(&self, object: &Value, mut parts: Vec<Path>) -> Result<Vec<Path>, Failure> {
        let object = Indexed::new(object);
        parts.retain(|part| !object.get(part).is_some_and(|value| is_allocated(&self.id, part, value)));
        if !parts.is_empty()
            && let Some(fresh) = self.fresh_install().await?.map(Indexed::owning)
        {
            parts.retain(|part| fresh.get(part) != object.get(part));
        }
        Ok(parts)
    }

    fn has_budget(&self) -> bool {
        self.budget.load(Ordering::Relaxed) > 0
    }
}

impl<'a> DryRun<'a> {
    pub fn new(api: &'a Api, resource: &'a Resource, manifest: &'a Value) -> Self {
        let metadata = &manifest["metadata"];
        let (namespace, name) = (metadata["namespace"].as_str(), metadata["name"].as_str().unwrap_or_default());
        let id = ObjectRef::new(&resource.api_version, &resource.kind, namespace, name);
        Self { api, resource, path: resource.path(&id), id, manifest, budget: Arc::new(MAX_DRY_RUNS.into()) }
    }

    /// The same questions about another manifest of the object.
    pub fn with<'b>(&'b self, manifest: &'b Value) -> DryRun<'b> {
        DryRun { budget: self.budget.clone(), ..DryRun::new(self.api, self.resource, manifest) }
    }

    pub async fn live(&self) -> Result<Option<Value>, Failure> {
        optional(self.api.object(Call::get(&self.path).about(&self.id)).await)
    }

    /// What applying the manifest would give, with ownership as it is.
    pub async fn apply(&self) -> Result<Value, Failure> {
        self.api.object(Write::apply(&self.path, self.manifest.to_string().into()).about(&self.id).dry_run()).await
    }

    /// The live object with the managedFields that its first apply would give it.
    pub async fn apply_nothing(&self) -> Result<Value, Failure> {
        let id = &self.id;
        let nothing = json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": {"name": id.name}});
        self.api.object(Write::apply(&self.path, nothing.to_string().into()).dry_run()).await
    }

    /// What the server would make of `live` turned into `wanted`. As a patch it needs no resourceVersion, so a
    /// controller that keeps writing the status cannot disturb a series of these.
    pub async fn update(&self, live: &Value, wanted: &Value) -> Result<Value, Failure> {
        self.patch(&difference(live, wanted).into()).await
    }

    pub async fn patch(&self, steps: &Value) -> Result<Value, Failure> {
        _ = self.budget.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        self.api.object(Write::json_patch(&self.path, steps, BOOKKEEPER).dry_run()).await
    }

    /// What a fresh install would give, or `None` if the server refuses one. It is tried under another name, which the
    /// server refuses for the kinds whose names mean something, such as a CRD. It fails if there is no answer.
    pub async fn fresh_install(&self) -> Result<Option<Value>, Failure> {
        let mut copy = without_addresses(self.manifest, &addresses(self.manifest));
        let name = &self.id.name;
        let stem = name[..name.floor_char_boundary(name.len().saturating_sub(8))].trim_end_matches('.');
        let other_name = format!("{stem}tw{:06x}", fastrand::u32(..0x100_0000));
        copy["metadata"]["name"] = other_name.as_str().into();
        let created = match self.create(&copy).await {
            Ok(created) => created.to_string(),
            Err(failure) if failure.is_transient() || failure.is_interruption() || failure.class == Class::NotFound => {
                return Err(failure);
            }
            Err(_) => return Ok(None),
        };
        // The server also puts the name in labels.
        let created =
            created.replace(json!(other_name).to_string().trim_matches('"'), json!(name).to_string().trim_matches('"'));
        Ok(read_json(created.as_bytes()).ok())
    }

    /// The managedFields of a fresh install, which show what lists have keys and what maps are atomic.
    pub async fn fresh_entries(&self) -> Result<Option<Vec<FieldsEntry>>, Failure> {
        Ok(self.fresh_install().await?.as_ref().and_then(entries_of))
    }

    /// Whether the manifest is valid by itself, once the addresses in `freed` are free.
    /// The server validates before it notices that the name is taken.
    pub async fn valid_alone(&self, freed: &[&Value]) -> Result<(), Failure> {
        match self.create(&without_addresses(self.manifest, freed)).await {
            Err(failure) if failure.class != Class::AlreadyExists => Err(failure),
            _ => Ok(()),
        }
    }

    /// Fails if another Service has the manifest's cluster IP. A dry run would not notice that.
    pub async fn check_cluster_ip(&self) -> Result<(), Failure> {
        let wanted: Vec<_> = addresses(self.manifest).into_iter().filter(|address| address.is_string()).collect();
        if self.id.group_kind() != SERVICE || wanted.is_empty() {
            return Ok(());
        }
        let holding = |service: &Value| {
            let address = addresses(service).into_iter().find(|address| wanted.contains(address))?;
            let Metadata { namespace, name, .. } = Metadata::of(service).ok()?;
            let namespace = namespace.filter(|it| name != self.id.name || Some(it) != self.id.namespace.as_ref())?;
            Some(format!("the cluster IP {address} is already allocated to the Service {namespace}/{name}"))
        };
        // If Services cannot be listed, the write itself will tell.
        let (holders, _) = self.api.list_objects(Call::get("/api/v1/services"), holding).await.unwrap_or_default();
        match holders.into_iter().next() {
            Some(message) => Err(Failure::new(Class::AddressTaken, message)),
            None => Ok(()),
        }
    }

    /// Whether the object may be deleted.
    pub async fn delete(&self) -> Result<(), Failure> {
        let outcome = optional(self.api.send(Write::delete(&self.path, "", None).dry_run()).await);
        outcome.map(drop).map_err(|it| Failure { message: format!("it has to be recreated: {}", it.message), ..it })
    }

    pub async fn create(&self, object: &Value) -> Result<Value, Failure> {
        let collection = self.resource.collection(self.id.namespace.as_deref());
        self.api.object(Write::create(&collection, object, APPLIER).dry_run()).await
    }
}

/// Finds the few parts of an object that matter, among many, with few dry runs.
///
/// The caller tests each group that `next` returns, and passes those that matter to `narrow`.
pub(super) struct Bisection {
    groups: Vec<Vec<Path>>,
    pub found: Vec<Path>,
}

impl Bisection {
    pub fn new(parts: Vec<Path>) -> Self {
        let groups = if parts.is_empty() { Vec::new() } else { vec![parts] };
        Self { groups, found: Vec::new() }
    }

    pub fn next(&mut self) -> Option<Vec<Path>> {
        self.groups.pop()
    }

    /// Queues the two halves of `rest` to be tested.
    pub fn resume(&mut self, mut rest: Vec<Path>) {
        let halves = [rest.split_off(rest.len() / 2), rest];
        self.groups.extend(halves.into_iter().filter(|half| !half.is_empty()));
    }

    /// Notes that something in `group` matters. A single part is added to `found`, and a larger group is split.
    pub fn narrow(&mut self, group: Vec<Path>) {
        if group.len() == 1 { self.found.extend(group) } else { self.resume(group) }
    }
}
