//! The policy as a whole.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use serde_json::{Value, json};

use super::entry::{AddonPolicy, PolicyEntry};
use super::mapping::Mapping;
use crate::error::Error;
use crate::manifest::{Flaw, Position, YamlNode, decode, documents, to_yaml};

const KIND: &str = "AddonPolicy";
const FORMAT_VERSION: u32 = 1;
/// It has to fit in one Secret, and every pass reads it.
const MAX_BYTES: usize = 512 << 10;

/// An operator's patches, windows, approvals and canaries. [`Engine::set_policy`](crate::Engine::set_policy) stores
/// it in a cluster, where every node obeys it.
///
/// ```
/// # fn main() -> Result<(), addon_channels::Error> {
/// let text = "{kind: AddonPolicy, addons: [{name: networking.*, approval: manual}]}";
/// let policy = addon_channels::Policy::parse("policy.yaml", text)?;
/// assert!(!policy.is_empty());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Policy {
    text: Arc<str>,
    entries: Arc<[PolicyEntry]>,
    warnings: Arc<[Flaw]>,
}

impl Policy {
    /// Reads YAML or JSON. The error names `file`, and the line of the first mistake.
    pub fn parse(file: &str, contents: impl AsRef<[u8]>) -> Result<Self, Error> {
        check(contents.as_ref()).map_err(|mut flaws| flaws.remove(0).into_error(file))
    }

    /// The document as it was written, with its comments. It includes the values in any patch of a Secret.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether it has no entries, as in a cluster without a policy.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The combined settings of all entries that match `addon`.
    pub(crate) fn of(&self, addon: &str) -> AddonPolicy {
        let matching = self.entries.iter().filter(|entry| entry.matches(addon));
        matching.fold(AddonPolicy::default(), AddonPolicy::with)
    }

    /// The names of the entries that match none of `addons`.
    pub(crate) fn unmatched<'a>(&'a self, addons: &'a [&str]) -> impl Iterator<Item = &'a str> {
        self.entries.iter().filter(|entry| !addons.iter().any(|addon| entry.matches(addon))).map(|it| &*it.name)
    }

    /// The document as JSON. Like [`Policy::text`], it includes the values in any patch of a Secret.
    pub fn to_json(&self) -> Value {
        documents(&self.text).next().and_then(Result::ok).map(|root| root.to_value()).unwrap_or_default()
    }

    /// Settings that are valid, but probably not meant.
    pub(crate) fn warnings(&self) -> &[Flaw] {
        &self.warnings
    }

    pub(crate) fn has_keys(&self) -> bool {
        self.entries.iter().any(PolicyEntry::has_key)
    }

    pub(crate) fn removes_orphans(&self) -> bool {
        self.entries.iter().any(PolicyEntry::removes_orphans)
    }

    pub(crate) fn entry_count(&self) -> usize {
        self.entries.len()
    }

    /// The entries as normalised YAML, for comparing two policies. Patches that may hold a Secret's values are masked.
    pub(crate) fn shown(&self) -> String {
        to_yaml(&json!({"addons": self.entries.iter().map(|entry| &entry.shown).collect::<Vec<&Value>>()}))
    }
}

/// The empty policy.
impl Default for Policy {
    fn default() -> Self {
        Self { text: format!("kind: {KIND}\naddons: []\n").into(), entries: [].into(), warnings: [].into() }
    }
}

/// Leaves out the text, which may hold Secrets.
impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.entries.iter().map(|entry| &entry.name)).finish()
    }
}

/// Whether a file is meant to be a policy: it has no `metadata`, and has either the policy's kind or `addons` at the
/// top level. A channel has its `addons` under `spec`.
pub(crate) fn is_policy(contents: &[u8]) -> bool {
    let looks_like_policy = |text: &str| {
        let Some(Ok(first)) = documents(text).next() else { return false };
        let kind = first.get("kind").and_then(YamlNode::spelling).unwrap_or_default();
        first.get("metadata").is_none() && (kind.eq_ignore_ascii_case(KIND) || first.get("addons").is_some())
    };
    contents.len() <= 2 * MAX_BYTES && decode(contents).is_ok_and(|text| looks_like_policy(&text))
}

/// The policy, or the first mistake in each of its entries.
pub(crate) fn check(contents: &[u8]) -> Result<Policy, Vec<Flaw>> {
    let text = decode(contents).map_err(|flaw| vec![flaw])?;
    let nodes = entry_nodes(&text).map_err(|flaw| vec![flaw])?;
    let mut entries = Vec::new();
    let mut flaws = Vec::new();
    for node in &nodes {
        match PolicyEntry::read(node) {
            Ok(entry) => entries.push(entry),
            Err(flaw) => flaws.push(flaw),
        }
    }
    if !flaws.is_empty() {
        return Err(flaws);
    }
    let warnings = replaced_fields(&nodes, &entries).into();
    Ok(Policy { text: text.as_ref().into(), entries: entries.into(), warnings })
}

/// Warns of a field that two entries set for the same name. The later replaces the earlier, although the author of two
/// windows, say, most likely expects both to count.
fn replaced_fields(nodes: &[YamlNode<'_>], entries: &[PolicyEntry]) -> Vec<Flaw> {
    let (mut lines, mut warnings) = (HashMap::new(), Vec::new());
    for (node, PolicyEntry { name, .. }) in nodes.iter().zip(entries) {
        let fields: BTreeSet<_> = node.entries().unwrap_or_default().iter().map(|it| it.key.to_lowercase()).collect();
        for field in fields.into_iter().filter(|field| !["name", "patches", "ignore"].contains(&field.as_str())) {
            if let Some(line) = lines.insert((name.to_lowercase(), field.clone()), node.at.line) {
                let flaw = Flaw::new(node.at, format!("this entry replaces the {field} that line {line} gives {name}"));
                warnings.push(flaw.with_hint("Keep one of the two. Several windows go in one list"));
            }
        }
    }
    warnings
}

fn entry_nodes(text: &str) -> Result<Vec<YamlNode<'_>>, Flaw> {
    let too_large = || Flaw::new(Position::START, format!("the policy is past the limit of {} KiB", MAX_BYTES >> 10));
    if text.len() > MAX_BYTES {
        return Err(too_large());
    }
    let mut documents = documents(text);
    let Some(root) = documents.next().transpose()? else {
        let hint = format!("To clear the policy, write {{kind: {KIND}, addons: []}}");
        return Err(Flaw::new(Position::START, "the file is empty").with_hint(hint));
    };
    if let Some(second) = documents.next().transpose()? {
        return Err(Flaw::new(second.at, "a policy is one document").with_hint("Put all entries in one list"));
    }
    // Aliases can make it far larger than its text.
    if root.size() > 2 * MAX_BYTES {
        return Err(too_large());
    }
    // A later version may have other fields, so this comes before they are checked.
    if let Some(version) = root.get("version").filter(|it| it.spelling() != Some(&FORMAT_VERSION.to_string())) {
        let message = format!("this release reads only version {FORMAT_VERSION} of the policy's format");
        return Err(
            Flaw::new(version.at, message).with_hint("Use the newer release of channels that it is written for")
        );
    }
    let fields = Mapping::new(&root, "a policy", &["kind", "version", "addons"])?;
    fields.required("kind", fields.word("kind", &[(KIND, ())])?)?;
    let how_to_clear = |flaw: Flaw| flaw.with_hint("List the entries there, or clear the policy with addons: []");
    fields.get("addons").and_then(|addons| fields.required("addons", addons)).map_err(how_to_clear)?;
    fields.list("addons", |node| Ok(node.clone()))
}
