//! Reads one YAML mapping of a policy. Unknown fields are errors, because a typo would silently switch a safeguard off.
//! In a channel, by contrast, they are ignored as kOps ignores them.

use std::time::Duration;

use crate::manifest::{Flaw, YamlNode};
use crate::settings;
use crate::text::shortened;

pub(super) struct Mapping<'n, 'a> {
    node: &'n YamlNode<'a>,
    what: &'static str,
}

impl<'n, 'a> Mapping<'n, 'a> {
    /// `what` names the mapping, and `known` are all the fields that it may have. Their letter case does not matter.
    pub fn new(node: &'n YamlNode<'a>, what: &'static str, known: &[&str]) -> Result<Self, Flaw> {
        let entries = node.entries().ok_or_else(|| {
            Flaw::new(node.at, format!("{what} must be a mapping"))
                .with_hint(format!("Its fields are {}", known.join(", ")))
        })?;
        let mut seen = Vec::new();
        for entry in entries {
            let Some(name) = known.iter().find(|name| name.eq_ignore_ascii_case(&entry.key)) else {
                let message = format!("{:?} is not a field of {what}", shortened(&entry.key, 80));
                return Err(Flaw::new(entry.at, message).with_hint(suggestion(&entry.key, known)));
            };
            // A field that comes from a `<<` merge was written earlier in the file. Overriding it is not a repeat.
            if entry.at < node.at {
                continue;
            }
            if seen.contains(&name) {
                return Err(Flaw::new(entry.at, format!("{name} is repeated in {what}"))
                    .with_hint("Remove one, or add the - that is missing between them"));
            }
            seen.push(name);
        }
        Ok(Self { node, what })
    }

    /// A field without a value is an error, since its lines are most likely indented wrongly.
    pub fn get(&self, name: &str) -> Result<Option<&'n YamlNode<'a>>, Flaw> {
        match self.node.entries().unwrap_or_default().iter().rfind(|entry| entry.key.eq_ignore_ascii_case(name)) {
            Some(entry) if entry.value.is_null() => {
                Err(Flaw::new(entry.at, format!("{name} has no value")).with_hint("Give it one, or remove it"))
            }
            entry => Ok(entry.map(|entry| &entry.value)),
        }
    }

    pub fn required<T>(&self, name: &str, value: Option<T>) -> Result<T, Flaw> {
        value.ok_or_else(|| Flaw::new(self.node.at, format!("{} has no {name}", self.what)))
    }

    /// The field's text, as `parse` reads it. Its error is the reason why the text is not valid.
    pub fn parsed<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, Flaw> {
        self.get(name)?.map(|node| parsed(node, name, parse)).transpose()
    }

    pub fn text(&self, name: &str) -> Result<Option<String>, Flaw> {
        self.parsed(name, |text| Ok(text.to_owned()))
    }

    pub fn duration(&self, name: &str) -> Result<Option<Duration>, Flaw> {
        self.parsed(name, settings::duration)
    }

    pub fn positive_duration(&self, name: &str) -> Result<Option<Duration>, Flaw> {
        self.parsed(name, settings::positive_duration)
    }

    /// The meaning of the field's word, which has to be one of `words`.
    pub fn word<T: Copy>(&self, name: &str, words: &[(&str, T)]) -> Result<Option<T>, Flaw> {
        self.parsed(name, |text| {
            let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
            let known: Vec<_> = words.iter().map(|(word, _)| *word).collect();
            found.map(|(_, meaning)| *meaning).ok_or_else(|| format!("it is unknown. {}", suggestion(text, &known)))
        })
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>, Flaw> {
        match self.get(name)?.and_then(|node| node.to_value().as_bool()) {
            None => self.word(name, &[("true", true), ("false", false)]),
            flag => Ok(flag),
        }
    }

    pub fn list<T>(&self, name: &str, read: impl Fn(&'n YamlNode<'a>) -> Result<T, Flaw>) -> Result<Vec<T>, Flaw> {
        let Some(node) = self.get(name)? else { return Ok(Vec::new()) };
        node.items().ok_or_else(|| Flaw::new(node.at, format!("{name} must be a list")))?.iter().map(read).collect()
    }
}

pub(super) fn parsed<T>(node: &YamlNode<'_>, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, Flaw> {
    let text = node.spelling().ok_or_else(|| Flaw::new(node.at, format!("{name} must be text")))?;
    parse(text).map_err(|why| Flaw::new(node.at, format!("{name} cannot be {:?}: {why}", shortened(text, 80))))
}

/// A hint for an unknown `word`. It names the nearest `known` word, or lists them all if none is near and they are few.
pub(super) fn suggestion(word: &str, known: &[&str]) -> String {
    let word = shortened(word, 80).to_lowercase();
    let likeness = |name: &&&str| strsim::jaro_winkler(&word, &name.to_lowercase());
    let nearest = known.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    match nearest {
        Some(nearest) if likeness(&nearest) > 0.7 || known.len() > 10 => format!("Did you mean {nearest}?"),
        _ => format!("Use one of {}", known.join(", ")),
    }
}
