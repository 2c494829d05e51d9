//! The note that tells which channels list an addon. It is written only for one that the policy may remove.

use serde_json::{Value, json};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Listing {
    /// When a pass first missed the addon in its own channel.
    pub missed_since: Option<i64>,
    /// Another channel that has offered it.
    pub also_in: Option<String>,
}

impl Listing {
    pub(super) fn parse(annotation: &str) -> Self {
        let note: Value = serde_json::from_str(annotation).unwrap_or_default();
        Self { missed_since: note["missedSince"].as_i64(), also_in: note["alsoIn"].as_str().map(Into::into) }
    }

    /// `None` if there is nothing to note.
    pub(super) fn to_annotation(&self) -> Option<String> {
        let note = json!({"version": FORMAT_VERSION, "missedSince": self.missed_since, "alsoIn": self.also_in});
        (*self != Self::default()).then(|| note.to_string())
    }
}
