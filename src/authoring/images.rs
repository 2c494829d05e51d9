//! Lists the container images of channels, without a cluster.

use std::collections::BTreeSet;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::KubernetesVersion;
use super::validate::CONCURRENT_READS;
use crate::channel::Addon;
use crate::error::Error;
use crate::manifest::images_of;
use crate::source::{Channel, Sources};

/// Every container image that `channels` name, sorted, and each once.
///
/// With a `version`, only the entries for that version of Kubernetes count. It fails if any file cannot be read,
/// because an incomplete list would leave a registry mirror without images, and that would show only much later.
///
/// ```
/// use addon_channels::{Channel, images};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), addon_channels::Error> {
/// let pod = "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: 'dns:1'}]}}";
/// assert_eq!(images(&[Channel::manifest("dns", pod)], None).await?, ["dns:1"]);
/// # Ok(()) }
/// ```
pub async fn images(channels: &[Channel], version: Option<&KubernetesVersion>) -> Result<Vec<String>, Error> {
    let sources = Sources::default();
    let mut reads = Vec::new();
    for channel in channels {
        let file = sources.fetch(channel).await?;
        let addons = match version {
            Some(version) => file.select(&version.0).addons,
            None => file.entries.into_iter().map(|entry| entry.addon).collect(),
        };
        for addon in addons {
            reads.push(of_addon(&sources, addon).boxed());
        }
    }
    let found: Vec<_> = stream::iter(reads).buffered(CONCURRENT_READS).try_collect().boxed().await?;
    Ok(found.into_iter().flatten().collect::<BTreeSet<_>>().into_iter().collect())
}

async fn of_addon(sources: &Sources, addon: Addon) -> Result<BTreeSet<String>, Error> {
    let objects = sources.manifest(&addon, true).await.map_err(|error| error.in_addon(&addon.name))?;
    Ok(objects.iter().flat_map(images_of).collect())
}
