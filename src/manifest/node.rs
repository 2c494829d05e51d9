//! A YAML document as a tree that remembers where and how each value was written.

use std::borrow::Cow;
use std::rc::Rc;

use serde_json::Value;

use super::Position;
use super::scalar::{self, Meaning};
use crate::text::shortened;

#[derive(Clone)]
pub(crate) struct YamlNode<'a> {
    pub at: Position,
    pub(super) data: Data<'a>,
}

/// Collections are shared, so that an alias costs nothing until it is converted.
#[derive(Clone)]
pub(super) enum Data<'a> {
    Text(Cow<'a, str>),
    /// An unquoted null, boolean or number, as it was spelt.
    Literal(Cow<'a, str>),
    List(Rc<Vec<YamlNode<'a>>>),
    /// Entries in file order, with `<<` merges inlined. If a key is repeated, the last one wins.
    Map(Rc<Vec<Pair<'a>>>),
}

#[derive(Clone)]
pub(crate) struct Pair<'a> {
    pub at: Position,
    pub key: Cow<'a, str>,
    pub value: YamlNode<'a>,
}

impl<'a> YamlNode<'a> {
    pub fn is_null(&self) -> bool {
        matches!(&self.data, Data::Literal(word) if scalar::resolve(word) == Meaning::Null)
    }

    /// A scalar as it was written, so that `1.10` stays `1.10`. `None` for null and for collections.
    pub fn spelling(&self) -> Option<&str> {
        match &self.data {
            Data::Text(text) | Data::Literal(text) if !self.is_null() => Some(text),
            _ => None,
        }
    }

    pub fn items(&self) -> Option<&[YamlNode<'a>]> {
        if let Data::List(items) = &self.data { Some(items) } else { None }
    }

    pub fn entries(&self) -> Option<&[Pair<'a>]> {
        if let Data::Map(entries) = &self.data { Some(entries) } else { None }
    }

    /// The value under `key`, unless it is null.
    pub fn get(&self, key: &str) -> Option<&YamlNode<'a>> {
        self.entries()?.iter().rfind(|entry| entry.key == key).map(|entry| &entry.value).filter(|node| !node.is_null())
    }

    pub fn find(&self, path: &[&str]) -> Option<&YamlNode<'a>> {
        path.iter().try_fold(self, |node, key| node.get(key))
    }

    /// The position of the value at `path`, or else of its nearest ancestor that exists.
    pub fn position_of(&self, path: &[impl AsRef<str>]) -> Position {
        path.split_first().and_then(|(key, rest)| Some(self.get(key.as_ref())?.position_of(rest))).unwrap_or(self.at)
    }

    /// The kind and name of a document, as far as it has them.
    pub fn subject(&self) -> Option<String> {
        let kind = self.get("kind").and_then(YamlNode::spelling);
        let name = self.find(&["metadata", "name"]).and_then(YamlNode::spelling);
        let words: Vec<_> = [kind, name].into_iter().flatten().map(|word| shortened(word, 253)).collect();
        (!words.is_empty()).then(|| words.join(" "))
    }

    /// Its approximate size as JSON, in bytes.
    pub fn size(&self) -> usize {
        match &self.data {
            Data::Text(text) => text.len() + 2,
            Data::Literal(word) => word.len().max(1),
            Data::List(items) => 2 + items.iter().map(|item| item.size() + 1).sum::<usize>(),
            Data::Map(entries) => {
                2 + entries.iter().map(|entry| entry.key.len() + entry.value.size() + 4).sum::<usize>()
            }
        }
    }

    pub fn to_value(&self) -> Value {
        match &self.data {
            Data::Text(text) => text.as_ref().into(),
            Data::Literal(word) => match scalar::resolve(word) {
                Meaning::Bool(flag) => flag.into(),
                Meaning::Number(number) => number.into(),
                _ => Value::Null,
            },
            Data::List(items) => items.iter().map(YamlNode::to_value).collect(),
            Data::Map(entries) => entries.iter().map(|entry| (entry.key.as_ref(), entry.value.to_value())).collect(),
        }
    }
}
