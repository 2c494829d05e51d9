//! Declared fields that the server refuses to reset to the manifest's values. Examples are the size of a
//! PersistentVolumeClaim that was expanded, and a Pod's tolerations after a webhook added one. If the release asks for
//! nothing new in such a field, the field must not block it.

use serde_json::Value;

use crate::cluster::Failure;
use crate::engine::object::desired::Desired;
use crate::engine::object::dry_run::{Bisection, DryRun, Validator};
use crate::engine::rules::kinds::CLAIM;
use crate::manifest::Object;
use crate::ownership::{
    Indexed, Path, Segment, Shape, differing, entries_of, fields_of, merged, only, quantity, spelt, without,
};

pub(crate) struct Stuck<'a> {
    fields: Vec<Path>,
    /// Whether a fresh install would have the live values too.
    is_as_fresh: bool,
    shape: &'a Shape,
}

/// Finds the declared fields whose change the server refuses. Returns `None` if no field is refused on its own.
pub(crate) async fn find<'a>(
    dry_run: &DryRun<'_>,
    live: &Value,
    declared: &Value,
    shape: &'a Shape,
) -> Result<Option<Stuck<'a>>, Failure> {
    let mut search = Bisection::new(differing(live, declared, shape));
    while dry_run.has_budget()
        && let Some(group) = search.next()
    {
        let changes = only(declared, &group.iter().cloned().collect(), shape);
        if dry_run.validate(live, &merged(live, &changes, shape)).await?.is_err() {
            search.narrow(group);
        }
    }
    let fields = search.found;
    if fields.is_empty() {
        return Ok(None);
    }
    let fresh = dry_run.fresh_install().await?.map(Indexed::owning);
    let live = Indexed::new(live);
    let is_as_fresh = fresh.is_some_and(|fresh| fields.iter().all(|path| fresh.get(path) == live.get(path)));
    Ok(Some(Stuck { fields, is_as_fresh, shape }))
}

impl Stuck<'_> {
    /// If the release can do without changing these fields, returns a desired state that leaves them as they are. It
    /// comes with a note for the report, unless a fresh install would have the same values.
    pub fn concession(
        &self,
        dry_run: &DryRun<'_>,
        live: &Value,
        kept: &[Path],
        previous: &[Object],
        may_recreate: bool,
    ) -> Option<(Desired, Option<String>)> {
        let manifest = Indexed::new(dry_run.manifest);
        let ours = fields_of(&entries_of(live).unwrap_or_default(), |entry| entry.role().is_installer());
        let is_same = |old: &Object| {
            let old = Indexed::owning(old.value());
            self.fields.iter().all(|path| old.get(path) == manifest.get(path))
        };
        let is_unchanged = !previous.is_empty() && previous.iter().all(is_same);
        // A claim that somebody has expanded already has at least the size that the release asks for.
        let size = ["spec", "resources", "requests", "storage"].map(Segment::field);
        let has_grown = dry_run.id.group_kind() == CLAIM && self.fields == [&size] && !ours.contains(&size);
        let has_grown = has_grown && is_larger(Indexed::new(live).get(&size), manifest.get(&size));
        if !self.is_as_fresh && (may_recreate || !is_unchanged && !has_grown) {
            return None;
        }
        // The fields that we own are applied with their live values, so that no ownership has to change.
        let (held, left): (Vec<_>, Vec<_>) = self.fields.iter().cloned().partition(|path| ours.has_under(path));
        let as_it_is = only(live, &held.into_iter().collect(), self.shape);
        let manifest = merged(&without(dry_run.manifest, &left), &as_it_is, self.shape);
        let names: Vec<_> = self.fields.iter().map(|path| spelt(path)).collect();
        let note = format!("{} stays as it is, since the server does not allow changing it", names.join(" and "));
        Some((
            Desired { manifest, kept: [kept, &left].concat(), ..Desired::default() },
            (!self.is_as_fresh).then_some(note),
        ))
    }
}

fn is_larger(one: Option<&Value>, other: Option<&Value>) -> bool {
    one.and_then(quantity).zip(other.and_then(quantity)).is_some_and(|(one, other)| one > other)
}
