//! Finding the addons that `dependsOn` names.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::channel::{Addon, canonical, dependency_errors};
use crate::engine::model::{AddonState, Context, Survey};
use crate::error::{Error, ErrorKind};
use crate::state::records;

/// The installed addons that `offered` ones depend on, and that are not offered themselves. protokube runs one command
/// for each channel, so a call does not see all of them. `home` has the annotations of `kube-system`.
pub(super) async fn find_installed(
    cx: &Context,
    offered: &[Addon],
    home: &BTreeMap<String, String>,
    survey: &Survey,
) -> Result<Vec<AddonState>, Error> {
    let mut names: BTreeSet<_> = offered.iter().flat_map(|addon| &addon.depends_on).collect();
    for addon in offered {
        names.remove(&addon.name);
    }
    let mut found = records::in_home(home, cx.api.now());
    if !names.iter().all(|name| found.iter().any(|addon| addon.id.name == **name)) {
        match records::all(&cx.api).await {
            Err(error) if error.kind() == ErrorKind::Forbidden => {}
            all => found = all?,
        }
    }
    // If its channel was given and cannot be read, it may offer a newer release, which has to come first.
    let is_unread = |addon: &AddonState| canonical(addon.channel()).is_some_and(|url| survey.is_unread(&url));
    found.retain(|addon| addon.record.is_some() && names.contains(&addon.id.name) && !is_unread(addon));
    Ok(found)
}

/// Gives a fault to each addon whose dependencies cannot be met. `out_of_range` are the names that the channels list
/// only for other versions of Kubernetes.
pub(super) fn mark_faults(
    addons: &mut [Addon],
    survey: &Survey,
    out_of_range: &HashSet<String>,
    version: &semver::Version,
) {
    let places: HashMap<_, _> = addons.iter().enumerate().map(|(place, addon)| (addon.name.clone(), place)).collect();
    let is_installed = |name: &str| survey.dependencies.iter().any(|addon| addon.id.name == name);
    let is_out_of_range = |name: &str| out_of_range.contains(name) && !places.contains_key(name) && !is_installed(name);
    for addon in addons.iter_mut() {
        for name in addon.depends_on.extract_if(.., |name| is_out_of_range(name)) {
            let message = format!("it depends on {name}, which no channel offers for Kubernetes {version}");
            let error = Error::new(ErrorKind::Dependency, message).with_hint("Check the kubernetesVersion of both");
            addon.fault.get_or_insert(error);
        }
    }
    // A name that is unknown may be in a channel that could not be read.
    for error in dependency_errors(addons.iter(), |name| is_installed(name) || !survey.unread.is_empty()) {
        if let Some(&place) = error.addon().and_then(|name| places.get(name)) {
            addons[place].fault.get_or_insert(error);
        }
    }
}
