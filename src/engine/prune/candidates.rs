//! Listing the candidates for pruning: objects that a prune block selects and the release no longer declares.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use crate::channel::{ADDON_LABEL, PruneRule, Selector};
use crate::cluster::{Call, Failure, Metadata, Resource, each};
use crate::engine::model::{AddonState, Candidate, Context, DataConsent, Intent};
use crate::engine::rules::kinds::data_kind;
use crate::engine::rules::order::Rank;
use crate::engine::survey::inventory;
use crate::error::{Error, ErrorKind};
use crate::identity::{ObjectKey, ObjectRef};
use crate::manifest::Hook;
use crate::state::Postponed;

/// What one addon would delete.
#[derive(Default)]
pub(crate) struct Query {
    pub addon: AddonState,
    /// Objects that these rules select are candidates, unless they are in `kept`.
    pub rules: Vec<PruneRule>,
    pub kept: HashSet<ObjectKey>,
    /// The Helm hooks that the release leaves out. A copy of one, which kOps may have installed, is kept too.
    pub hooks: HashSet<ObjectKey>,
    /// Candidates whatever the rules select, because a release of the addon declared them.
    pub declared: Vec<ObjectRef>,
    /// Those of `declared` that only earlier releases had. One that has another addon's label now has moved there.
    pub dropped: HashSet<ObjectKey>,
    /// Candidates whatever the rules select, because we created them for a release that is being undone or removed.
    pub strays: Vec<ObjectRef>,
    /// These rules select nothing. They only allow deleting data of the kinds that they name.
    pub naming_rules: Vec<PruneRule>,
    /// If set, only these objects may be deleted when data would be lost with them.
    pub data_limit: Option<HashSet<ObjectKey>>,
}

impl Query {
    pub fn of(Intent { addon, work, .. }: &Intent) -> Self {
        let prunable = work.release.ids().filter(|id| work.rules.iter().any(|rule| rule.kind == id.kind));
        Self {
            addon: addon.clone(),
            rules: work.rules.clone(),
            kept: prunable.map(ObjectRef::key).collect(),
            hooks: work.release.objects.iter().filter(|it| it.is_left_out()).map(|it| it.id.key()).collect(),
            declared: Vec::new(),
            dropped: HashSet::new(),
            strays: work.strays.iter().cloned().collect(),
            naming_rules: work.naming_rules.clone(),
            data_limit: work.data_limit.as_ref().map(|limit| limit.iter().map(ObjectRef::key).collect()),
        }
    }

    fn keeps(&self, id: &ObjectRef, annotations: &BTreeMap<String, String>) -> bool {
        let is_hook = || Hook::in_annotations(annotations).is_some_and(|hook| hook.is_left_out());
        self.kept.contains(&id.key()) || is_hook() && self.hooks.contains(&id.key())
    }

    fn data_consent(&self, id: &ObjectRef) -> DataConsent {
        let names_it = |rule: &PruneRule| data_kind(id) == Some((&rule.group, &rule.kind)) && rule.covers(id);
        if !self.rules.iter().chain(&self.naming_rules).any(names_it) {
            DataConsent::KindNotNamed
        } else if self.data_limit.as_ref().is_some_and(|limit| !limit.contains(&id.key())) {
            DataConsent::PredatesRelease
        } else {
            DataConsent::Given
        }
    }

    /// Adds the objects that are candidates by name to those that the rules have `selected`.
    async fn complete(&self, cx: &Context, selected: Result<Vec<Candidate>, Error>) -> Result<Vec<Candidate>, Error> {
        let mut candidates = [selected?, self.named(cx).await?].concat();
        if candidates.is_empty() {
            return Ok(candidates);
        }
        let mut provenance = Box::pin(inventory::provenance(cx, &self.addon)).await?;
        provenance.written.extend(self.strays.iter().map(ObjectRef::key));
        let provenance = Arc::new(provenance);
        candidates.iter_mut().for_each(|candidate| candidate.provenance = provenance.clone());
        order(&mut candidates);
        Ok(candidates)
    }

    /// The objects in `declared` and `strays` that exist.
    async fn named(&self, cx: &Context) -> Result<Vec<Candidate>, Error> {
        let named = self.declared.iter().map(|id| (id, false)).chain(self.strays.iter().map(|id| (id, true)));
        let found = each(cx.api.concurrency(), named, |(id, is_stray)| self.by_name(cx, id, is_stray)).await;
        found.into_iter().filter_map(Result::transpose).collect()
    }

    async fn by_name(&self, cx: &Context, id: &ObjectRef, is_stray: bool) -> Result<Option<Candidate>, Error> {
        let Some(resource) = cx.discovery.any_version(&cx.api, id.group(), &id.kind).await? else { return Ok(None) };
        let live = cx.api.metadata(&resource.path(id)).await.map_err(|failure| Error::from(failure).on_object(id))?;
        let label = live.as_ref().and_then(|live| live.labels.get(ADDON_LABEL));
        if self.dropped.contains(&id.key()) && label.is_some_and(|label| *label != self.addon.id.name) {
            return Ok(None);
        }
        // Having declared an object is not enough to delete its data. A prune rule has to select it as well.
        let data = if is_stray { self.data_consent(id) } else { DataConsent::KindNotNamed };
        Ok(live.map(|live| Candidate {
            id: resource.object(&live),
            resource,
            selector: None,
            data,
            has_finalizers: !live.finalizers.is_empty(),
            provenance: Arc::default(),
        }))
    }
}

/// Rules that one listing can serve.
struct Batch<'a> {
    /// Each rule, with the index of its query and its parsed label selector.
    rules: Vec<(usize, &'a PruneRule, Arc<Selector>)>,
    /// The label keys that all of them require.
    shared_selector: String,
}

/// Each addon's candidates. All addons share one listing of each kind, where their selectors allow.
pub(crate) async fn list(cx: &Context, queries: Vec<Query>) -> Vec<Result<Vec<Candidate>, Error>> {
    let mut results: Vec<Result<Vec<Candidate>, Error>> = queries.iter().map(|_| Ok(Vec::new())).collect();
    let mut batches = BTreeMap::new();
    for (index, query) in queries.iter().enumerate() {
        for rule in &query.rules {
            // A rule without a selector would match everything. Channels are checked for that when they are read, but
            // rules from a stored revision are checked only here.
            let selects_all = rule.label_selector.is_empty() && rule.field_selector.is_empty();
            let selector = match Selector::parse(&rule.label_selector) {
                Ok(selector) if !selects_all => selector,
                _ => {
                    let message = format!("the prune entry for {} has no valid labelSelector", rule.kind);
                    results[index] = Err(Error::new(ErrorKind::InvalidFile, message));
                    continue;
                }
            };
            let keys = Vec::from_iter(selector.keys().collect::<BTreeSet<_>>()).join(",");
            let shared_selector = if keys.is_empty() { rule.label_selector.clone() } else { keys };
            let key = (&rule.group, &rule.kind, &rule.field_selector, shared_selector.clone());
            let batch = batches.entry(key).or_insert(Batch { rules: Vec::new(), shared_selector });
            batch.rules.push((index, rule, Arc::new(selector)));
        }
    }
    let batches: Vec<_> = batches.into_values().collect();
    let listed = each(cx.api.concurrency(), &batches, |batch| batch.list(cx, &queries)).await;
    for (batch, found) in batches.iter().zip(listed) {
        match found {
            Ok(found) => {
                for (index, candidate) in found {
                    if let Ok(candidates) = &mut results[index] {
                        candidates.push(candidate);
                    }
                }
            }
            Err(failure) => {
                for (index, rule, _) in &batch.rules {
                    results[*index] = Err(failure.clone().while_(&format!("listing each {} to prune", rule.kind)));
                }
            }
        }
    }
    each(cx.api.concurrency(), queries.iter().zip(results), |(query, selected)| query.complete(cx, selected)).await
}

/// One addon's candidates.
pub(crate) async fn of(cx: &Context, query: Query) -> Result<Vec<Candidate>, Error> {
    list(cx, vec![query]).await.pop().unwrap_or(Ok(Vec::new()))
}

/// Those of the addon's `postponed` objects that still exist.
pub(crate) async fn again(cx: &Context, addon: &AddonState, postponed: &[Postponed]) -> Result<Vec<Candidate>, Error> {
    let query = Query { addon: addon.clone(), ..Query::default() };
    let mut found = Vec::new();
    for Postponed { id, selector, may_take_data, .. } in postponed {
        let Ok(selector) = selector.as_deref().map(Selector::parse).transpose() else { continue };
        let data = if *may_take_data { DataConsent::Given } else { DataConsent::KindNotNamed };
        let candidate = query.by_name(cx, id, false).await?;
        found.extend(candidate.map(|it| Candidate { selector: selector.map(Arc::new), data, ..it }));
    }
    query.complete(cx, Ok(found)).await
}

/// Sorts candidates into the order of their deletion, each object once.
fn order(candidates: &mut Vec<Candidate>) {
    candidates.sort_by_cached_key(|candidate| (Rank::of(candidate), candidate.id.key(), candidate.data));
    candidates.dedup_by_key(|candidate| candidate.id.key());
}

impl Batch<'_> {
    async fn list(&self, cx: &Context, queries: &[Query]) -> Result<Vec<(usize, Candidate)>, Failure> {
        let (_, first, _) = self.rules[0];
        let Some(resource) = cx.discovery.any_version(&cx.api, &first.group, &first.kind).await? else {
            return Ok(Vec::new());
        };
        let has_one_selector = self.rules.iter().all(|(_, rule, _)| rule.label_selector == first.label_selector);
        let selector = if has_one_selector { &first.label_selector } else { &self.shared_selector };
        let mut namespaces: BTreeSet<_> =
            self.rules.iter().flat_map(|(_, rule, _)| &rule.namespaces).map(|name| Some(name.as_str())).collect();
        if !resource.namespaced || self.rules.iter().any(|(_, rule, _)| rule.namespaces.is_empty()) {
            namespaces = [None].into();
        }
        let mut found = Vec::new();
        let mut matching = HashMap::new();
        for namespace in namespaces {
            let call = Call::get(&resource.collection(namespace))
                .query("labelSelector", selector)
                .query("fieldSelector", &first.field_selector);
            let keep = |live: Metadata| {
                Some(self.candidates_for(&resource, live, queries, &mut matching)).filter(|found| !found.is_empty())
            };
            found.extend(cx.api.list_metadata(call, keep).await?.into_iter().flatten());
        }
        Ok(found)
    }

    /// `live` as a candidate of each query that would prune it, with that query's index. `matching` caches which rules
    /// match a set of labels, since many objects have the same labels.
    fn candidates_for(
        &self,
        resource: &Arc<Resource>,
        live: Metadata,
        queries: &[Query],
        matching: &mut HashMap<BTreeMap<String, String>, Vec<usize>>,
    ) -> Vec<(usize, Candidate)> {
        let id = resource.object(&live);
        let rules = matching.entry(live.labels).or_insert_with_key(|labels| {
            (0..self.rules.len()).filter(|at| self.rules[*at].2.matches(labels)).collect()
        });
        let mut found = Vec::new();
        for (index, rule, selector) in rules.iter().map(|at| &self.rules[*at]) {
            let query = &queries[*index];
            if rule.covers(&id) && live.deletion_timestamp.is_none() && !query.keeps(&id, &live.annotations) {
                let candidate = Candidate {
                    id: id.clone(),
                    resource: resource.clone(),
                    selector: Some(selector.clone()),
                    data: query.data_consent(&id),
                    has_finalizers: !live.finalizers.is_empty(),
                    provenance: Arc::default(),
                };
                found.push((*index, candidate));
            }
        }
        found
    }
}
