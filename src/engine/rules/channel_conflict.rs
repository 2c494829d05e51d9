//! May an addon that came from one channel be upgraded from another? Stores do move, so the answer is usually yes.

use std::collections::HashSet;

use super::kinds::NAMESPACE;
use crate::channel::{Location, normalised};
use crate::identity::ObjectRef;

/// Where kOps keeps a cluster's channel, below its state store and the cluster's name.
const KOPS_CHANNEL: &str = "/addons/bootstrap-channel.yaml";

/// An addon as one channel has it.
pub(crate) struct Claim<'a> {
    pub channel: &'a str,
    /// Those of the installed addon are empty if they are unknown.
    pub objects: Vec<&'a ObjectRef>,
}

/// Why the `offered` addon is most likely not the `installed` one.
pub(crate) fn conflict(installed: &Claim<'_>, offered: &Claim<'_>) -> Option<String> {
    if let Some(reason) = other_cluster(installed.channel, offered.channel) {
        return Some(reason);
    }
    let keys = |claim: &Claim<'_>| -> HashSet<_> {
        claim.objects.iter().filter(|id| id.group_kind() != NAMESPACE).map(|id| id.key()).collect()
    };
    let (old, new) = (keys(installed), keys(offered));
    let are_unrelated = !old.is_empty() && old.is_disjoint(&new);
    are_unrelated
        .then(|| format!("{} has another addon of this name, and the two have no object in common", installed.channel))
}

/// Why the `offered` channel is that of another cluster in the same state store. A cluster is never renamed.
pub(crate) fn other_cluster(installed: &str, offered: &str) -> Option<String> {
    let split = |url: &str| {
        let location = Location::parse(url).ok().filter(|location| !location.is_local())?;
        let url = format!("{}:{}", location.scheme(), normalised(url.split_once(':')?.1));
        let (store, cluster) = url.strip_suffix(KOPS_CHANNEL)?.rsplit_once('/')?;
        Some((store.to_owned(), cluster.to_owned()))
    };
    let ((old_store, ours), (new_store, theirs)) = split(installed).zip(split(offered))?;
    (old_store == new_store && ours != theirs)
        .then(|| format!("this cluster has its addons from the channel of {ours}, and this is that of {theirs}"))
}
