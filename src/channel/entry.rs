//! One entry of `spec.addons`.

use super::fields::{Fields, Notes, field};
use super::names::{addon_name_problem, is_dns_label};
use super::prune::read_rules;
use super::range::Range;
use super::{Addon, Location, Manifest, NodeScope};
use crate::manifest::{Flaw, Position, YamlNode};
use crate::text::shortened;

const FIELDS: [&str; 12] = [
    "dependsOn",
    "id",
    "kubernetesVersion",
    "manifest",
    "manifestHash",
    "name",
    "namespace",
    "needsPKI",
    "needsRollingUpdate",
    "prune",
    "selector",
    "version",
];

/// kOps gives every entry this `version`.
const KOPS_VERSION: &str = "9.99.0";

#[derive(Clone, Debug)]
pub(crate) struct ChannelEntry {
    pub addon: Addon,
    /// `None` matches every version. An entry whose range does not parse matches none.
    pub range: Option<Result<Range, Flaw>>,
    pub notes: Notes,
    pub at: Positions,
}

/// Where the entry and some of its fields stand in the file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Positions {
    pub entry: Position,
    pub manifest: Position,
    pub hash: Position,
    pub depends_on: Position,
    pub prune: Position,
}

/// What the entries of one file share.
pub(super) struct EntryContext<'a> {
    pub location: &'a Location,
    /// The channel's location, as it is written in records.
    pub channel: &'a str,
    pub default_name: &'a str,
}

impl ChannelEntry {
    pub(super) fn read(node: &YamlNode<'_>, origin: &EntryContext<'_>) -> Self {
        let mut notes = Notes::default();
        let mut fields = Fields::new(node, "an addon", &FIELDS, &mut notes);
        let name = name(&mut fields, origin.default_name);
        let mut addon = Addon {
            id: fields.text("id"),
            version: version(node),
            has_query: origin.location.has_query(),
            hash: fields.text("manifestHash"),
            rolling_update: rolling_update(&mut fields),
            needs_pki: fields.flag("needsPKI"),
            depends_on: fields.texts("dependsOn"),
            prune: fields.get("prune").map(|block| read_rules(block, fields.notes)).unwrap_or_default(),
            ..Addon::new(&name, origin.channel, manifest(&mut fields, origin.location))
        };
        match fields.text("namespace") {
            namespace if is_dns_label(&namespace) => addon.namespace = namespace,
            namespace if namespace.is_empty() => {}
            namespace => fields.error("namespace", format!("{namespace:?} is not the name of a namespace")),
        }
        let range = range(&mut fields);
        let at = Positions {
            entry: node.at,
            manifest: fields.position("manifest"),
            hash: fields.position("manifestHash"),
            depends_on: fields.position("dependsOn"),
            prune: fields.position("prune"),
        };
        addon.fault = notes.errors.first().map(|flaw| flaw.clone().into_error(&origin.location.to_string()));
        Self { addon, range, notes, at }
    }
}

fn name(fields: &mut Fields<'_, '_>, default: &str) -> String {
    let own = fields.text("name");
    // The name is shortened because every entry may copy the default, which could be huge. No valid name is near this
    // length.
    let name = shortened(if own.is_empty() { default } else { &own }, 200).into_owned();
    if name.is_empty() {
        fields.error("name", "the addon has no name, and the channel has no metadata.name to use instead");
        return format!("(line {})", fields.position("name").line);
    }
    if let Some(problem) = addon_name_problem(&name) {
        fields.error("name", problem);
    }
    name
}

fn version(entry: &YamlNode<'_>) -> Option<String> {
    let version = field(entry, "version")?.spelling()?.trim();
    (!version.is_empty() && version != KOPS_VERSION).then(|| shortened(version, 80).into_owned())
}

fn manifest(fields: &mut Fields<'_, '_>, channel: &Location) -> Manifest {
    let at = fields.position("manifest");
    let flaw = match fields.text("manifest").trim() {
        "" => Flaw::new(at, "the addon has no manifest").with_hint("Give a URL, or a path relative to the channel"),
        reference if reference.contains("{{") => Flaw::template(at),
        reference => match channel.join(reference) {
            Ok(location) => return Manifest::At(location),
            Err(error) => Flaw::from_error(at, &error),
        },
    };
    fields.notes.errors.push(flaw.clone());
    Manifest::Unusable(flaw.into_error(&channel.to_string()))
}

fn rolling_update(fields: &mut Fields<'_, '_>) -> Option<NodeScope> {
    match fields.text("needsRollingUpdate").as_str() {
        "" => None,
        "control-plane" => Some(NodeScope::ControlPlane),
        "workers" | "worker" => Some(NodeScope::Workers),
        "all" => Some(NodeScope::All),
        other => {
            let message = format!("needsRollingUpdate is {other:?}, but must be control-plane, workers or all");
            fields.error("needsRollingUpdate", message);
            None
        }
    }
}

fn range(fields: &mut Fields<'_, '_>) -> Option<Result<Range, Flaw>> {
    let text = Some(fields.text("kubernetesVersion")).filter(|text| !text.is_empty())?;
    Some(Range::parse(&text).map_err(|why| {
        let message = format!("the entry cannot be used, because its kubernetesVersion is invalid: {why}");
        Flaw::new(fields.position("kubernetesVersion"), message)
            .with_hint("Write a range like \">=1.28.0 <1.31.0 || 1.32.x\"")
    }))
}
