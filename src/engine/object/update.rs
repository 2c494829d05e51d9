//! The plan for an object that exists: a plain apply if that does the job, or else a repair, or else a new object.

use serde_json::Value;

use super::desired::Desired;
use super::dry_run::{DryRun, DryRunResult};
use super::forecast::Forecast;
use super::repair::blocking_fields::{self, Blockage};
use super::repair::{owners, patch, service, stale_defaults, stuck_fields};
use super::{recreate, rewrite};
use crate::cluster::{Class, Failure};
use crate::engine::model::{Context, Plan, PlanInputs, Refusal};
use crate::engine::rules::kinds::SERVICE;
use crate::error::{Error, ErrorKind};
use crate::manifest::addresses;
use crate::ownership::{
    FieldsEntry, Indexed, Ownership, Path, RepairReason, Role, Segment, Shape, Takeover, entries_of,
    has_new_work_by_hand, has_same_content, is_unchanged_by, spelt, without,
};

pub(super) struct Update<'a> {
    pub dry_run: &'a DryRun<'a>,
    pub live: &'a Value,
    pub inputs: &'a PlanInputs,
    pub kept: &'a [Path],
    /// Whether the plan may end in [`UpdateResult::Concession`].
    pub may_concede: bool,
}

pub(super) enum UpdateResult {
    /// With the resulting object, if a dry run has shown it.
    Planned { plan: Plan, result: Option<Value>, note: Option<String> },
    /// The server refuses to change some fields, and the release does not need them changed. The plan has to be made
    /// again for this desired state, which leaves them as they are.
    Concession { desired: Desired, note: Option<String> },
}

/// What the server says to an apply without a repair.
struct PlainApply {
    result: DryRunResult,
    shape: Shape,
}

impl Update<'_> {
    pub async fn plan(&self, cx: &Context) -> Result<UpdateResult, Refusal> {
        let Self { dry_run, live, .. } = *self;
        let forecast = Forecast { dry_run, live };
        let ownership = owners::read(dry_run, &cx.discovery, live, self.inputs).await?;
        let mut ownership = Ownership { kept: self.kept.to_vec(), ..ownership };
        let completed = forecast.with_keys(dry_run.manifest, &Shape::of(&ownership.entries)).await?;
        let declared = completed.as_ref().unwrap_or(dry_run.manifest);
        let mut takeover = Takeover::plan(live, declared, &ownership);
        if !takeover.is_needed() && is_unchanged_by(live, dry_run.manifest, &ownership.entries) {
            return Ok(UpdateResult::Planned { plan: Plan::Leave, result: None, note: None });
        }

        let applied = dry_run.apply().await;
        // The object may have a field, such as a new default, that an older version lacks. An entry at that version
        // then fails every apply, just as one at a version that is gone.
        if applied.as_ref().is_err_and(|failure| failure.class == Class::Unmergeable)
            && ownership.dead_versions.is_empty()
        {
            let versions = ownership.entries.iter().map(|entry| entry.api_version.clone());
            ownership.dead_versions = versions.filter(|version| *version != dry_run.id.api_version).collect();
            takeover = Takeover::plan(live, declared, &ownership);
        }
        let plain = self.plain_apply(applied, &takeover, &ownership).await?;
        // The keys of a list that is new in this release are known only now.
        let completed = forecast.with_keys(declared, &plain.shape).await?;
        let declared = completed.as_ref().unwrap_or(declared);
        ownership.injected = Box::pin(forecast.injected(&takeover, &ownership, &plain.shape)).await?;
        let is_outdated = completed.is_some() || !ownership.injected.is_empty();
        let mut takeover = if is_outdated { Takeover::plan(live, declared, &ownership) } else { takeover };
        // `base` is what an apply gives before a repair frees anything: the server's result, or else a local merge.
        let base = match &plain.result {
            Ok(result)
                if takeover.lets_go()
                    || takeover.removes_alias()
                    || forecast.empties_something(declared, &plain.shape) =>
            {
                forecast.merged(declared, result, &plain.shape)
            }
            Ok(result) => {
                let stored = Indexed::new(result);
                // If a repair would remove nothing more, trust the server's result over our own prediction.
                if !takeover.is_needed() || !takeover.removals().iter().any(|path| stored.has(path)) {
                    return self.in_place(result.clone(), takeover, &plain, &ownership).await;
                }
                result.clone()
            }
            Err(_) => Box::pin(forecast.merged_without_result(declared, &plain.shape)).await?,
        };

        loop {
            let wanted = without(&base, &takeover.removals());
            let rejection = match (dry_run.update(live, &wanted).await, &plain.result) {
                // The plain apply was refused, and no repair would change anything. So the real apply would fail too.
                (Ok(_), Err(refusal))
                    if !takeover.is_needed()
                        && !forecast.empties_something(declared, &plain.shape)
                        && takeover.removals().is_empty() =>
                {
                    return Err(refusal.clone().into());
                }
                (Ok(result), _) => return self.in_place(result, takeover, &plain, &ownership).await,
                (Err(failure), _) if failure.class == Class::Invalid => failure,
                (Err(failure), _) => return Err(failure.into()),
            };
            let valid_alone = match dry_run.valid_alone(&addresses(live)).await {
                // A quota or a policy against a second such object says nothing about the manifest.
                Err(failure) if !matches!(failure.class, Class::Forbidden | Class::Denied(_)) => {
                    return Err(failure.into());
                }
                other => other,
            };
            let immutable = match blocking_fields::find(dry_run, live, &wanted, &takeover, &plain.shape).await? {
                Blockage::Removable(parts, result) => {
                    parts.iter().for_each(|part| takeover.take_whole(part, RepairReason::Leftover));
                    return self.in_place(result, takeover, &plain, &ownership).await;
                }
                Blockage::InTheWay(parts) => return Err(Refusal::Final(in_the_way(&rejection, &parts, &takeover))),
                Blockage::GaveUp => return Err(rejection.into()),
                Blockage::ChangeRefused(immutable) => immutable,
            };
            if let Some(renewed) =
                Box::pin(service::with_fresh_defaults(dry_run, &wanted, &takeover, &plain.shape)).await?
                && let Ok((patch, result)) = Box::pin(rewrite::patch_to(dry_run, live, &renewed)).await
            {
                let plan =
                    Plan::Rewrite(Box::new(patch), "its old defaults did not fit the release, so they were renewed");
                return Ok(UpdateResult::Planned { plan, result: Some(result), note: None });
            }
            let recreation = recreate::check(dry_run, live, self.inputs.recreate, &immutable, valid_alone);
            if self.may_concede
                && let Some(stuck) = Box::pin(stuck_fields::find(dry_run, live, declared, &plain.shape)).await?
                && let Some((desired, note)) =
                    stuck.concession(dry_run, live, self.kept, &self.inputs.previous, recreation.is_ok())
            {
                return Ok(UpdateResult::Concession { desired, note });
            }
            let Err(not_allowed) = recreation else { return self.recreation().await };
            // The server may be refusing the repair's own removals. Find those, and try once more without them.
            if !ownership.pinned.is_empty() {
                return Err(Refusal::Final(not_allowed));
            }
            let removals = takeover.added_removals();
            ownership.pinned = match plain.result {
                Ok(_) => blocking_fields::unremovable(dry_run, live, &base, removals, |_| true).await?,
                // Removing a part that the manifest replaces can make the object invalid for other reasons. So only a
                // refusal that says "immutable" counts here.
                Err(_) => blocking_fields::unremovable(dry_run, live, live, removals, Failure::says_immutable).await?,
            };
            if ownership.pinned.is_empty() {
                return Err(Refusal::Final(not_allowed));
            }
            takeover = Takeover::plan(live, declared, &ownership);
        }
    }

    /// Fails for a refusal that no repair could cure.
    async fn plain_apply(
        &self,
        applied: DryRunResult,
        takeover: &Takeover<'_>,
        ownership: &Ownership,
    ) -> Result<PlainApply, Failure> {
        let more = match &applied {
            Ok(result) => entries_of(result),
            Err(failure) => match failure.class {
                Class::Invalid => self.dry_run.fresh_entries().await?,
                Class::Unmergeable | Class::Denied(_) | Class::Overloaded if takeover.is_needed() => {
                    self.dry_run.fresh_entries().await?
                }
                _ => return Err(failure.clone()),
            },
        };
        Ok(PlainApply { result: applied, shape: Shape::of(ownership.entries.iter().chain(&more.unwrap_or_default())) })
    }

    /// The plan for an update whose `result` the server has accepted.
    async fn in_place(
        &self,
        mut result: Value,
        mut takeover: Takeover<'_>,
        plain: &PlainApply,
        ownership: &Ownership,
    ) -> Result<UpdateResult, Refusal> {
        let Self { dry_run, live, .. } = *self;
        let forecast = Forecast { dry_run, live };
        let is_plain = plain.result.as_ref().is_ok_and(|plain| has_same_content(plain, &result));
        let changes_content = !has_same_content(live, &result);
        if changes_content {
            result = stale_defaults::take_stale(dry_run, live, result, &mut takeover, &plain.shape).await?;
        }
        let mut staying = service::carried_over(dry_run, live, &takeover, &result).await?;
        if staying.contains(&["spec", "clusterIP"].map(Segment::field).to_vec()) && dry_run.id.group_kind() == SERVICE {
            let headless = Failure::new(Class::Invalid, "a headless Service cannot be given a cluster IP");
            let valid_alone = dry_run.valid_alone(&addresses(live)).await;
            if recreate::check(dry_run, live, self.inputs.recreate, &headless, valid_alone).is_ok() {
                return self.recreation().await;
            }
        }
        staying.extend(ownership.pinned.iter().cloned());
        let names: Vec<_> = staying.iter().map(|path| spelt(path)).collect();
        let note = (!names.is_empty())
            .then(|| format!("the release drops {}, but the server does not allow removing it", names.join(" and ")));

        let mut repair = None;
        if takeover.is_needed() || !is_plain || has_new_work_by_hand(live) || self.inputs.keeps_keys_of(live) {
            let wanted = without(&forecast.merged(takeover.manifest(), &result, &plain.shape), &takeover.removals());
            let wanted = if changes_content { &wanted } else { live };
            repair = Some(Box::new(patch::of(dry_run, live, wanted, &result, &takeover, &plain.shape).await?));
        }
        // An apply that only claims fields is still needed: a later release could not drop them otherwise.
        let ours = |object| {
            let entry = entries_of(object)?.into_iter().find(|entry| entry.role() == Role::Ours);
            entry.map(|FieldsEntry { api_version, fields, .. }| (api_version, fields))
        };
        let claims_nothing = match (ours(live), ours(plain.result.as_ref().unwrap_or(&result))) {
            (held, claimed) if is_plain => held == claimed,
            // An apply that goes wrong by itself also loses fields that we rightly hold.
            (Some((_, held)), Some((_, claimed))) => claimed.difference(&held).is_empty(),
            (_, claimed) => claimed.is_none(),
        };
        let needs_write = changes_content || takeover.is_needed() || !claims_nothing;
        let plan = if needs_write { Plan::Update { changes_content, repair } } else { Plan::Leave };
        Ok(UpdateResult::Planned { plan, result: Some(result), note })
    }

    async fn recreation(&self) -> Result<UpdateResult, Refusal> {
        self.dry_run.delete().await?;
        let plan = Plan::Recreate(Box::new(self.live.clone()));
        Ok(UpdateResult::Planned { plan, result: self.dry_run.fresh_install().await?, note: None })
    }
}

fn in_the_way(rejection: &Failure, parts: &[Path], takeover: &Takeover<'_>) -> Error {
    let named = |part: &Path| format!("{}, set by {}", spelt(part), takeover.owners(part).join(" and "));
    let parts = parts.iter().map(named).collect::<Vec<_>>().join("; ");
    Error::new(ErrorKind::Rejected, format!("the release does not fit with {parts}: {}", rejection.message))
        .with_hint("Change or remove that with `kubectl edit`, or declare it in the manifest")
}
