//! One entry of a policy, and the combined settings of all entries for one addon.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::mapping::{Mapping, parsed};
use super::patch::Patch;
use super::terms::{CanaryTerms, Drift, HealthTerms, Ignore};
use super::window::Windows;
use crate::channel::sha256;
use crate::manifest::{Flaw, Object, YamlNode};
use crate::settings::positive_duration;
use crate::source::VerifyKey;

const FIELDS: [&str; 13] = [
    "name",
    "patches",
    "ignore",
    "window",
    "approval",
    "health",
    "canary",
    "restartOnConfigChange",
    "drift",
    "recreate",
    "allowPartial",
    "verifyKey",
    "removeOrphanAfter",
];
const DRIFT: [(&str, Drift); 3] = [("ignore", Drift::Ignore), ("report", Drift::Report), ("correct", Drift::Correct)];

pub(super) struct PolicyEntry {
    pub name: String,
    glob: WildMatch,
    patches: Vec<Arc<Patch>>,
    ignore: Vec<Arc<Ignore>>,
    needs_approval: Option<bool>,
    window: Setting<Arc<Windows>>,
    health: Setting<HealthTerms>,
    canary: Setting<CanaryTerms>,
    restarts_on_config_change: Option<bool>,
    drift: Option<Drift>,
    recreate: Option<bool>,
    allow_partial: Option<bool>,
    verify_key: Setting<VerifyKey>,
    remove_orphan_after: Setting<Duration>,
    /// As it was written, without what may be a Secret's values.
    pub shown: Value,
}

/// `None` if the entry says nothing, and `Some(None)` if it switches off what an earlier one said.
type Setting<T> = Option<Option<T>>;

/// What the policy asks for one addon. The default asks for nothing.
#[derive(Clone, Default)]
pub(crate) struct AddonPolicy {
    pub patches: Vec<Arc<Patch>>,
    pub ignore: Vec<Arc<Ignore>>,
    pub needs_approval: bool,
    pub window: Option<Arc<Windows>>,
    pub health: Option<HealthTerms>,
    pub canary: Option<CanaryTerms>,
    pub restarts_on_config_change: bool,
    pub drift: Drift,
    pub recreate: bool,
    pub allow_partial: bool,
    pub verify_key: Option<VerifyKey>,
    pub remove_orphan_after: Option<Duration>,
}

impl PolicyEntry {
    pub fn read(node: &YamlNode<'_>) -> Result<Self, Flaw> {
        let fields = Mapping::new(node, "an addon's entry", &FIELDS)?;
        let name = fields.required("name", fields.parsed("name", glob)?)?;
        let patches = fields.list("patches", |node| Patch::read(node).map(Arc::new))?;
        let mut shown = node.to_value();
        for (_, value) in shown.as_object_mut().into_iter().flatten().filter(|it| it.0.eq_ignore_ascii_case("patches"))
        {
            *value = patches.iter().map(|patch| patch.shown()).collect();
        }
        Ok(Self {
            glob: WildMatch::new_case_insensitive(&name),
            name,
            patches,
            ignore: fields.list("ignore", |node| Ignore::read(node).map(Arc::new))?,
            needs_approval: fields.word("approval", &[("manual", true), ("auto", false), ("none", false)])?,
            window: setting(&fields, "window", |node| Windows::read(node).map(Arc::new))?,
            health: setting(&fields, "health", HealthTerms::read)?,
            canary: setting(&fields, "canary", CanaryTerms::read)?,
            restarts_on_config_change: fields.flag("restartOnConfigChange")?,
            drift: fields.word("drift", &DRIFT)?,
            recreate: fields.flag("recreate")?,
            allow_partial: fields.flag("allowPartial")?,
            verify_key: setting(&fields, "verifyKey", verify_key)?,
            remove_orphan_after: setting(&fields, "removeOrphanAfter", |node| {
                parsed(node, "removeOrphanAfter", positive_duration)
            })?,
            shown,
        })
    }

    pub fn has_key(&self) -> bool {
        matches!(self.verify_key, Some(Some(_)))
    }

    pub fn removes_orphans(&self) -> bool {
        self.remove_orphan_after.flatten().is_some()
    }

    pub fn matches(&self, addon: &str) -> bool {
        self.glob.matches(addon)
    }
}

fn glob(text: &str) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.*?".contains(c);
    if text.is_empty() || text.len() > 128 || !text.chars().all(is_allowed) {
        return Err("give an addon's name, in which * stands for any text and ? for one character".into());
    }
    Ok(text.into())
}

/// The error does not quote the text, which may be a private key.
fn verify_key(node: &YamlNode<'_>) -> Result<VerifyKey, Flaw> {
    VerifyKey::parse(node.spelling().unwrap_or_default().as_bytes()).map_err(|why| {
        Flaw::new(node.at, format!("verifyKey cannot be used: {why}"))
            .with_hint("Give the text of the public key, such as cosign.pub, and not its path")
    })
}

fn setting<T>(
    fields: &Mapping<'_, '_>,
    name: &str,
    read: impl Fn(&YamlNode<'_>) -> Result<T, Flaw>,
) -> Result<Setting<T>, Flaw> {
    let is_off = |node: &YamlNode<'_>| node.spelling().is_some_and(|word| word.eq_ignore_ascii_case("none"));
    fields.get(name)?.map(|node| if is_off(node) { Ok(None) } else { read(node).map(Some) }).transpose()
}

impl AddonPolicy {
    pub(super) fn with(mut self, later: &PolicyEntry) -> Self {
        self.patches.extend_from_slice(&later.patches);
        self.ignore.extend_from_slice(&later.ignore);
        Self {
            needs_approval: later.needs_approval.unwrap_or(self.needs_approval),
            window: later.window.clone().unwrap_or(self.window),
            health: later.health.unwrap_or(self.health),
            canary: later.canary.clone().unwrap_or(self.canary),
            restarts_on_config_change: later.restarts_on_config_change.unwrap_or(self.restarts_on_config_change),
            drift: later.drift.unwrap_or(self.drift),
            recreate: later.recreate.unwrap_or(self.recreate),
            allow_partial: later.allow_partial.unwrap_or(self.allow_partial),
            verify_key: later.verify_key.clone().unwrap_or(self.verify_key),
            remove_orphan_after: later.remove_orphan_after.unwrap_or(self.remove_orphan_after),
            ..self
        }
    }

    /// A digest of the patches' content, which ignores formatting and comments. It is empty if there are no patches.
    /// Clusters store it, so computing it in another way would make every patched addon due.
    pub fn patches_digest(&self) -> String {
        let digests: Vec<_> = self.patches.iter().map(|patch| &patch.digest).collect();
        if digests.is_empty() { String::new() } else { sha256(json!(digests).to_string().as_bytes()) }
    }

    /// The JSON pointers to the fields of `object` that keep their live values.
    pub fn ignored_in(&self, object: &Object) -> Vec<String> {
        self.ignore.iter().filter(|rule| rule.target.matches(object)).flat_map(|rule| rule.paths.clone()).collect()
    }
}
