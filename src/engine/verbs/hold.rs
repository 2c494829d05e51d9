//! `hold` and `unhold`.

use crate::cluster::{Api, HOME, Lock};
use crate::engine::Engine;
use crate::engine::model::HoldOptions;
use crate::error::{Error, ErrorKind};
use crate::state::Hold;
use crate::state::records::{self, Changes};
use crate::text::timestamp;

/// All of a Namespace's annotations share 256 KiB, and the records need that room.
const MAX_REASON_BYTES: usize = 500;

impl Engine {
    /// Keeps updates off an installed addon, on every node, until [`Engine::unhold`]. kOps' own binary ignores holds.
    ///
    /// Here and in the other calls on one addon, `addon` is its name, or `NAMESPACE/NAME` if two share it.
    ///
    /// ```no_run
    /// # async fn example(engine: addon_channels::Engine) -> Result<(), addon_channels::Error> {
    /// engine.hold("coredns.addons.k8s.io").await?;
    /// engine.unhold("coredns.addons.k8s.io").await
    /// # }
    /// ```
    pub async fn hold(&self, addon: &str) -> Result<(), Error> {
        self.hold_with(addon, &HoldOptions::new()).await
    }

    /// As [`Engine::hold`], with a reason or an end.
    pub async fn hold_with(&self, addon: &str, options: &HoldOptions) -> Result<(), Error> {
        self.set_hold(addon, Some(options)).await
    }

    /// Ends the addon's own hold.
    pub async fn unhold(&self, addon: &str) -> Result<(), Error> {
        self.set_hold(addon, None).await
    }

    /// Holds every addon, and keeps new ones out too, until [`Engine::unhold_all`].
    pub async fn hold_all(&self, options: &HoldOptions) -> Result<(), Error> {
        self.set_hold_all(Some(options)).await
    }

    /// Ends the hold on all addons. Those that have a hold of their own keep it.
    pub async fn unhold_all(&self) -> Result<(), Error> {
        self.set_hold_all(None).await
    }

    /// Whether the addon is held, by its own hold or by that of all addons.
    pub async fn is_held(&self, addon: &str) -> Result<bool, Error> {
        Ok(records::pick(records::all(&self.api(1)).await?, addon)?.held().is_some())
    }

    async fn set_hold(&self, addon: &str, options: Option<&HoldOptions>) -> Result<(), Error> {
        let api = self.api(1);
        let id = records::pick(records::all(&api).await?, addon)?.id;
        let hold = options.map(|options| checked(options, &api)).transpose()?;
        let written = Changes::default().hold(&id.name, hold.as_ref()).write(&Lock::waive(&api), &id.namespace).await;
        written.map_err(|failure| failure.while_("writing the hold").in_addon(&id.name))
    }

    async fn set_hold_all(&self, options: Option<&HoldOptions>) -> Result<(), Error> {
        let api = self.api(1);
        // This request is made only to learn the server's time, against which the end of the hold is checked.
        records::annotations(&api, HOME).await?;
        let hold = options.map(|options| checked(options, &api)).transpose()?;
        let written = Changes::default().hold_all(hold.as_ref()).write(&Lock::waive(&api), HOME).await;
        written.map_err(|failure| failure.while_("writing the hold"))
    }
}

fn checked(options: &HoldOptions, api: &Api) -> Result<Hold, Error> {
    let reason = options.reason.clone().filter(|reason| !reason.trim().is_empty());
    if reason.as_ref().is_some_and(|reason| reason.len() > MAX_REASON_BYTES) {
        return Err(Error::new(ErrorKind::Config, format!("the reason is longer than {MAX_REASON_BYTES} bytes")));
    }
    let until = options.until.map(jiff::Timestamp::try_from).transpose();
    let until = until.map_err(|_| Error::new(ErrorKind::Config, "the end of the hold is out of range"))?;
    let until = until.map(|time| time.as_second());
    if let Some(until) = until
        && until <= api.now()
    {
        let message = format!("the hold would end at {}, and it is {} now", timestamp(until), timestamp(api.now()));
        return Err(Error::new(ErrorKind::Config, message).with_hint("Give a later time"));
    }
    Ok(Hold { reason, until })
}
