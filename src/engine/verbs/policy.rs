//! `policy get` and `policy set`.

use crate::engine::Engine;
use crate::engine::model::{Context, DEFAULT_CONCURRENCY, PolicyOptions};
use crate::engine::survey::Locked;
use crate::error::Error;
use crate::policy::Policy;
use crate::report::{PolicyChange, unified_text};
use crate::state::{policy, records};

impl Engine {
    /// The policy that is in force. It is empty if the cluster has none.
    pub async fn policy(&self) -> Result<Policy, Error> {
        self.context(1).policy(None).await
    }

    /// Puts `policy` in force, on every node, from the next pass on. An empty one clears the stored policy.
    /// kOps' own binary ignores policies.
    ///
    /// ```no_run
    /// use addon_channels::{Policy, PolicyOptions};
    ///
    /// # async fn example(engine: addon_channels::Engine) -> Result<(), addon_channels::Error> {
    /// let policy = Policy::parse("policy", "{kind: AddonPolicy, addons: [{name: '*', approval: manual}]}")?;
    /// print!("{}", engine.set_policy(&policy, &PolicyOptions::new()).await?.diff);
    /// # Ok(()) }
    /// ```
    pub async fn set_policy(&self, policy: &Policy, options: &PolicyOptions) -> Result<PolicyChange, Error> {
        let cx = self.context(DEFAULT_CONCURRENCY);
        if options.dry_run {
            return compare(&cx, policy).await;
        }
        let store = async |locked: &Locked| {
            let change = compare(&locked.cx, policy).await?;
            policy::store(&locked.writer, policy).await.map_err(|failure| failure.while_("storing the policy"))?;
            Ok(change)
        };
        Locked::run(&cx, store).await
    }
}

async fn compare(cx: &Context, new: &Policy) -> Result<PolicyChange, Error> {
    let stored = match cx.policy(None).await {
        Err(error) if error.is_retryable() => return Err(error),
        Err(error) => {
            cx.warn(format!("there is nothing to compare with, as {}", error.message()));
            None
        }
        Ok(stored) => Some(stored),
    };
    for flaw in new.warnings() {
        cx.warn(flaw.clone().into_error("the policy").to_string());
    }
    let addons = records::all(&cx.api).await?;
    let names: Vec<_> = addons.iter().map(|addon| addon.id.name.as_str()).collect();
    new.unmatched(&names).for_each(|name| cx.warn(format!("the entry {name} matches no installed addon")));
    let due = addons.iter().filter(|addon| {
        addon.record.as_ref().is_some_and(|it| it.patches_digest != new.of(&addon.id.name).patches_digest())
    });
    let (set_aside, due): (Vec<_>, Vec<_>) = due.partition(|addon| {
        addon.held().is_some() || addon.skip.as_ref().is_some_and(|skip| skip.is_for_any_patches(addon.record.as_ref()))
    });
    for addon in set_aside {
        let until = if addon.held().is_some() {
            "its hold ends"
        } else {
            "its channel offers another release than the one that was rolled back"
        };
        cx.warn(format!("addon {} keeps its present patches until {until}", addon.id));
    }
    let is_same = |stored: &Policy| stored.text() == new.text() || stored.is_empty() && new.is_empty();
    Ok(PolicyChange {
        changed: !stored.as_ref().is_some_and(is_same),
        diff: unified_text(&stored.unwrap_or_default().shown(), &new.shown(), ["policy (stored)", "policy (new)"]),
        due: due.into_iter().map(|addon| addon.id.name.clone()).collect(),
        warnings: cx.warnings(),
    })
}
