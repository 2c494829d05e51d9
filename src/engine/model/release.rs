//! One addon's work in progress.

use std::sync::Arc;

use crate::channel::{NodeScope, PruneRule, Record};
use crate::cluster::Resource;
use crate::engine::model::context::Context;
use crate::engine::model::options::ApplyOptions;
use crate::engine::model::plan::Plan;
use crate::engine::model::refusal::Refusal;
use crate::engine::object::recreate::Consent;
use crate::engine::prune::candidates::{Candidate, Wanted};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::manifest::Object;
use crate::report::{Addition, AddonReport, ObjectReport, Outcome};
use crate::state::records::{AddonState, Note};
use crate::state::revision::Revision;

/// A release of an addon on its way into the cluster.
pub(crate) struct Release {
    pub standing: AddonState,
    pub record: Record,
    /// Where the objects were read, for errors.
    pub origin: String,
    pub items: Vec<Item>,
    pub prune: Vec<PruneRule>,
    pub rolling_update: Option<NodeScope>,
    /// For a rollback, the release that is being left.
    pub leaving: Option<Note>,
    /// What a prune would look at; `None` until that has been listed.
    pub candidates: Option<Vec<Candidate>>,
    /// Whether it got past its dry run, so that objects may have changed.
    pub has_begun: bool,
    /// Without the objects, until [`Release::into_report`].
    pub report: AddonReport,
}

/// One of a release's objects.
pub(crate) struct Item {
    pub object: Object,
    pub resource: Option<Arc<Resource>>,
    pub exists: bool,
    pub state: State,
    /// For `diff`: the change as text, and what others added.
    pub view: Option<Box<(String, Vec<Addition>)>>,
}

pub(crate) enum State {
    /// To be planned when its turn comes.
    Open,
    /// It does not exist, and has had no dry run.
    New,
    Planned(Plan),
    Stalled(Refusal),
    Done(Box<ObjectReport>),
}

impl Release {
    pub fn new(standing: &AddonState, record: Record, origin: String, revision: Revision) -> Self {
        let mut report = AddonReport::new(&standing.name, &standing.namespace, Outcome::Due);
        (report.installed, report.offered) = (standing.record.clone(), Some(record.clone()));
        let item = |object| Item { object, resource: None, exists: false, state: State::Open, view: None };
        Self {
            standing: standing.clone(),
            record,
            origin,
            items: revision.objects.into_iter().map(item).collect(),
            prune: revision.prune,
            rolling_update: revision.rolling_update,
            leaving: None,
            candidates: None,
            has_begun: false,
            report,
        }
    }

    pub fn name(&self) -> &str {
        &self.standing.name
    }

    pub fn is_failed(&self) -> bool {
        self.report.error.is_some()
    }

    /// Whether it replaces another release, as opposed to a first install or the same release again.
    pub fn is_upgrade(&self) -> bool {
        self.standing.record.as_ref().is_some_and(|recorded| !recorded.same_release(&self.record))
    }

    pub fn consent(&self, options: &ApplyOptions) -> Consent {
        match (options.recreate, &self.leaving) {
            (true, _) => Consent::Caller,
            (false, Some(_)) => Consent::LiveObject,
            (false, None) => Consent::Nobody,
        }
    }

    pub fn stalled(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| matches!(item.state, State::Stalled(_)))
    }

    pub fn wanted(&self) -> Wanted {
        let prunable = self.items.iter().filter(|item| self.prune.iter().any(|rule| rule.kind == item.object.id.kind));
        Wanted { rules: self.prune.clone(), kept: prunable.map(|item| item.object.id.key()).collect() }
    }

    pub fn object_ids(&self) -> Vec<ObjectRef> {
        self.items.iter().map(|item| item.object.id.clone()).collect()
    }

    pub fn revision(&self) -> Revision {
        let objects = self.items.iter().map(|item| item.object.clone()).collect();
        Revision { objects, prune: self.prune.clone(), rolling_update: self.rolling_update }
    }

    /// Gives up on the stalled objects, and fails the release for the most telling of them.
    pub fn fail_stalled(&mut self) {
        let mut errors = Vec::new();
        for item in &mut self.items {
            if let State::Stalled(refusal) = &item.state {
                let error = refusal.clone().into_error(&item.object.id);
                errors.push((refusal.may_pass(), error.clone()));
                item.state = State::Done(Box::new(ObjectReport::failed(&item.object.id, error)));
            }
        }
        if let Some((_, error)) = errors.into_iter().min_by_key(|(may_pass, error)| (*may_pass, error.is_retryable())) {
            self.report.fail(error);
        }
    }

    /// The report with every object in it. Of a release that only was rehearsed, it tells what would be done.
    pub fn into_report(self) -> AddonReport {
        let is_failed = self.is_failed();
        let Self { items, candidates, mut report, .. } = self;
        let objects = items.into_iter().map(|item| item.report(is_failed));
        let pruned = candidates.into_iter().flatten().filter_map(|candidate| candidate.report);
        report.objects.extend(objects.chain(pruned));
        report
    }
}

impl Item {
    pub fn report(&self, addon_failed: bool) -> ObjectReport {
        let id = &self.object.id;
        match &self.state {
            State::Done(report) => (**report).clone(),
            State::Stalled(refusal) => ObjectReport::failed(id, refusal.clone().into_error(id)),
            State::Planned(plan @ Plan::Leave) => plan.report(&self.object),
            _ if addon_failed => ObjectReport::skipped(id, "not applied, as the addon failed"),
            State::Planned(plan) => plan.report(&self.object),
            State::New => Plan::Create.report(&self.object),
            State::Open => {
                let guess =
                    if self.exists { Plan::Update { changes: true, handover: None, body: None } } else { Plan::Create };
                let note = "the server cannot check this until more of the release is in place";
                ObjectReport { note: Some(note.into()), ..guess.report(&self.object) }
            }
        }
    }

    /// Finds the object's place in the API, and makes its namespace fit its kind.
    pub async fn resolve(&mut self, cx: &Context<'_>, origin: &str) -> Result<Arc<Resource>, Refusal> {
        if let Some(resource) = &self.resource {
            return Ok(resource.clone());
        }
        let id = &self.object.id;
        let resource = cx.discovery.resource(&cx.api, &id.api_version, &id.kind).await?.ok_or(Refusal::NotServed)?;
        match (resource.namespaced, &id.namespace) {
            (true, None) => {
                let message = format!("{origin}, line {}: metadata.namespace is missing", self.object.line());
                let hint = "Add it: a channel's namespace is only where the record is kept";
                return Err(Refusal::Final(Error::new(ErrorKind::InvalidFile, message).with_hint(hint)));
            }
            (false, Some(_)) => self.object = self.object.without_namespace(),
            _ => {}
        }
        Ok(self.resource.insert(resource).clone())
    }
}
