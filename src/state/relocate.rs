//! Moving an addon's state to another Namespace, after its channel entry has moved there.

use super::addon::{AddonId, AddonState};
use super::journal::Journal;
use super::records::{self, Changes};
use super::revision_store::Revisions;
use crate::cluster::Writer;
use crate::error::Error;

/// Everything is written in the new place before anything is deleted in the old. So a crash leaves at worst a spare
/// record, whose removal deletes no object. It returns why the revisions could not come along, if they could not.
pub(crate) async fn relocate(writer: &Writer, addon: &AddonId, namespace: &str) -> Result<Option<Error>, Error> {
    let doing = format!("moving the record from {} to {namespace}", addon.namespace);
    // An empty change shows that the Namespace is there, before anything is copied for it.
    Changes::default().write(writer, namespace).await.map_err(|failure| failure.while_(&doing))?;
    let revisions = match Revisions::list(writer.api()).await {
        Err(failure) if failure.is_unreadable() => Revisions::default(),
        other => other.map_err(|failure| failure.while_(&doing))?,
    };
    let mut journal = Journal::new(addon.clone());
    let copies = async {
        revisions.copy_all(writer, addon, namespace).await?;
        journal = Journal::load(writer.api(), addon).await?.0;
        let mut moved = Journal::load(writer.api(), &AddonId::new(namespace, &addon.name)).await?.0;
        (moved.head, moved.body) = (journal.head.clone(), journal.body.clone());
        Ok::<_, Error>(moved.save(writer).await?)
    };
    let lost = match copies.await {
        // A quota or a policy on Secrets must not keep the addon due for ever.
        Err(error) if !error.is_retryable() => Some(error),
        other => other.map(|()| None)?,
    };

    let annotations = records::annotations(writer.api(), &addon.namespace).await?;
    let state = AddonState::from_annotations(addon.clone(), &annotations, &annotations, writer.api().now());
    let steps = async {
        Changes::default().state(&addon.name, &state).write(writer, namespace).await?;
        revisions.delete_all(writer, addon).await?;
        journal.delete(writer).await?;
        Changes::default().state(&addon.name, &AddonState::default()).write(writer, &addon.namespace).await
    };
    steps.await.map(|()| lost).map_err(|failure| failure.while_(&doing))
}
