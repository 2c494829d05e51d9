//! Reads the fields of a mapping in a channel file as kOps does, and notes what is wrong with them.

use crate::manifest::{Flaw, Position, YamlNode};
use crate::text::shortened;

/// The problems found while reading, by severity.
#[derive(Clone, Debug, Default)]
pub(crate) struct Notes {
    /// These make the entry unusable.
    pub errors: Vec<Flaw>,
    /// These leave the entry usable, but make something that the author clearly meant have no effect, such as a
    /// misspelt field. A pass warns about these.
    pub mistakes: Vec<Flaw>,
    /// Lesser findings, such as an unknown field. Only `validate` shows these.
    pub remarks: Vec<Flaw>,
}

pub(super) struct Fields<'n, 'a> {
    node: &'n YamlNode<'a>,
    pub notes: &'n mut Notes,
    /// Whether every field is known, and none is repeated.
    pub is_understood: bool,
}

impl<'n, 'a> Fields<'n, 'a> {
    /// `what` names the mapping, and `known` are all the fields that it may have.
    pub fn new(node: &'n YamlNode<'a>, what: &str, known: &[&str], notes: &'n mut Notes) -> Self {
        Self::read(node, what, known, notes, None)
    }

    /// For a mapping that must not be used in part. Any unknown field is a mistake, which names the `consequence`.
    pub fn strict(node: &'n YamlNode<'a>, what: &str, known: &[&str], notes: &'n mut Notes, consequence: &str) -> Self {
        Self::read(node, what, known, notes, Some(consequence))
    }

    fn read(
        node: &'n YamlNode<'a>,
        what: &str,
        known: &[&str],
        notes: &'n mut Notes,
        consequence: Option<&str>,
    ) -> Self {
        let noted_before = notes.mistakes.len() + notes.remarks.len();
        if node.entries().is_none() {
            notes.errors.push(Flaw::new(node.at, format!("{what} must be a mapping")));
        }
        let entries = node.entries().unwrap_or_default().iter();
        let unknown = entries.filter(|entry| !known.iter().any(|name| name.eq_ignore_ascii_case(&entry.key)));
        // The limit keeps a file that is nothing like a channel from producing endless notes.
        for entry in unknown.take(20) {
            let key = shortened(&entry.key, 80);
            let result = consequence.unwrap_or("and is ignored");
            let flaw = Flaw::new(entry.at, format!("{key:?} is not a field of {what}, {result}"));
            match closest(&key, known) {
                Some(meant) => notes.mistakes.push(flaw.with_hint(format!("Did you mean {meant}?"))),
                None if consequence.is_some() => notes.mistakes.push(flaw),
                None => notes.remarks.push(flaw),
            }
        }
        for name in known {
            let mut uses =
                node.entries().unwrap_or_default().iter().filter(|entry| entry.key == *name && entry.at >= node.at);
            if let Some(second) = uses.nth(1) {
                let result = consequence.unwrap_or("and only its last value counts");
                let flaw = Flaw::new(second.at, format!("{name} is repeated in {what}, {result}"));
                notes.mistakes.push(flaw.with_hint("Remove one, or add the - or --- that is missing between them"));
            }
        }
        let is_understood = notes.mistakes.len() + notes.remarks.len() == noted_before;
        Self { node, notes, is_understood }
    }

    pub fn get(&self, name: &str) -> Option<&'n YamlNode<'a>> {
        field(self.node, name)
    }

    /// The place of a field's value, or of the mapping if it has no such field.
    pub fn position(&self, name: &str) -> Position {
        self.get(name).unwrap_or(self.node).at
    }

    pub fn error(&mut self, name: &str, message: impl Into<String>) {
        self.notes.errors.push(Flaw::new(self.position(name), message));
    }

    /// Empty if the field is absent. An unquoted number is the text that was written.
    pub fn text(&mut self, name: &str) -> String {
        self.get(name).map(|node| self.spelling(node, name)).unwrap_or_default()
    }

    pub fn flag(&mut self, name: &str) -> bool {
        let Some(node) = self.get(name) else { return false };
        let flag = node.spelling().and_then(|word| node.to_value().as_bool().or(word.parse().ok()));
        flag.unwrap_or_else(|| {
            self.error(name, format!("{name} must be true or false"));
            false
        })
    }

    pub fn list(&mut self, name: &str) -> &'n [YamlNode<'a>] {
        let Some(node) = self.get(name) else { return &[] };
        node.items().unwrap_or_else(|| {
            self.error(name, format!("{name} must be a list"));
            &[]
        })
    }

    pub fn texts(&mut self, name: &str) -> Vec<String> {
        self.list(name).iter().map(|item| self.spelling(item, &format!("each of {name}"))).collect()
    }

    fn spelling(&mut self, node: &YamlNode<'_>, what: &str) -> String {
        let Some(text) = node.spelling() else {
            self.notes.errors.push(Flaw::new(node.at, format!("{what} must be text")));
            return String::new();
        };
        let value = node.to_value();
        if !value.is_string() && *value.to_string() != *text {
            let message = format!("{what} is read as {text:?} here, but as {value} by kOps");
            self.notes.remarks.push(Flaw::new(node.at, message).with_hint("Put it in quotes"));
        }
        text.into()
    }
}

/// The value of a field, unless it is null. Case is ignored, because Go ignores it and so `needsPki` works in kOps.
pub(crate) fn field<'n, 'a>(mapping: &'n YamlNode<'a>, name: &str) -> Option<&'n YamlNode<'a>> {
    let entry = mapping.entries()?.iter().rfind(|entry| entry.key.eq_ignore_ascii_case(name))?;
    Some(&entry.value).filter(|value| !value.is_null())
}

/// The known word that `word` is probably a misspelling of.
pub(super) fn closest<'k>(word: &str, known: &[&'k str]) -> Option<&'k str> {
    let word = shortened(word, 80).to_lowercase();
    let distances = known.iter().map(|&name| (strsim::osa_distance(&word, &name.to_lowercase()), name));
    distances.filter(|(distance, name)| *distance <= (name.len() / 4).min(3)).min().map(|(_, name)| name)
}
