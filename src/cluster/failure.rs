//! What an API server's refusal means.

use serde::Deserialize;

use crate::error::{Error, ErrorKind};
use crate::text::shortened;

/// A request that failed, sorted by what can be done about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub class: Class,
    pub message: String,
    /// For an invalid object, each field that the server objects to.
    pub causes: Vec<StatusCause>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// No reply, or none in time.
    Unreachable,
    /// 429 and most 5xx.
    Overloaded,
    Conflict,
    AlreadyExists,
    NotFound,
    Unauthorized,
    Forbidden,
    /// 422: the object that would result is invalid, or may not follow the live one.
    Invalid,
    /// A Service asks for an address or port that another holds.
    AddressTaken,
    /// The request does not fit the kind's schema.
    Malformed,
    /// The server cannot work with the live object's managedFields.
    Unmergeable,
    /// The live object does not fit the kind's schema.
    Untypable,
    /// The server cannot decrypt or decode a stored object. That fails every listing which would pass over it.
    Corrupt,
    /// etcd has reached its quota, and takes no more writes.
    StorageFull,
    /// The named webhook could not be called.
    WebhookDown(String),
    /// The named webhook or policy said no.
    Denied(String),
    Cancelled,
    LockLost,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ForbiddenBy<'a> {
    /// RBAC: the user lacks a permission, or would grant one that it lacks.
    Authorization,
    /// The ResourceQuota of this name.
    Quota(&'a str),
    /// Any other admission plugin, such as PodSecurity or LimitRanger.
    Admission,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(crate) struct StatusCause {
    pub field: String,
    pub reason: String,
    pub message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiStatus {
    message: String,
    reason: String,
    details: StatusDetails,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusDetails {
    causes: Vec<StatusCause>,
}

/// Kubernetes has no one way to say that a field cannot change.
const IMMUTABLE_WORDINGS: [&str; 14] = [
    "immutable",
    "may not change",
    "may not be changed",
    "may not be updated",
    "cannot change",
    "cannot be changed",
    "can not be",
    "updates to",
    "can't change",
    "cannot be set once",
    "cannot be cleared once",
    "cannot be modified once",
    "may not be added",
    "may not be removed",
];

const ETCD_FULL: &str = "mvcc: database space exceeded";
/// The server's cache of a kind has not been filled yet, or cannot be.
pub(super) const NO_CACHE: &str = "storage is (re)initializing";
/// What the server says of an encrypted object whose key it lacks. The last is from Kubernetes 1.24 with no keys at
/// all.
const UNDECRYPTABLE: [&str; 4] = [
    "unable to transform key",
    "no matching prefix found",
    "identity transformer tried to read encrypted data",
    "illegal base64 data at input byte 3",
];

impl Failure {
    pub fn new(class: Class, message: impl Into<String>) -> Self {
        Self { class, message: message.into(), causes: Vec::new() }
    }

    pub fn cancelled() -> Self {
        Self::new(Class::Cancelled, "cancelled")
    }

    pub fn from_reply(code: u16, body: &[u8]) -> Self {
        let ApiStatus { mut message, reason, details } = serde_json::from_slice(body).unwrap_or_default();
        if message.is_empty() {
            message = format!("HTTP {code}: {}", shortened(String::from_utf8_lossy(body).trim(), 200));
        }
        Self { class: classify(code, &reason, &message, &details.causes), message, causes: details.causes }
    }

    /// Whether asking again, unchanged and at once, is worth it.
    pub fn is_transient(&self) -> bool {
        matches!(self.class, Class::Unreachable | Class::Overloaded)
    }

    /// Whether the request was cut off, so that its failure says nothing about its subject.
    pub fn is_interruption(&self) -> bool {
        matches!(self.class, Class::Unreachable | Class::Cancelled | Class::LockLost | Class::Unauthorized)
    }

    /// Whether the objects cannot be read, and asking again would not help.
    pub fn is_unreadable(&self) -> bool {
        matches!(self.class, Class::Forbidden | Class::Corrupt)
    }

    /// Which part of the server has forbidden the request. Nothing but the text tells that.
    pub fn forbidden_by(&self) -> ForbiddenBy<'_> {
        let why = why_forbidden(&self.message).unwrap_or_default();
        let quota = ["exceeded quota: ", "failed quota: ", "status unknown for quota: "]
            .iter()
            .find_map(|it| why.strip_prefix(it));
        match quota.and_then(|rest| rest.split([',', ':', ' ']).next()) {
            Some(name) => ForbiddenBy::Quota(name),
            None if why.starts_with("User \"") || why.starts_with("user \"") => ForbiddenBy::Authorization,
            None => ForbiddenBy::Admission,
        }
    }

    /// Whether it is the object's Namespace that was not found.
    pub fn lacks_namespace(&self) -> bool {
        self.class == Class::NotFound && self.message.starts_with("namespaces \"")
    }

    /// Whether `name` is a whole word of the message.
    pub fn mentions(&self, name: &str) -> bool {
        let words = self.message.split(|c: char| !c.is_alphanumeric() && !"-._:".contains(c));
        words.map(|word| word.trim_end_matches(['.', ':'])).any(|word| word == name)
    }

    pub fn says_immutable(&self) -> bool {
        self.class == Class::Invalid && IMMUTABLE_WORDINGS.iter().any(|wording| self.message.contains(wording))
    }

    /// The server quotes a whole struct as the invalid value, which buries the field and the reason.
    pub fn brief(&self) -> String {
        let causes = self.causes.iter().map(|cause| {
            let message = cause.message.lines().next().unwrap_or_default();
            let reason = message
                .strip_prefix("Invalid value: ")
                .and_then(|rest| rest.rsplit_once(": "))
                .map_or(message, |(_, reason)| reason);
            format!("{}: {}", cause.field, reason.trim_end_matches('.'))
        });
        if self.causes.is_empty() { self.message.clone() } else { causes.collect::<Vec<_>>().join(", ") }
    }

    /// For a request about a Secret. Servers and webhooks quote values in any encoding, so nothing of their text
    /// is kept but field names and fixed phrases.
    pub fn without_values(mut self) -> Self {
        let immutable = if self.says_immutable() { " (immutable)" } else { "" };
        for cause in &mut self.causes {
            cause.message = format!("{}{immutable}", cause.reason.trim_start_matches("FieldValue"));
        }
        let fields: Vec<_> = self.causes.iter().map(|cause| format!("{}: {}", cause.field, cause.message)).collect();
        let unknown_field =
            self.message.split_once(": field not declared in schema").and_then(|(start, _)| start.rsplit(' ').next());
        let said = match (&self.class, unknown_field) {
            (Class::Unreachable | Class::Cancelled | Class::LockLost, _) => return self,
            (Class::Forbidden, _) if self.message.contains(" is forbidden: User \"") => {
                return self;
            }
            (Class::Forbidden, _) if self.message.contains(" is forbidden: exceeded quota: ") => return self,
            (Class::NotFound, _) if self.lacks_namespace() => return self,
            (Class::Corrupt, _) => {
                let keys = self.message.split(['"', ' ', ',', ':']).filter_map(|word| word.split_once("/secrets/"));
                let is_name = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-./".contains(c));
                let name = keys.map(|(_, name)| name).find(is_name).unwrap_or("of unknown name");
                self.message = format!("the API server cannot decrypt or decode the Secret {name}");
                return self;
            }
            (Class::StorageFull, _) => {
                self.message = format!("etcd is full: {ETCD_FULL}");
                return self;
            }
            (Class::Overloaded, _) if self.message.contains(NO_CACHE) => NO_CACHE.into(),
            (Class::WebhookDown(name), _) => format!("failed calling webhook {name:?}"),
            (Class::Denied(name), _) => format!("{name:?} denied the request"),
            (Class::Malformed, Some(field)) => format!("{field}: field not declared in schema"),
            (Class::Invalid, _) if !fields.is_empty() => fields.join(", "),
            (class, _) => format!("the server answered {class:?}"),
        };
        self.message = format!("{said} (the server's own words are withheld, as they may quote the Secret)");
        self
    }

    /// The error for a request that is not about one of an addon's objects; `doing` is such as "listing Nodes".
    pub fn while_(mut self, doing: &str) -> Error {
        self.message = format!("{doing}: {}", self.message);
        self.into()
    }
}

/// A message quotes the user's values, so a phrase counts only where the server itself would put it.
fn classify(code: u16, reason: &str, message: &str, causes: &[StatusCause]) -> Class {
    let name_after = |text: &str, phrase: &str| {
        let name = text.strip_prefix(phrase)?.split(['"', '\'', ' ']).find(|word| !word.is_empty())?;
        Some(name.to_owned())
    };
    let internal = message.strip_prefix("Internal error occurred: ").unwrap_or(message);
    let conversion = internal.split_once("conversion webhook for").filter(|(before, _)| !before.contains('"'));
    let down = name_after(internal, "failed calling webhook").or_else(|| name_after(conversion?.1, ""));
    if code >= 500
        && let Some(name) = down
    {
        return Class::WebhookDown(name);
    }
    if let Some(name) = name_after(message, "admission webhook") {
        // A webhook with side effects refuses every dry run, which says nothing about the object.
        let is_unasked = message == format!("admission webhook \"{name}\" does not support dry run");
        return if is_unasked { Class::WebhookDown(name) } else { Class::Denied(name) };
    }
    if let Some(name) = why_forbidden(message).and_then(|why| name_after(why, "ValidatingAdmissionPolicy '")) {
        return Class::Denied(name);
    }
    let mutating = |text| name_after(text, "policy '").or_else(|| name_after(text, "policy \""));
    if code == 403
        && let Some(name) = mutating(why_forbidden(message).unwrap_or(message))
    {
        return Class::Denied(name);
    }
    let is_taken = |cause: &StatusCause| {
        ["clusterIP", "nodePort", "NodePort"]
            .iter()
            .any(|field| cause.field.starts_with("spec.") && cause.field.contains(field))
            && cause.message.ends_with("is already allocated")
    };
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    match code {
        401 => Class::Unauthorized,
        403 => Class::Forbidden,
        404 => Class::NotFound,
        409 if reason == "AlreadyExists" => Class::AlreadyExists,
        // A deletion's precondition: the object that was meant is gone.
        409 if says(&["UID in precondition", "UID in the precondition"]) => Class::NotFound,
        409 | 410 => Class::Conflict,
        422 if causes.iter().any(is_taken) => Class::AddressTaken,
        422 => Class::Invalid,
        // These permanent failures are reported as internal errors:
        // https://github.com/kubernetes/kubernetes/issues/118476
        500 if says(&["duplicate nodePort"]) => Class::Invalid,
        500 if says(&["typed live object", "manager for existing fields"]) => Class::Untypable,
        500 if says(&["typed patch object", "convert new object", "request is too large", "larger than max"]) => {
            Class::Malformed
        }
        500 if says(&["failed to convert", "failed to prune", "invalid group/version"]) => Class::Unmergeable,
        // The object does not fit the schema of another version, at which somebody has an entry in managedFields.
        500 if internal.starts_with('.') || internal.starts_with("errors:") => Class::Unmergeable,
        500 if reason == "StorageReadError" || says(&UNDECRYPTABLE) => Class::Corrupt,
        429 | 500.. if says(&[ETCD_FULL]) => Class::StorageFull,
        408 | 429 | 500.. => Class::Overloaded,
        _ => Class::Malformed,
    }
}

/// What follows `configmaps "a" is forbidden: `.
fn why_forbidden(message: &str) -> Option<&str> {
    message.split_once(" is forbidden: ").filter(|(subject, _)| !subject.contains(": ")).map(|(_, why)| why)
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        use ErrorKind::*;
        let (kind, retryable, hint) = match failure.class {
            Class::Unreachable => {
                (Unavailable, true, "Check that the API server is up, and the kubeconfig's address and certificates")
            }
            Class::Overloaded | Class::Conflict | Class::AlreadyExists => {
                (Unavailable, true, "Try again; if it persists, see the API server's log")
            }
            Class::Corrupt => {
                (Unavailable, true, "Give the API server its encryption key back, or delete the object from etcd")
            }
            Class::StorageFull => (Unavailable, true, "Compact and defragment etcd, and then disarm its alarm"),
            Class::WebhookDown(_) => (Unavailable, true, "Check the pods behind that webhook, then try again"),
            Class::NotFound => (NotFound, false, "Create what is missing, or add it to the manifest"),
            Class::Unauthorized => (Forbidden, false, "Check that the kubeconfig's credentials are current"),
            Class::Forbidden => {
                (Forbidden, false, "Grant the permission, or lift the quota or policy that the server names")
            }
            Class::Invalid | Class::Malformed => (Rejected, false, "Correct the manifest and publish it again"),
            Class::AddressTaken => {
                (Rejected, false, "Choose another, or free it first; two Services can trade only over two releases")
            }
            Class::Unmergeable | Class::Untypable => {
                (Rejected, false, "The live object is at fault: correct what the server names with `kubectl edit`")
            }
            Class::Denied(_) => (Rejected, false, "Change the manifest, or the policy that denies it"),
            Class::Cancelled => (Cancelled, true, "Run the command again to finish the work"),
            Class::LockLost => (Lock, true, "The lock's next holder finishes the work"),
        };
        Error::new(kind, failure.message.trim_end_matches('.')).retryable(retryable).with_hint(hint)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reply(code: u16, message: &str) -> Failure {
        Failure::from_reply(code, json!({"message": message}).to_string().as_bytes())
    }

    #[test]
    fn tells_permanent_internal_errors_from_passing_ones() {
        assert!(reply(500, "etcdserver: leader changed").is_transient());
        assert_eq!(
            reply(500, "failed to create typed patch object: .x: field not declared in schema").class,
            Class::Malformed
        );
        let down = reply(500, r#"Internal error occurred: failed calling webhook "a.example.org": no endpoints"#);
        assert_eq!(down.class, Class::WebhookDown("a.example.org".into()));
    }

    #[test]
    fn a_quoted_value_is_not_taken_for_the_servers_own_words() {
        for value in ["already allocated", "x is forbidden: ValidatingAdmissionPolicy 'a'", "failed calling webhook a"]
        {
            assert_eq!(
                reply(422, &format!(r#"ConfigMap "a" is invalid: labels: Invalid value: "{value}""#)).class,
                Class::Invalid
            );
            assert_eq!(
                reply(500, &format!(r#"failed to create typed patch object: got "{value}""#)).class,
                Class::Malformed
            );
        }
        let denial = r#"admission webhook "a" denied the request: this does not support dry run"#;
        assert_eq!(reply(400, denial).class, Class::Denied("a".into()));
    }

    #[test]
    fn knows_the_words_of_later_servers() {
        for denial in ["policy 'a' with binding 'b' denied request", r#"pods "c" is forbidden: policy "a" has failed"#]
        {
            assert_eq!(reply(403, denial).class, Class::Denied("a".into()));
        }
        assert!(reply(422, "spec.a: Invalid value: null: field cannot be cleared once set").says_immutable());
    }

    #[test]
    fn a_broken_store_is_named_even_in_a_request_about_a_secret() {
        let lost_key = r#"unable to transform key "/registry/secrets/kube-system/a": no matching prefix found"#;
        assert!(reply(500, lost_key).without_values().message.ends_with("the Secret kube-system/a"));
        let full = reply(500, "rpc error: code = ResourceExhausted desc = etcdserver: mvcc: database space exceeded");
        assert!(!full.is_transient() && full.without_values().message.starts_with("etcd is full"));
    }

    #[test]
    fn a_body_that_is_no_status_is_quoted() {
        assert_eq!(
            Failure::from_reply(502, b"<html>Bad Gateway</html>\n").message,
            "HTTP 502: <html>Bad Gateway</html>"
        );
    }

    #[test]
    fn nothing_that_a_server_says_of_a_secret_survives() {
        for (code, message) in [
            (400, r#"admission webhook "a.example.org" denied the request: hunter2 is weak"#),
            (403, r#"admission webhook "a.example.org" denied the request: "hunter2" cannot be used"#),
            (500, "failed to create typed patch object: .data.pin: expected string, got hunter2"),
            (422, r#"data[x]: Invalid value: "hunter2""#),
            (503, "hunter2"),
        ] {
            let said = reply(code, message).without_values().message;
            assert!(!said.contains("hunter2"), "{said}");
        }
    }
}
