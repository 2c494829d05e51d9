//! Builds a tree from parser events, and resolves tags, keys, aliases and merges. Limits are checked along the way, so
//! a hostile file is refused before it can use up memory.

use std::borrow::Cow;
use std::collections::HashMap;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use granit_parser::{Event, ScalarStyle, Tag};

use super::node::{Data, Pair};
use super::scalar::{self, Meaning};
use super::{Flaw, MIB, Position, YamlNode};

const MAX_DEPTH: usize = 200;

/// The most keys and values in one document, which bounds the tree's memory. Only a `List` comes near it.
const MAX_NODES: usize = 3_000_000;

/// The most bytes that all the aliases in one file may expand to.
pub(super) const ALIAS_BUDGET: usize = 16 * MIB;

/// What each anchor is charged against [`ALIAS_BUDGET`], in bytes.
const ANCHOR_COST: usize = 100;

pub(super) fn too_deep(at: Position) -> Flaw {
    Flaw::new(at, format!("the nesting is deeper than the limit of {MAX_DEPTH} levels"))
}

/// A collection whose end has not come yet.
struct Open<'a> {
    at: Position,
    anchor: usize,
    /// The levels of nesting in it so far, itself included.
    height: usize,
    contents: Children<'a>,
}

enum Children<'a> {
    List(Vec<YamlNode<'a>>),
    Map { entries: Vec<Pair<'a>>, key: Option<Key<'a>> },
}

enum Key<'a> {
    Named(Position, Cow<'a, str>),
    Merge,
}

pub(super) struct Builder<'a, 'b> {
    open: Vec<Open<'a>>,
    /// Each anchored node, with its height.
    anchors: HashMap<usize, (YamlNode<'a>, usize)>,
    root: Option<YamlNode<'a>>,
    nodes: usize,
    /// What is left of [`ALIAS_BUDGET`].
    budget: &'b mut usize,
}

impl<'a, 'b> Builder<'a, 'b> {
    pub fn new(budget: &'b mut usize) -> Self {
        Self { open: Vec::new(), anchors: HashMap::new(), root: None, nodes: 0, budget }
    }

    pub fn take(&mut self, event: Event<'a>, at: Position) -> Result<(), Flaw> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                if let Some(Open { contents: Children::Map { key: key @ None, .. }, .. }) = self.open.last_mut()
                    && value == "<<"
                    && matches!(style, ScalarStyle::Plain { .. })
                {
                    *key = Some(Key::Merge);
                    return Ok(());
                }
                let data = typed(value, style, tag.as_deref()).map_err(|message| Flaw::new(at, message))?;
                self.add(YamlNode { at, data }, anchor_id, 0)
            }
            Event::SequenceStart { anchor_id, .. } => self.begin(at, anchor_id, Children::List(Vec::new())),
            Event::MappingStart { anchor_id, .. } => {
                self.begin(at, anchor_id, Children::Map { entries: Vec::new(), key: None })
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.end(),
            Event::Alias { anchor_id, .. } => {
                let anchored = self.anchors.get(&anchor_id).cloned();
                let (node, height) = anchored.ok_or_else(|| Flaw::new(at, "this alias is inside its own anchor"))?;
                self.spend(node.size(), at)?;
                if self.open.len() + height > MAX_DEPTH {
                    return Err(too_deep(at));
                }
                self.add(YamlNode { at, ..node }, 0, height)
            }
            Event::DocumentStart { .. } if self.root.is_some() => {
                Err(Flaw::new(at, "a second document needs a line with ---"))
            }
            _ => Ok(()),
        }
    }

    pub fn finish(self) -> Option<YamlNode<'a>> {
        self.root
    }

    /// After an error, the kind and name of the document, as far as they had been read.
    pub fn subject(mut self) -> Option<String> {
        self.nodes = 0;
        while !self.open.is_empty() {
            // Errors do not matter here, since only the kind and name are wanted.
            let _ = self.end();
        }
        self.root?.subject()
    }

    fn spend(&mut self, bytes: usize, at: Position) -> Result<(), Flaw> {
        if bytes > *self.budget {
            *self.budget = 0;
            let message = format!("aliases expand past the limit of {} MiB", ALIAS_BUDGET / MIB);
            return Err(Flaw::new(at, message).with_hint("Look for aliases of aliases, which multiply"));
        }
        *self.budget -= bytes;
        Ok(())
    }

    fn begin(&mut self, at: Position, anchor: usize, contents: Children<'a>) -> Result<(), Flaw> {
        if self.open.len() == MAX_DEPTH {
            return Err(too_deep(at));
        }
        self.open.push(Open { at, anchor, height: 1, contents });
        Ok(())
    }

    fn end(&mut self) -> Result<(), Flaw> {
        let Some(Open { at, anchor, height, contents }) = self.open.pop() else { return Ok(()) };
        let data = match contents {
            Children::List(items) => Data::List(shared(items)),
            Children::Map { entries, .. } => Data::Map(shared(entries)),
        };
        self.add(YamlNode { at, data }, anchor, height)
    }

    fn add(&mut self, node: YamlNode<'a>, anchor: usize, height: usize) -> Result<(), Flaw> {
        let at = node.at;
        self.nodes += 1;
        if anchor != 0 {
            // An anchor takes memory even if nothing refers to it.
            self.spend(ANCHOR_COST, at)?;
            self.anchors.insert(anchor, (node.clone(), height));
        }
        let Some(parent) = self.open.last_mut() else {
            self.root = Some(node);
            return Ok(());
        };
        parent.height = parent.height.max(height + 1);
        match &mut parent.contents {
            Children::List(items) => items.push(node),
            Children::Map { entries, key } => match key.take() {
                None => *key = Some(Key::Named(at, key_text(node)?)),
                Some(Key::Named(at, key)) => entries.push(Pair { at, key, value: node }),
                Some(Key::Merge) => self.nodes += merge(entries, &node)?,
            },
        }
        if self.nodes > MAX_NODES {
            let message = format!("the document has more than the limit of {MAX_NODES} keys and values");
            return Err(Flaw::new(at, message).with_hint("Write the items of a List as separate documents"));
        }
        Ok(())
    }
}

fn shared<T>(mut items: Vec<T>) -> Rc<Vec<T>> {
    items.shrink_to_fit();
    Rc::new(items)
}

fn typed<'a>(text: Cow<'a, str>, style: ScalarStyle, tag: Option<&Tag>) -> Result<Data<'a>, &'static str> {
    let core_tag = tag.and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
    match core_tag.as_deref() {
        Some("binary") => {
            let bytes = BASE64_STANDARD.decode(text.split_ascii_whitespace().collect::<String>());
            let bytes = bytes.map_err(|_| "this !!binary value is not base64")?;
            Ok(Data::Text(String::from_utf8_lossy(&bytes).into_owned().into()))
        }
        Some(wanted @ ("null" | "bool" | "int" | "float")) => match (wanted, scalar::resolve(&text)) {
            ("null", Meaning::Null) | ("bool", Meaning::Bool(_)) | ("int" | "float", Meaning::Number(_)) => {
                Ok(Data::Literal(text))
            }
            _ => Err("this value is not of the type that its tag names"),
        },
        _ if tag.is_some() || !matches!(style, ScalarStyle::Plain { .. }) => Ok(Data::Text(text)),
        _ => match scalar::resolve(&text) {
            Meaning::Text => Ok(Data::Text(text)),
            Meaning::NotFinite => Err("Kubernetes has no infinity or NaN; quote the value if it is text"),
            _ => Ok(Data::Literal(text)),
        },
    }
}

fn key_text(key: YamlNode<'_>) -> Result<Cow<'_, str>, Flaw> {
    match key.data {
        Data::Text(text) => Ok(text),
        Data::Literal(word) => match scalar::resolve(&word) {
            Meaning::Bool(flag) => Ok(flag.to_string().into()),
            Meaning::Number(number) => Ok(scalar::number_as_key(&number).into()),
            _ => Err(Flaw::new(key.at, "a key cannot be null").with_hint("Quote it if it is text")),
        },
        Data::List(_) | Data::Map(_) => Err(Flaw::new(key.at, "a key cannot be a list or a mapping")),
    }
}

/// Inlines a `<<` merge, and returns how many nodes that adds. As in go-yaml, merged keys override the keys written
/// above the `<<`, and the first of several merged mappings wins.
fn merge<'a>(entries: &mut Vec<Pair<'a>>, source: &YamlNode<'a>) -> Result<usize, Flaw> {
    let before = entries.len();
    for mapping in source.items().unwrap_or(std::slice::from_ref(source)).iter().rev() {
        let merged = mapping.entries().ok_or_else(|| Flaw::new(mapping.at, "only mappings can be merged with <<"))?;
        entries.extend_from_slice(merged);
    }
    Ok(2 * (entries.len() - before))
}
