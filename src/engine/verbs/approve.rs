//! `approve`.

use crate::engine::Engine;
use crate::engine::execute::journal::save;
use crate::engine::machine::due;
use crate::engine::model::{AddonState, ApplyOptions, ApproveOptions, Context, DEFAULT_CONCURRENCY, Offer, Survey};
use crate::engine::plan::drift;
use crate::engine::survey::{self, Locked, journal};
use crate::error::{Error, ErrorKind};
use crate::report::{Approval, ApprovalOutcome};
use crate::state::Note;
use crate::state::records::{self, Changes};

impl Engine {
    /// Lets the release that the addon's channel offers now land at the next pass, whatever its window is. A later
    /// release needs an approval of its own. If that release is being tried on canaries, this promotes it.
    ///
    /// ```no_run
    /// # async fn example(engine: addon_channels::Engine) -> Result<(), addon_channels::Error> {
    /// let approval = engine.approve("networking.flannel", &addon_channels::ApproveOptions::new()).await?;
    /// println!("{}", approval.outcome);
    /// # Ok(()) }
    /// ```
    pub async fn approve(&self, addon: &str, options: &ApproveOptions) -> Result<Approval, Error> {
        let cx = self.context(DEFAULT_CONCURRENCY);
        // Read the offer before taking the lock. The approval is for what was offered when the person asked.
        let addon = journal::find_addon(&cx, addon).await?;
        let mut approval = Box::pin(find(&cx, &addon, options)).await.map_err(|it| it.in_addon(&addon.id.name))?;
        if !options.dry_run && approval.outcome != ApprovalOutcome::Current {
            let locked = Locked::acquire(&cx).await?;
            let outcome = Box::pin(write(&locked, &addon, &approval)).await;
            locked.release().await;
            outcome.map_err(|error| error.in_addon(&addon.id.name))?;
        }
        approval.warnings = cx.warnings();
        Ok(approval)
    }
}

async fn find(cx: &Context, addon: &AddonState, options: &ApproveOptions) -> Result<Approval, Error> {
    let survey = survey::take(cx, Vec::from_iter(options.channel.clone().or(addon.source())).as_slice()).await?;
    let offer = survey.offers.iter().find(|offer| offer.state.id == addon.id);
    let canary = addon.journal.open.as_ref().filter(|entry| entry.active_canary().is_some()).map(|entry| &entry.to);
    let (outcome, release) = match (canary, offer) {
        (Some(tried), _) if offer.is_none_or(|offer| offer.record().same_release(tried)) => {
            (ApprovalOutcome::Promoted, Some(tried.clone()))
        }
        (_, Some(offer)) if has_work(cx, offer, &survey).await? => (ApprovalOutcome::Approved, Some(offer.record())),
        (_, Some(offer)) => {
            let channel = &offer.addon.channel;
            cx.warn(format!("{channel} offers nothing new. If the nodes read another channel, give it with --channel"));
            (ApprovalOutcome::Current, None)
        }
        (_, None) => {
            let unknown = Error::new(ErrorKind::NotFound, "its record names no channel that offers it");
            let error = survey.errors().pop().unwrap_or(unknown);
            return Err(error.with_hint("Give the channel that offers it, with --channel"));
        }
    };
    if release.is_some() && addon.held().is_some() {
        cx.warn(format!("addon {} is held, so nothing lands before `channels unhold`", addon.id));
    } else if offer.is_some_and(due::is_set_aside) {
        cx.warn(format!("addon {}: this release was rolled back, so it lands only with --reapply", addon.id));
    }
    let (name, namespace) = (addon.id.name.clone(), addon.id.namespace.clone());
    Ok(Approval { name, namespace, outcome, installed: addon.record.clone(), release, warnings: Vec::new() })
}

async fn has_work(cx: &Context, offer: &Offer, survey: &Survey) -> Result<bool, Error> {
    offer.policy.as_ref().map_err(Error::clone)?;
    let is_due = due::difference(offer).is_some() || offer.has_moved();
    Ok(is_due
        || Box::pin(drift::find(cx, &[offer], survey, &ApplyOptions::new())).await.objects_of(&offer.state).is_some())
}

async fn write(locked: &Locked, addon: &AddonState, approval: &Approval) -> Result<(), Error> {
    let Some(release) = &approval.release else { return Ok(()) };
    if approval.outcome == ApprovalOutcome::Approved {
        let changes = Changes::default().approval(&addon.id.name, Some(&Note::new(release, None))).clone();
        let written = records::update(&locked.writer, &addon.id.namespace, |_| changes.clone()).await;
        return written.map_err(|failure| failure.while_("writing the approval"));
    }
    let mut journal = journal::load(&locked.cx, &addon.id).await?;
    let open =
        journal.head.open.as_mut().filter(|entry| entry.active_canary().is_some() && entry.to.same_release(release));
    let Some(canary) = open.and_then(|entry| entry.canary.as_mut()) else {
        let error = Error::new(ErrorKind::NotFound, "its canary has ended meanwhile");
        return Err(error.with_hint(format!("`channels history {}` tells how", addon.id)));
    };
    canary.is_approved = true;
    save(locked, &mut journal).await?;
    if locked.cx.unsaved().contains_key(&addon.id) {
        let error = Error::new(ErrorKind::Forbidden, "the promotion could not be written to its journal");
        return Err(error.with_hint("Use credentials that may write Secrets in kube-system"));
    }
    Ok(())
}
