//! `hold` and `unhold`.

use crate::cluster::Lock;
use crate::engine::Engine;
use crate::error::Error;
use crate::state::records::{self, Changes};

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
        self.set_hold(addon, true).await
    }

    /// Lets a held addon be updated again.
    pub async fn unhold(&self, addon: &str) -> Result<(), Error> {
        self.set_hold(addon, false).await
    }

    async fn set_hold(&self, addon: &str, held: bool) -> Result<(), Error> {
        let api = self.api(1);
        let id = records::pick(records::all(&api).await?, addon)?.id;
        let written = Changes::default().hold(&id.name, held).write(&Lock::waive(&api), &id.namespace).await;
        written.map_err(|failure| failure.while_("writing the hold").in_addon(&id.name))
    }
}
