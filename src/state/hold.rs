//! A person's wish that an addon, or every addon, is left alone.

use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Hold {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// In seconds since 1970, by the API server's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<i64>,
}

impl Hold {
    /// `None` if it has ended by `now`. Any text but `false` is a hold.
    pub(super) fn parse(annotation: &str, now: i64) -> Option<Self> {
        let hold: Self = serde_json::from_str(annotation).unwrap_or_default();
        (annotation != "false" && hold.until.is_none_or(|until| now < until)).then_some(hold)
    }

    pub(super) fn to_annotation(&self) -> String {
        if *self == Self::default() {
            return "true".into();
        }
        let mut fields = json!(self);
        fields["version"] = 2.into();
        fields.to_string()
    }
}
