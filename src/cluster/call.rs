//! One request to the API server, as data.

use bytes::Bytes;
use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::failure::{Class, Failure, NO_CACHE};
use crate::identity::ObjectRef;
use crate::ownership::APPLIER;

const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

/// Escapes a path segment or a query value, so that no name can reach another resource.
pub(crate) fn escaped(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

/// A request that changes nothing: a read, or the dry run of a [`Write`].
#[derive(Clone)]
pub(crate) struct Call {
    method: Method,
    uri: String,
    content_type: &'static str,
    accept: &'static str,
    body: Bytes,
    dry_run: bool,
    /// Whether the body has a resourceVersion, so that repeating it cannot cure a conflict.
    conditional: bool,
    /// The addon's object that any warnings in the reply are about.
    pub(super) subject: Option<Box<ObjectRef>>,
}

impl Call {
    fn new(method: Method, path: &str, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self {
            method,
            uri: path.into(),
            content_type,
            accept: JSON,
            body: body.into(),
            dry_run: false,
            conditional: false,
            subject: None,
        }
    }

    pub fn get(path: &str) -> Self {
        Self::new(Method::GET, path, JSON, Bytes::new())
    }

    /// Adds a parameter, unless its value is empty.
    pub fn query(mut self, name: &str, value: &str) -> Self {
        if !value.is_empty() {
            let separator = if self.uri.contains('?') { '&' } else { '?' };
            self.uri = format!("{}{separator}{name}={}", self.uri, escaped(value));
        }
        self
    }

    /// Asks for the object's metadata alone, which spares the server encoding the rest.
    pub fn metadata_only(self) -> Self {
        Self { accept: METADATA, ..self }
    }

    /// Asks for a listing of metadata alone.
    pub fn metadata_list(self) -> Self {
        Self { accept: METADATA_LIST, ..self }
    }

    /// Keeps the server's warnings, as being about `object`.
    pub fn about(self, object: &ObjectRef) -> Self {
        Self { subject: Some(Box::new(object.clone())), ..self }
    }

    fn conditional_as(self, body: &Value) -> Self {
        Self { conditional: body["metadata"]["resourceVersion"].is_string(), ..self }
    }

    pub(super) fn should_retry(&self, failure: &Failure) -> bool {
        // One broken Secret keeps the server's cache of Secrets empty for good. `Api::list_secrets` bypasses it.
        let is_hopeless = self.concerns_secrets() && failure.message.starts_with(NO_CACHE);
        (failure.is_transient() && !is_hopeless) || (failure.class == Class::Conflict && !self.conditional)
    }

    /// A dry run is neither a read nor a write: it changes nothing, but goes through admission webhooks.
    pub(super) fn is_read(&self) -> bool {
        self.method == Method::GET
    }

    pub(super) fn is_write(&self) -> bool {
        !self.is_read() && !self.dry_run
    }

    pub(super) fn concerns_secrets(&self) -> bool {
        let path = self.uri.split('?').next().unwrap_or_default();
        path.strip_prefix("/api/v1/namespaces/").is_some_and(|rest| rest.split('/').nth(1) == Some("secrets"))
    }

    pub(super) fn request(&self) -> Result<http::Request<kube::client::Body>, http::Error> {
        http::Request::builder()
            .method(&self.method)
            .uri(&self.uri)
            .header(ACCEPT, self.accept)
            .header(CONTENT_TYPE, self.content_type)
            .header(USER_AGENT, concat!("channels/", env!("CARGO_PKG_VERSION")))
            .body(self.body.clone().into())
    }
}

/// A request that changes the cluster. Only a [`Writer`](super::Writer) sends it.
#[derive(Clone)]
pub(crate) struct Write(pub(super) Call);

impl Write {
    /// A forced server-side apply.
    pub fn apply(path: &str, object: Bytes) -> Self {
        let call = Call::new(Method::PATCH, path, "application/apply-patch+yaml", as_yaml(object));
        // An apply refuses unknown fields in any case. Validation would only make the server parse the body a second
        // time, to look for duplicate keys, which a serialised map cannot have.
        Self(call.query("fieldManager", APPLIER).query("force", "true").query("fieldValidation", "Ignore"))
    }

    pub fn create(collection: &str, object: &Value, manager: &str) -> Self {
        Self(Call::new(Method::POST, collection, JSON, object.to_string()).query("fieldManager", manager))
    }

    pub fn replace(path: &str, object: &Value, manager: &str) -> Self {
        let call = Call::new(Method::PUT, path, JSON, object.to_string());
        Self(call.conditional_as(object).query("fieldManager", manager))
    }

    pub fn merge_patch(path: &str, patch: &Value, manager: &str) -> Self {
        let call = Call::new(Method::PATCH, path, "application/merge-patch+json", patch.to_string());
        Self(call.conditional_as(patch).query("fieldManager", manager))
    }

    pub fn json_patch(path: &str, patch: &Value, manager: &str) -> Self {
        let call = Call::new(Method::PATCH, path, "application/json-patch+json", as_go_writes_it(patch));
        let conditional =
            patch.as_array().into_iter().flatten().any(|step| step["path"] == "/metadata/resourceVersion");
        Self(Call { conditional, ..call }.query("fieldManager", manager))
    }

    /// Deletes the object with this UID, and never a successor of the same name. With a `version`, it fails with a
    /// conflict if the object has changed since.
    pub fn delete(path: &str, uid: &str, version: Option<&str>) -> Self {
        let options =
            json!({"propagationPolicy": "Background", "preconditions": {"uid": uid, "resourceVersion": version}});
        Self(Call { conditional: version.is_some(), ..Call::new(Method::DELETE, path, JSON, options.to_string()) })
    }

    /// See [`Call::about`].
    pub fn about(self, object: &ObjectRef) -> Self {
        Self(self.0.about(object))
    }

    /// Asks what the write would do, without doing it.
    pub fn dry_run(self) -> Call {
        let mut call = Call { dry_run: true, ..self.0.query("dryRun", "All") };
        // A DELETE that has a body takes all its options from there, and would really delete.
        if call.method == Method::DELETE {
            call.body = json!({"dryRun": ["All"]}).to_string().into();
        }
        call
    }
}

/// The server reads an apply's JSON as YAML, which folds some characters as line breaks and forbids others.
fn as_yaml(json: Bytes) -> Bytes {
    let is_special =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    match str::from_utf8(&json) {
        Ok(text) if json.iter().any(|byte| *byte >= 0x7f) => with_escapes(text, is_special).into(),
        _ => json,
    }
}

/// The server compares the text in a patch's `test` byte for byte with its own JSON.
fn as_go_writes_it(value: &Value) -> String {
    with_escapes(&value.to_string(), |c| matches!(c, '<' | '>' | '&' | '\u{2028}' | '\u{2029}'))
}

/// JSON has these characters only inside strings, where an escape means the same.
fn with_escapes(json: &str, is_escaped: impl Fn(char) -> bool) -> String {
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        if is_escaped(c) { text.push_str(&format!("\\u{:04x}", u32::from(c))) } else { text.push(c) }
    }
    text
}

impl std::fmt::Display for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.method, self.uri)
    }
}
