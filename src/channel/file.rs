//! A channel file as a whole, and the addons that it offers to one cluster.

use std::collections::HashMap;

use bytes::Bytes;
use semver::Version;

use super::entry::{Entry, Origin, Positions};
use super::fields::{Fields, Notes, closest, field};
use super::hash::sha256;
use super::names::addon_name_problem;
use super::{Addon, Location, Manifest, manifest_hash};
use crate::manifest::{Flaw, Node, Position, decode, documents};

const KIND: &str = "Addons";

/// Far more than the annotations of a namespace have room to record.
const MAX_ENTRIES: usize = 10_000;

/// A channel that has been read, before the cluster's version picks among its entries.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fetched {
    pub file: String,
    pub entries: Vec<Entry>,
    /// On the file as a whole.
    pub notes: Notes,
}

#[derive(Debug, Default)]
pub(crate) struct Selected {
    pub addons: Vec<Addon>,
    pub warnings: Vec<String>,
}

impl Fetched {
    pub fn parse(location: &Location, contents: &Bytes) -> Result<Self, Flaw> {
        let (file, absolute) = (location.to_string(), location.absolute());
        let channel = absolute.to_string();
        let text = decode(contents)?;
        let mut documents = documents(&text);
        let Some(first) = documents.next().transpose()? else {
            return Ok(Self { file, ..Self::default() });
        };
        if !is_channel(&first)? {
            let name = format!("manifest-{}", &sha256(absolute.expose().as_bytes())[..12]);
            return Self::of_manifest(&name, &channel, file, contents.clone());
        }

        let default_name = field(&first, "metadata").and_then(|metadata| field(metadata, "name")?.spelling());
        let origin = Origin { location, channel: &channel, default_name: default_name.unwrap_or_default() };
        let mut notes = Notes::default();
        let entries = entry_nodes(&first, &mut notes)?.iter().map(|node| Entry::read(node, &origin)).collect();
        if let Some(second) = documents.next().transpose()? {
            let flaw = Flaw::new(second.at, "only the first document of a channel is read, so this one is ignored");
            notes.slips.push(flaw.with_hint("Move it to a file of its own"));
        }
        Ok(Self { file, entries, notes })
    }

    /// A channel of one addon, whose manifest is at hand.
    pub fn of_manifest(name: &str, channel: &str, file: String, contents: Bytes) -> Result<Self, Flaw> {
        let start = Position::START;
        if let Some(problem) = addon_name_problem(name) {
            return Err(Flaw::new(start, problem));
        }
        let hash = manifest_hash(&contents);
        let addon = Addon { hash, ..Addon::new(name, channel, Manifest::Inline { file: file.clone(), contents }) };
        let at = Positions { entry: start, manifest: start, hash: start, depends_on: start, prune: start };
        Ok(Self { file, entries: vec![Entry { addon, range: None, notes: Notes::default(), at }], ..Self::default() })
    }

    /// The addons for a cluster at `version`, in file order.
    pub fn select(&self, version: &Version) -> Selected {
        let mut addons = Vec::<Addon>::new();
        let mut places = HashMap::new();
        let mut warnings: Vec<_> = self.notes.slips.iter().collect();
        for Entry { addon, range, notes, .. } in &self.entries {
            warnings.extend(&notes.slips);
            match range {
                Some(Err(flaw)) => warnings.push(flaw),
                Some(Ok(range)) if !range.contains(version) => {}
                _ => {
                    let place = *places.entry(&addon.name).or_insert(addons.len());
                    match addons.get_mut(place) {
                        Some(earlier) if earlier.record().same_release(&addon.record()) => {}
                        Some(earlier) => *earlier = addon.clone(),
                        None => addons.push(addon.clone()),
                    }
                }
            }
        }
        let warnings = warnings.into_iter().map(|flaw| flaw.clone().into_error(&self.file).to_string()).collect();
        Selected { addons, warnings }
    }
}

/// Any other document makes the file a plain manifest, unless it was clearly meant as a channel.
fn is_channel(document: &Node<'_>) -> Result<bool, Flaw> {
    let kind = field(document, "kind");
    let spelling = kind.and_then(Node::spelling).unwrap_or_default();
    if spelling == KIND {
        return Ok(true);
    }
    let has_addons = field(document, "spec").is_some_and(|spec| field(spec, "addons").is_some());
    let is_near = closest(spelling, &[KIND]).is_some();
    let could_be_an_object = document.get("apiVersion").is_some();
    let was_meant = if could_be_an_object { has_addons && is_near } else { has_addons || is_near };
    if !was_meant {
        return Ok(false);
    }
    let found = if spelling.is_empty() { "it has no kind".into() } else { format!("its kind is {spelling:?}") };
    Err(Flaw::new(kind.unwrap_or(document).at, format!("this looks like a channel, but {found}"))
        .with_hint("Write `kind: Addons`"))
}

fn entry_nodes<'a>(channel: &Node<'a>, notes: &mut Notes) -> Result<Vec<Node<'a>>, Flaw> {
    Fields::new(channel, "a channel", &["apiVersion", "kind", "metadata", "spec"], notes);
    let spec = field(channel, "spec");
    let nodes = spec.map(|spec| Fields::new(spec, "spec", &["addons"], notes).list("addons").to_vec());
    // A slip in the indentation must not read as a channel with nothing to do.
    if let Some(stray) = field(channel, "addons").filter(|_| nodes.as_ref().is_none_or(Vec::is_empty)) {
        return Err(Flaw::new(stray.at, "the addons are not under spec").with_hint("Indent `addons:` below `spec:`"));
    }
    let nodes = nodes.unwrap_or_default();
    if let Some(excess) = nodes.get(MAX_ENTRIES) {
        return Err(Flaw::new(excess.at, format!("the channel has more than the limit of {MAX_ENTRIES} entries")));
    }
    notes.errors.pop().map_or_else(|| Ok(nodes.into_iter().filter(|node| !node.is_null()).collect()), Err)
}
