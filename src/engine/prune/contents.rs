//! Checking whether deleting a Namespace or a CRD would also delete an object that is annotated to be kept.

use crate::cluster::{Call, Class, Metadata, each, optional};
use crate::engine::model::Context;
use crate::engine::rules::guards::{Target, opt_out};
use crate::engine::rules::kinds::NAMESPACE;
use crate::error::Error;

/// If the target contains an object that is annotated to be kept, by anybody, returns that as the reason to spare it.
pub(super) async fn protection(cx: &Context, target: &Target<'_>) -> Result<Option<String>, Error> {
    let id = &target.candidate.id;
    let (resources, namespace) = match target.defined_kind() {
        Some((group, kind)) => (Vec::from_iter(cx.discovery.any_version(&cx.api, group, kind).await?), None),
        None if id.group_kind() == NAMESPACE => {
            let (all, _) = cx.discovery.deletable(&cx.api).await?;
            (all.into_iter().filter(|resource| resource.namespaced).collect(), Some(id.name.as_str()))
        }
        None => return Ok(None),
    };
    let listings = each(cx.api.concurrency(), &resources, |resource| {
        cx.api.list_metadata(Call::get(&resource.collection(namespace)), |live: Metadata| {
            let (key, value) = opt_out(&live).filter(|_| live.deletion_timestamp.is_none())?;
            Some(format!("{}, which is annotated {key}: \"{value}\", would go with it", resource.object(&live)))
        })
    });
    for (resource, listed) in resources.iter().zip(listings.await) {
        match optional(listed) {
            Ok(reasons) => {
                if let Some(reason) = reasons.into_iter().flatten().next() {
                    return Ok(Some(reason));
                }
            }
            // The kind's conversion webhook may have been pruned a moment ago, and would never answer again.
            Err(failure) if matches!(failure.class, Class::WebhookDown(_) | Class::Forbidden) => {
                cx.warn(format!(
                    "{id}: could not check whether any {} that goes with it is annotated to be kept: {}",
                    resource.kind, failure.message
                ));
            }
            Err(failure) => {
                return Err(failure.while_(&format!("listing each {} that would go with it", resource.kind)));
            }
        }
    }
    Ok(None)
}
