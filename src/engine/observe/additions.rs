//! What an object has beyond a fresh install.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::channel::RECORD_PREFIX;
use crate::cluster::Resource;
use crate::engine::model::Context;
use crate::engine::object::dry_run::DryRun;
use crate::ownership::{BOOKKEEPER, LAST_APPLIED, Path, Shape, beyond, entries_of, spelt, undeclared};
use crate::report::Addition;
use crate::text::printable;

/// The server fills these in, differently for each object.
const ALLOCATED: [&str; 5] =
    ["clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort", "deployment.kubernetes.io/revision\"]"];

/// Compares `live` with a dry run of a fresh install, which tells defaults from additions.
pub(crate) async fn of(cx: &Context, resource: &Resource, manifest: &Value, live: &Value) -> Vec<Addition> {
    let entries = entries_of(live).unwrap_or_default();
    let shape = Shape::of(&entries);
    let undeclared = undeclared(live, manifest, &shape);
    if undeclared.is_empty() {
        return Vec::new();
    }
    let addition = |path: &Path| {
        let holders = entries.iter().filter(|entry| entry.fields.has_under(path) && !entry.role().is_installer());
        let owners: BTreeSet<_> = holders.map(|entry| printable(&entry.manager).into_owned()).collect();
        Addition { path: printable(&spelt(path)).into_owned(), owners: owners.into_iter().collect() }
    };
    let mut additions: Vec<_> = match DryRun::new(&cx.api, resource, manifest).fresh_install().await {
        Some(fresh) => beyond(live, manifest, &fresh, &shape).iter().map(addition).collect(),
        // Then only an owner tells a part from a default.
        None => undeclared.iter().map(addition).filter(|addition| !addition.owners.is_empty()).collect(),
    };
    additions.retain(|addition| !is_routine(addition));
    additions
}

/// Bookkeeping, by the server or by us, that nobody needs to decide about.
fn is_routine(Addition { path, owners }: &Addition) -> bool {
    let is_generated = ALLOCATED.iter().any(|name| path.ends_with(name))
        || owners.is_empty()
            && (path.contains("controller-uid") || path.ends_with("job-name\"]") || path.ends_with("job-name"));
    is_generated || path.contains(LAST_APPLIED) || path.contains(RECORD_PREFIX) || owners == &[BOOKKEEPER]
}
