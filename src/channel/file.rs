//! A channel file as a whole, and the addons that it offers to one cluster.

use std::collections::HashMap;

use bytes::Bytes;
use semver::Version;

use super::entry::{ChannelEntry, EntryContext, Positions};
use super::fields::{Fields, Notes, closest, field};
use super::hash::sha256;
use super::names::addon_name_problem;
use super::{Addon, Location, Manifest, manifest_hash};
use crate::manifest::{Flaw, Position, YamlNode, decode, documents, objects_in};

const KIND: &str = "Addons";

/// Far more addons than could be recorded in the annotations of one Namespace.
const MAX_ENTRIES: usize = 10_000;

/// A channel that has been read, before the cluster's version picks among its entries.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fetched {
    pub file: String,
    pub entries: Vec<ChannelEntry>,
    /// Problems with the file as a whole. Each entry has its own.
    pub notes: Notes,
    /// Whether `spec.addons` is a list. It is not in a file that was cut off, or whose template had nothing to repeat.
    has_list: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Selected {
    pub addons: Vec<Addon>,
    pub warnings: Vec<String>,
    /// The names in entries that are for other versions of Kubernetes.
    pub out_of_range: Vec<String>,
}

/// kOps takes a blank file for a channel without addons, but a failed upload is far likelier.
pub(crate) fn blank_channel() -> Flaw {
    Flaw::new(Position::START, "the file is empty")
        .with_hint("Write or upload it again. A channel without addons is the line `kind: Addons`")
}

impl Fetched {
    pub fn parse(location: &Location, contents: &Bytes) -> Result<Self, Flaw> {
        let file = location.to_string();
        let absolute = location.absolute();
        let channel = absolute.to_string();
        let text = decode(contents)?;
        let mut documents = documents(&text);
        let first = documents.next().transpose()?.ok_or_else(blank_channel)?;
        if !is_channel(&first)? {
            // A document without a kind is not a manifest either, and may be an error page. Report that now, as a
            // problem of the file and not of an addon.
            if first.get("kind").is_none() {
                objects_in(&first, &mut 0).next().transpose()?;
            }
            let name = format!("manifest-{}", &sha256(absolute.expose().as_bytes())[..12]);
            let mut wrapped = Self::of_manifest(&name, &channel, file, contents.clone())?;
            wrapped.entries[0].addon.has_query = location.has_query();
            return Ok(wrapped);
        }

        let default_name = field(&first, "metadata").and_then(|metadata| field(metadata, "name")?.spelling());
        let origin = EntryContext { location, channel: &channel, default_name: default_name.unwrap_or_default() };
        let mut notes = Notes::default();
        let entries = entry_nodes(&first, &mut notes)?.iter().map(|node| ChannelEntry::read(node, &origin)).collect();
        if let Some(second) = documents.next().transpose()? {
            let flaw = Flaw::new(second.at, "only the first document of a channel is read, so this one is ignored");
            notes.mistakes.push(flaw.with_hint("Move it to a file of its own"));
        }
        let has_list = field(&first, "spec").and_then(|spec| field(spec, "addons")?.items()).is_some();
        Ok(Self { file, entries, notes, has_list })
    }

    /// Wraps a plain manifest as a channel with one addon.
    pub fn of_manifest(name: &str, channel: &str, file: String, contents: Bytes) -> Result<Self, Flaw> {
        let start = Position::START;
        if let Some(problem) = addon_name_problem(name) {
            return Err(Flaw::new(start, problem));
        }
        let hash = manifest_hash(&contents);
        let addon = Addon { hash, ..Addon::new(name, channel, Manifest::Inline { file: file.clone(), contents }) };
        let at = Positions { entry: start, manifest: start, hash: start, depends_on: start, prune: start };
        Ok(Self {
            file,
            entries: vec![ChannelEntry { addon, range: None, notes: Notes::default(), at }],
            ..Self::default()
        })
    }

    /// Whether it has no mistake, behind which an entry could be hidden.
    pub fn is_sound(&self) -> bool {
        let mut notes = self.entries.iter().map(|entry| &entry.notes).chain([&self.notes]);
        self.has_list && notes.all(|notes| notes.errors.is_empty() && notes.mistakes.is_empty())
    }

    /// The addons for a cluster at `version`, in file order. Of several matching entries with one name, a later one
    /// replaces an earlier one unless both have the same `id` and `manifestHash`.
    pub fn select(&self, version: &Version) -> Selected {
        let mut addons = Vec::<Addon>::new();
        let mut places = HashMap::new();
        let mut out_of_range = Vec::new();
        let mut bad_ranges = Vec::new();
        let mut warnings: Vec<_> = self.notes.mistakes.iter().collect();
        for ChannelEntry { addon, range, notes, .. } in &self.entries {
            warnings.extend(&notes.mistakes);
            match range {
                Some(Err(flaw)) => bad_ranges.push((addon, flaw)),
                Some(Ok(range)) if !range.contains(version) => out_of_range.push(addon.name.clone()),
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
        // If no other entry offers the addon, the one whose range does not parse may have been meant for this cluster.
        for (addon, flaw) in bad_ranges {
            if places.contains_key(&addon.name) {
                warnings.push(flaw);
            } else {
                places.insert(&addon.name, addons.len());
                addons.push(Addon { fault: Some(flaw.clone().into_error(&self.file)), ..addon.clone() });
            }
        }
        let warnings = warnings.into_iter().map(|flaw| flaw.clone().into_error(&self.file).to_string()).collect();
        Selected { addons, warnings, out_of_range }
    }
}

/// Whether `document` has `kind: Addons`. Any other document makes the file a plain manifest, unless it was clearly
/// meant as a channel, which is an error.
fn is_channel(document: &YamlNode<'_>) -> Result<bool, Flaw> {
    let kind = field(document, "kind");
    let spelling = kind.and_then(YamlNode::spelling).unwrap_or_default();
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

fn entry_nodes<'a>(channel: &YamlNode<'a>, notes: &mut Notes) -> Result<Vec<YamlNode<'a>>, Flaw> {
    Fields::new(channel, "a channel", &["apiVersion", "kind", "metadata", "spec"], notes);
    let spec = field(channel, "spec");
    let nodes = spec.map(|spec| Fields::new(spec, "spec", &["addons"], notes).list("addons").to_vec());
    // An indentation mistake must not make the channel look empty.
    if let Some(stray) = field(channel, "addons")
        && nodes.as_ref().is_none_or(Vec::is_empty)
    {
        return Err(Flaw::new(stray.at, "the addons are not under spec").with_hint("Indent `addons:` below `spec:`"));
    }
    let nodes = nodes.unwrap_or_default();
    // With no entries, a misspelt field is probably why, so it is an error and not a warning.
    if nodes.is_empty() {
        notes.errors.append(&mut notes.mistakes);
    }
    if let Some(excess) = nodes.get(MAX_ENTRIES) {
        return Err(Flaw::new(excess.at, format!("the channel has more than the limit of {MAX_ENTRIES} entries")));
    }
    if let Some(flaw) = notes.errors.pop() {
        return Err(flaw);
    }
    Ok(nodes.into_iter().filter(|node| !node.is_null()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::channel::{NodeScope, PruneRule};

    const URL: &str = "https://example.org/channel.yaml";

    fn parse(text: &str) -> Result<Selected, Flaw> {
        let location = Location::parse(&format!("{URL}?signature=1")).unwrap();
        Ok(Fetched::parse(&location, &Bytes::from(text.to_owned()))?.select(&Version::new(1, 30, 0)))
    }

    /// The first entry stands on line 5.
    fn select(entries: &[&str]) -> Selected {
        let entries: String = entries.iter().map(|fields| format!("  - {{manifest: a.yaml, {fields}}}\n")).collect();
        parse(&format!("kind: Addons\nmetadata: {{name: default}}\nspec:\n  addons:\n{entries}")).unwrap()
    }

    #[test]
    fn every_field_is_read() {
        let Selected { addons, warnings, .. } = select(&[
            "id: 1.10, manifestHash: 0123, namespace: team, needsPki: yes, needsRollingUpdate: workers, dependsOn: [a], \
             version: 1.0, own: 1, prune: {kinds: [{group: apps, kind: Job, namespaces: [a], labelSelector: a=b}]}",
        ]);
        let addon = &addons[0];
        let texts = [&addon.name, &addon.id, &addon.hash, &addon.namespace, &addon.channel, &addon.depends_on[0]];
        assert_eq!(texts, ["default", "1.10", "0123", "team", URL, "a"]);
        assert_eq!((addon.needs_pki, addon.rolling_update, &addon.fault), (true, Some(NodeScope::Workers), &None));
        assert_eq!(addon.manifest.to_string(), "https://example.org/a.yaml");
        let (group, kind, label_selector) = ("apps".into(), "Job".into(), "a=b".into());
        assert_eq!(
            addon.prune,
            [PruneRule { group, kind, label_selector, namespaces: vec!["a".into()], ..Default::default() }]
        );
        assert_eq!(warnings, [""; 0]);
    }

    #[test]
    fn of_matching_entries_a_later_one_wins_if_it_differs() {
        let addons = select(&[
            "name: a, id: first",
            "name: b, id: same",
            "name: a, id: later, kubernetesVersion: 1.30.x",
            "name: a, id: future, kubernetesVersion: '>1.30.0'",
            "name: b, id: same, needsPKI: true",
        ]);
        let chosen: Vec<_> = addons.addons.iter().map(|addon| (&*addon.name, &*addon.id, addon.needs_pki)).collect();
        assert_eq!(chosen, [("a", "later", false), ("b", "same", false)]);
    }

    #[test]
    fn a_bad_range_fails_its_addon_unless_another_entry_offers_that() {
        let Selected { addons, warnings, .. } =
            select(&["name: a, kubernetesVersion: '>=1.30'", "name: b, kubernetesVersion: '^1.30.0'", "name: b"]);
        let faults: Vec<_> = addons.iter().map(|addon| (&*addon.name, addon.fault.is_some())).collect();
        assert_eq!(faults, [("b", false), ("a", true)]);
        assert!(
            matches!(&warnings[..], [only] if only.contains("line 6") && only.contains("cannot be used")),
            "{warnings:?}"
        );
    }

    #[test]
    fn a_misspelt_field_is_a_warning() {
        let Selected { addons, warnings, .. } = select(&["name: b, manifestHsah: 1"]);
        assert!(addons[0].fault.is_none() && warnings[0].ends_with("Did you mean manifestHash?"), "{warnings:?}");
    }

    #[test]
    fn a_prune_rule_that_is_not_understood_in_full_deletes_nothing() {
        for block in [
            "{kinds: [{kind: Pod, labelSelector: a, namespace: b}]}",
            "{kinds: [{kind: Pod, labelSelector: a, olderThan: 1h}]}",
            "{kinds: [{kind: Pod, labelSelector: a, labelSelector: b}]}",
            "{kinds: [{kind: Pod, labelSelector: a}], namespaces: [b]}",
        ] {
            let Selected { addons, warnings, .. } = select(&[&format!("prune: {block}")]);
            assert!(addons[0].prune.is_empty() && addons[0].fault.is_none(), "{block}");
            assert!(warnings[0].contains("deletes nothing"), "{warnings:?}");
        }
    }

    #[test]
    fn a_mistake_fails_only_its_own_addon_and_prunes_nothing() {
        for (fields, words) in [
            ("name: my addon", "cannot be an annotation key"),
            (&format!("name: {}", "a".repeat(64)), "cannot be an annotation key"),
            ("name: '{{ .Name }}'", "unrendered"),
            ("manifest: null", "no manifest"),
            ("manifest: 'file:///etc/a.yaml'", "local file"),
            ("manifest: 'v{{ .Version }}.yaml'", "unrendered"),
            ("namespace: Kube_System", "not the name of a namespace"),
            ("needsRollingUpdate: masters", "control-plane, workers or all"),
            ("needsPKI: maybe", "true or false"),
            ("dependsOn: b", "must be a list"),
            ("id: [1]", "must be text"),
            ("prune: true", "must be a mapping"),
            ("prune: {kinds: [{kind: Pod, labelSelector: ' '}]}", "no labelSelector"),
            ("prune: {kinds: [{kind: Pod, labelSelector: {a: b}}]}", "must be text"),
            ("prune: {kinds: [{kind: Pod, labelSelector: 'a: b'}]}", "labelSelector is invalid"),
            ("prune: {kinds: [{kind: Pod, fieldSelector: ','}]}", "fieldSelector is invalid"),
            ("prune: {kinds: [{kind: Pod, labelSelector: a, namespaces: b}]}", "must be a list"),
            ("prune: {kinds: [{kind: Pod, labelSelector: a, namespaces: ['']}]}", "not the name of a namespace"),
            ("prune: {kinds: [{kind: Job, labelSelector: a, group: batch/v1}]}", "not an API group"),
            ("prune: {kinds: [{labelSelector: a}]}", "no kind"),
        ] {
            let addons = select(&[fields, "name: sound"]).addons;
            let fault = addons[0].fault.as_ref().map(ToString::to_string).unwrap_or_default();
            assert!(fault.starts_with(&format!("{URL}, line 5,")) && fault.contains(words), "{fields}: {fault}");
            assert!(addons[0].prune.is_empty() && addons[1].fault.is_none());
        }
    }

    #[test]
    fn what_was_meant_as_a_channel_is_never_an_empty_one_or_a_manifest() {
        for (text, words) in [
            ("kind: addons\nspec: {addons: []}", "its kind is \"addons\""),
            ("apiVersion: v1\nkind: Addon\nspec: {addons: []}", "its kind is \"Addon\""),
            ("spec: {addons: []}", "it has no kind"),
            ("kind: Addons\nspec:\naddons: []", "not under spec"),
            ("kind: Addons\nspec: {addons: {name: a}}", "addons must be a list"),
            ("kind: Addons\nspec: [{name: a}]", "spec must be a mapping"),
            ("kind: Addons\nspec: {addon: [{name: a}]}", "Did you mean addons?"),
            ("kind: Addons\nspec: {addons: []}\nkind: Addons\nspec: {addons: []}", "repeated"),
            ("<!DOCTYPE html>\n<p>Sign in</p>", "HTML"),
            ("Access denied", "plain text"),
            ("", "is empty"),
            ("# nothing\n---\n", "is empty"),
            ("null", "is empty"),
            (&format!("kind: Addons\nspec: {{addons: [{}]}}", "{},".repeat(MAX_ENTRIES + 1)), "10000 entries"),
        ] {
            let error = parse(text).unwrap_err().into_error(URL).to_string();
            assert!(error.contains(words), "{words}: {error}");
        }
    }

    #[test]
    fn any_other_file_is_a_manifest_and_a_channel_may_offer_nothing() {
        let manifest = "\n{apiVersion: k3s.cattle.io/v1, kind: Addon, metadata: {name: a}}\n";
        let addon = parse(manifest).unwrap().addons.remove(0);
        assert_eq!(addon.name, format!("manifest-{}", &sha256(format!("{URL}?signature=1").as_bytes())[..12]));
        assert_eq!(addon.hash, sha256(manifest.trim().as_bytes()));
        for text in ["kind: Addons", "kind: Addons\nspec:\n  addons:\n"] {
            assert!(parse(text).unwrap().addons.is_empty());
        }
    }
}
