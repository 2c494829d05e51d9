//! What one addon's objects tell: their health, what others added to them, and what earlier revisions left.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use crate::cluster::each;
use crate::engine::model::context::Context;
use crate::engine::observe::additions;
use crate::engine::observe::pods;
use crate::engine::observe::wait;
use crate::engine::prune::candidates::{self as candidates, Wanted};
use crate::engine::resolve::inventory::{self as contents, Contents};
use crate::engine::resolve::survey::Offer;
use crate::error::{Error, ErrorKind};
use crate::health::{self, Verdict};
use crate::identity::{ObjectKey, ObjectRef};
use crate::manifest::Object;
use crate::report::{Addition, Health, ObjectAdditions};
use crate::state::records::AddonState;
use crate::text::printable;

pub(crate) struct Checkup {
    pub health: Health,
    /// Why it is not healthy.
    pub reason: Option<String>,
    /// What kept the checkup from being whole.
    pub error: Option<Error>,
    pub declared: HashSet<ObjectKey>,
    pub leftovers: Vec<ObjectRef>,
    pub additions: Vec<ObjectAdditions>,
}

/// What is wrong with an object.
type Ailment = (Health, String);

pub(crate) async fn of(cx: &Context<'_>, standing: &AddonState, offer: Option<&Offer>) -> Checkup {
    let (declared, leftovers, additions) = Default::default();
    let mut checkup = Checkup { health: Health::Unknown, reason: None, error: None, declared, leftovers, additions };
    if standing.record.is_none() {
        return Checkup { reason: Some("it is not installed".into()), ..checkup };
    }
    match contents(cx, standing, offer).await {
        Ok(contents) => {
            checkup.examine(cx, &contents).await;
            checkup.leftovers = left_behind(cx, standing, contents, &checkup.declared).await.unwrap_or_else(|error| {
                cx.warn(format!("what earlier revisions of {} left is not shown: {}", standing.name, error.message()));
                Vec::new()
            });
        }
        Err(error) => {
            checkup.reason = Some(error.message().into());
            // That nothing tells of its objects is an answer, and no failure to get one.
            checkup.error = Some(error).filter(|error| error.kind() != ErrorKind::NotFound);
        }
    }
    checkup
}

/// During an upgrade the objects in the cluster are those of the release on its way in.
async fn contents(cx: &Context<'_>, standing: &AddonState, offer: Option<&Offer>) -> Result<Contents, Error> {
    let is_arriving = |offer: &&Offer| standing.pending.as_ref().is_some_and(|note| note.names(&offer.addon.record()));
    if let Some(Offer { addon, .. }) = offer.filter(is_arriving)
        && let Ok(objects) = cx.manifest(addon, true).await
    {
        return Ok(Contents::declared(cx, objects, addon.prune.clone()).await);
    }
    contents::of(cx, standing).await
}

impl Checkup {
    async fn examine(&mut self, cx: &Context<'_>, contents: &Contents) {
        let manifests: HashMap<_, _> = contents.manifests.iter().map(|object| (&object.id, object)).collect();
        let findings =
            each(cx.api.concurrency(), &contents.objects, |id| examine(cx, id, manifests.get(id).copied())).await;
        let mut ailments = Vec::new();
        for (object, finding) in contents.objects.iter().zip(findings) {
            let (ailment, additions) = finding.unwrap_or_else(|error| {
                let ailment = (Health::Unknown, error.message().to_owned());
                self.error.get_or_insert(error.on_object(object));
                (Some(ailment), Vec::new())
            });
            ailments.extend(ailment.map(|(health, reason)| (health, format!("{object}: {}", printable(&reason)))));
            if !additions.is_empty() {
                self.additions.push(ObjectAdditions { object: object.clone(), additions });
            }
            self.declared.insert(object.key());
        }
        let more = if ailments.len() > 1 { format!(" (and {} more)", ailments.len() - 1) } else { String::new() };
        let worst = ailments.into_iter().rev().max_by_key(|(health, _)| *health);
        (self.health, self.reason) =
            worst.map_or((Health::Healthy, None), |(health, reason)| (health, Some(reason + &more)));
    }
}

async fn examine(
    cx: &Context<'_>,
    id: &ObjectRef,
    manifest: Option<&Object>,
) -> Result<(Option<Ailment>, Vec<Addition>), Error> {
    let Some((resource, live)) = wait::read(cx, id).await? else {
        let has_expired = manifest.is_some_and(|manifest| health::expires(id.group_kind(), &manifest.value()));
        return Ok(((!has_expired).then(|| (Health::Unhealthy, "it does not exist".into())), Vec::new()));
    };
    let additions = match manifest.filter(|_| resource.api_version == id.api_version) {
        Some(manifest) => Box::pin(additions::of(cx, &resource, &manifest.value(), &live)).await,
        None => Vec::new(),
    };
    Ok((ailment(cx, id, &live).await, additions))
}

async fn ailment(cx: &Context<'_>, id: &ObjectRef, live: &Value) -> Option<Ailment> {
    let verdict = health::assess(id.group_kind(), live);
    let diagnosis = pods::diagnose(cx, id, live, verdict.reason()?).await;
    let has_failed = diagnosis.is_fault || matches!(verdict, Verdict::Failed(_));
    Some((if has_failed { Health::Unhealthy } else { Health::Progressing }, diagnosis.text))
}

async fn left_behind(
    cx: &Context<'_>,
    standing: &AddonState,
    contents: Contents,
    declared: &HashSet<ObjectKey>,
) -> Result<Vec<ObjectRef>, Error> {
    let mut dropped = contents::of_all_revisions(cx, standing).await?;
    dropped.retain(|id| !declared.contains(&id.key()));
    let mut existing = BTreeMap::new();
    for (id, found) in dropped.iter().zip(each(cx.api.concurrency(), &dropped, |id| wait::read(cx, id)).await) {
        if found?.is_some_and(|(_, live)| live["metadata"]["deletionTimestamp"].is_null()) {
            existing.insert(id.key(), id.clone());
        }
    }
    let mut rules = contents.prune;
    rules.retain(|rule| existing.keys().any(|key| key.kind == rule.kind));
    for covered in candidates::list(cx, vec![Wanted { rules, kept: HashSet::new() }])
        .await
        .pop()
        .transpose()?
        .into_iter()
        .flatten()
    {
        existing.remove(&covered.id.key());
    }
    Ok(existing.into_values().collect())
}
