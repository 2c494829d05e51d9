//! Listing what would be deleted together with a Namespace or a CRD.

use std::collections::HashSet;

use crate::cluster::{Call, Class, Failure, Metadata, each};
use crate::engine::model::Context;
use crate::engine::rules::deletion::{Contents, LiveCandidate, is_foreign};
use crate::engine::rules::kinds::NAMESPACE;
use crate::identity::ObjectKey;

/// `deleted` is what the same prune has deleted, or in a dry run would have.
pub(super) async fn of(
    cx: &Context,
    subject: &LiveCandidate<'_>,
    deleted: &HashSet<ObjectKey>,
) -> Result<Contents, Failure> {
    let id = &subject.candidate.id;
    let (resources, namespace) = match subject.defined_kind() {
        Some((group, kind)) => match cx.discovery.any_version(&cx.api, group, kind).await? {
            Some(resource) => (vec![resource], None),
            None => return Ok(Contents::Unknown(format!("no version of {kind} is served"))),
        },
        None if id.group_kind() == NAMESPACE => {
            let (all, silent) = cx.discovery.deletable(&cx.api).await?;
            if let Some(version) = silent.first() {
                return Ok(Contents::Unknown(format!("{version} does not answer")));
            }
            (all.into_iter().filter(|resource| resource.namespaced).collect(), Some(id.name.as_str()))
        }
        None => return Ok(Contents::Own),
    };
    let kinds = &resources.iter().map(|resource| resource.kind.as_str()).collect::<Vec<_>>();
    let listings = each(cx.api.concurrency(), &resources, |resource| {
        cx.api.list_metadata(Call::get(&resource.collection(namespace)), move |item: Metadata| {
            let id = resource.object(&item);
            (!deleted.contains(&id.key()) && is_foreign(subject, kinds, &id, &item)).then_some(id)
        })
    });
    for (resource, listed) in resources.iter().zip(listings.await) {
        match listed.map(|foreign| foreign.into_iter().next()) {
            Ok(None) => {}
            Ok(Some(foreign)) => return Ok(Contents::Foreign(foreign)),
            // The kind's CRD has been deleted since discovery was read, perhaps by this prune.
            Err(failure) if failure.class == Class::NotFound && namespace.is_some() => {}
            Err(failure) if failure.is_interruption() => return Err(failure),
            Err(failure) => {
                return Ok(Contents::Unknown(format!("listing each {}: {}", resource.kind, failure.message)));
            }
        }
    }
    Ok(Contents::Own)
}
