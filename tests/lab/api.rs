//! The test's own calls to the API server, as an administrator whom the audit log leaves out.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use reqwest::blocking::Client;
use serde_json::{Value, json};

use super::wait::{PATIENCE, until};

/// An object is named by any JSON with its `apiVersion`, `kind` and `metadata`. Methods without `try_` panic on failure.
#[derive(Clone)]
pub struct Api {
    url: String,
    client: Client,
    /// The plural of each apiVersion and kind, and whether it is namespaced.
    resources: Arc<Mutex<HashMap<String, (String, bool)>>>,
}

#[derive(Debug)]
pub struct ApiError {
    /// 0 if there was no answer.
    pub code: u16,
    pub message: String,
}

type Outcome<T = Value> = Result<T, ApiError>;

/// A client for our own servers, whose certificates are made up and may be replaced.
pub fn loopback_client() -> Client {
    Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).timeout(PATIENCE).build().unwrap()
}

impl Api {
    pub(super) fn new(url: &str) -> Self {
        Self { url: url.into(), client: loopback_client(), resources: Arc::default() }
    }

    /// Any request; `path` includes the query, and a `PATCH` is a merge patch.
    pub fn try_call(&self, method: &str, path: &str, body: Option<&Value>) -> Outcome {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        self.send(method, path, content_type, body)
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        self.try_call(method, path, body).unwrap()
    }

    /// The items under a collection's path.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        self.call("GET", path, None)["items"].as_array().cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn get(&self, object: &Value) -> Option<Value> {
        unless_absent(self.try_path(object).and_then(|path| self.try_call("GET", &path, None)))
    }

    /// Whether the object is there and not being deleted.
    #[track_caller]
    pub fn exists(&self, object: &Value) -> bool {
        self.get(object).is_some_and(|live| live["metadata"]["deletionTimestamp"].is_null())
    }

    /// The object, which must be there and not being deleted.
    #[track_caller]
    pub fn live(&self, object: &Value) -> Value {
        let found = self.get(object).filter(|live| live["metadata"]["deletionTimestamp"].is_null());
        let Some(live) = found else { panic!("{} {} is gone", object["kind"], object["metadata"]["name"]) };
        live
    }

    #[track_caller]
    pub fn create(&self, object: &Value, manager: &str) -> Value {
        self.call("POST", &format!("{}?fieldManager={manager}", self.try_collection(object).unwrap()), Some(object))
    }

    /// What creating the object would give.
    pub fn dry_run(&self, object: &Value) -> Outcome {
        self.try_call("POST", &format!("{}?dryRun=All", self.try_collection(object)?), Some(object))
    }

    #[track_caller]
    pub fn update(&self, object: &Value, manager: &str) -> Value {
        self.call("PUT", &format!("{}?fieldManager={manager}", self.path(object)), Some(object))
    }

    /// Forced server-side apply.
    pub fn try_apply(&self, object: &Value, manager: &str) -> Outcome {
        let path = format!("{}?fieldManager={manager}&force=true", self.try_path(object)?);
        self.send("PATCH", &path, "application/apply-patch+yaml", Some(object))
    }

    #[track_caller]
    pub fn apply(&self, object: &Value, manager: &str) -> Value {
        self.try_apply(object, manager).unwrap()
    }

    /// `style` is `merge`, `strategic-merge` or `json`; `subresource` is empty, or such as `/scale`.
    pub fn try_patch(&self, object: &Value, subresource: &str, style: &str, manager: &str, patch: &Value) -> Outcome {
        let path = format!("{}{subresource}?fieldManager={manager}", self.try_path(object)?);
        self.send("PATCH", &path, &format!("application/{style}-patch+json"), Some(patch))
    }

    /// A merge patch, or a JSON patch if `patch` is a list.
    #[track_caller]
    pub fn patch(&self, object: &Value, manager: &str, patch: Value) -> Value {
        self.try_patch(object, "", if patch.is_array() { "json" } else { "merge" }, manager, &patch).unwrap()
    }

    /// A strategic merge patch, as `kubectl edit` sends.
    #[track_caller]
    pub fn edit(&self, object: &Value, manager: &str, patch: Value) -> Value {
        self.try_patch(object, "", "strategic-merge", manager, &patch).unwrap()
    }

    /// Merges into the status, in the place of a controller or kubelet.
    #[track_caller]
    pub fn set_status(&self, object: &Value, status: Value) -> Value {
        self.try_patch(object, "/status", "merge", "controller", &json!({"status": status})).unwrap()
    }

    /// Deletes at once, if the object is there.
    #[track_caller]
    pub fn delete(&self, object: &Value) {
        let options = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"});
        unless_absent(self.try_path(object).and_then(|path| self.try_call("DELETE", &path, Some(&options))));
    }

    /// Applies a CRD and waits until each of its versions is served.
    #[track_caller]
    pub fn install_crd(&self, crd: &Value, manager: &str) {
        let spec = &self.apply(crd, manager)["spec"];
        for version in spec["versions"].as_array().unwrap().iter().filter(|version| version["served"] == true) {
            let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
            let sample = json!({"apiVersion": api_version, "kind": spec["names"]["kind"]});
            until("the CRD is served", || {
                self.try_collection(&sample).and_then(|path| self.try_call("GET", &path, None)).is_ok()
            });
        }
    }

    #[track_caller]
    pub fn path(&self, object: &Value) -> String {
        self.try_path(object).unwrap()
    }

    pub fn try_path(&self, object: &Value) -> Outcome<String> {
        Ok(format!("{}/{}", self.try_collection(object)?, text(&object["metadata"]["name"])))
    }

    pub fn try_collection(&self, object: &Value) -> Outcome<String> {
        let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        let root = format!("/{}/{version}", if version.contains('/') { "apis" } else { "api" });
        let known = || self.resources.lock().unwrap().get(&format!("{root} {kind}")).cloned();
        if known().is_none() {
            let listing = self.try_call("GET", &root, None)?;
            let resources = listing["resources"].as_array().into_iter().flatten();
            self.resources.lock().unwrap().extend(
                resources.filter(|r| !text(&r["name"]).contains('/')).map(|r| {
                    (format!("{root} {}", text(&r["kind"])), (text(&r["name"]).into(), r["namespaced"] == true))
                }),
            );
        }
        let (plural, namespaced) = known().ok_or(ApiError { code: 404, message: format!("{kind} is not served") })?;
        Ok(match object["metadata"]["namespace"].as_str() {
            Some(namespace) if namespaced => format!("{root}/namespaces/{namespace}/{plural}"),
            _ => format!("{root}/{plural}"),
        })
    }

    pub(super) fn forget_kinds(&self) {
        self.resources.lock().unwrap().clear();
    }

    fn send(&self, method: &str, path: &str, content_type: &str, body: Option<&Value>) -> Outcome {
        let silence = |error| ApiError { code: 0, message: format!("{error:?}") };
        let request = self.client.request(method.parse().unwrap(), format!("{}{path}", self.url)).bearer_auth("admin");
        let request = request.header("content-type", content_type).body(body.map(Value::to_string).unwrap_or_default());
        let response = request.send().map_err(silence)?;
        let (status, body) = (response.status(), response.text().map_err(silence)?);
        let reply: Value = serde_json::from_str(&body).unwrap_or_else(|_| body.as_str().into());
        if status.is_success() {
            return Ok(reply);
        }
        Err(ApiError { code: status.as_u16(), message: reply["message"].as_str().unwrap_or(&body).into() })
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.code, self.message)
    }
}

#[track_caller]
fn unless_absent(outcome: Outcome) -> Option<Value> {
    match outcome {
        Err(ApiError { code: 404, .. }) => None,
        other => Some(other.unwrap()),
    }
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
