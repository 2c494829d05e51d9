//! `get addons`: the records in a cluster.

use serde::Serialize;

use crate::channel::Record;
use crate::engine::Engine;
use crate::error::Error;
use crate::state::records;

/// An addon that a cluster has a record of, by us or by kOps.
///
/// ```no_run
/// # async fn example(engine: addon_channels::Engine) -> Result<(), addon_channels::Error> {
/// for addon in engine.installed().await? {
///     println!("{} came from {}", addon.name, addon.record.channel);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Installed {
    /// The Namespace that holds its record.
    pub namespace: String,
    /// The addon's name.
    pub name: String,
    /// Which release it is.
    #[serde(flatten)]
    pub record: Record,
}

impl Engine {
    /// Every recorded addon, sorted by namespace and name. See [`Installed`].
    pub async fn installed(&self) -> Result<Vec<Installed>, Error> {
        let states = records::all(&self.api(1)).await?.into_iter();
        Ok(states
            .filter_map(|one| Some(Installed { record: one.record?, namespace: one.id.namespace, name: one.id.name }))
            .collect())
    }
}
