//! A real mutating webhook on loopback.

use std::io::{self, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::tls::server_config;
use super::{Api, Authority, Case, Request, merged, until};

type Mutate = dyn Fn(&Value) -> Option<Value> + Send + Sync;

/// It is in force until it is dropped.
pub struct Webhook {
    api: Api,
    configuration: Value,
}

impl Case {
    /// For objects of any kind that have `label`. `mutate` gets the admission request, and may give a changed object.
    pub fn mutating_webhook(
        &self,
        label: &str,
        mutate: impl Fn(&Value) -> Option<Value> + Send + Sync + 'static,
    ) -> Webhook {
        let (authority, listener) = (Authority::generate(), TcpListener::bind("127.0.0.1:0").unwrap());
        let url = format!("https://{}", listener.local_addr().unwrap());
        let (config, mutate): (_, Arc<Mutate>) = (server_config(&authority), Arc::new(mutate));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (config, mutate) = (config.clone(), mutate.clone());
                thread::spawn(move || converse(config, stream, &*mutate));
            }
        });
        let webhook = json!({
            "name": "mutating.example.org", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "rules": [{"operations": ["CREATE", "UPDATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"]}],
            "objectSelector": {"matchExpressions": [{"key": label, "operator": "Exists"}]},
            "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(authority.pem())},
        });
        let (version, body) =
            ("admissionregistration.k8s.io/v1", json!({"metadata": {"labels": null}, "webhooks": [webhook]}));
        let configuration = self.cluster_object(version, "MutatingWebhookConfiguration", &self.ns, body);
        self.api.create(&configuration, "test");
        let probe = merged(&self.config_map(PROBE, ""), json!({"metadata": {"labels": {label: "x"}}}));
        until("the webhook is in force", || {
            self.api.dry_run(&probe).is_err_and(|error| error.message.contains("denied"))
        });
        Webhook { api: self.api.clone(), configuration }
    }
}

/// The name of an object that is denied, to show that the server calls the webhook.
const PROBE: &str = "webhook-probe";

fn converse(config: Arc<ServerConfig>, stream: TcpStream, mutate: &Mutate) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(config).map_err(io::Error::other)?, stream));
    while let Some(Request { body, .. }) = Request::read(&mut stream) {
        let request = &serde_json::from_slice::<Value>(&body)?["request"];
        let mut response = json!({"uid": request["uid"], "allowed": request["name"] != PROBE});
        if let Some(Value::Object(changed)) = mutate(request) {
            let steps =
                changed.iter().map(|(name, value)| json!({"op": "add", "path": format!("/{name}"), "value": value}));
            response["patch"] = BASE64_STANDARD.encode(steps.collect::<Value>().to_string()).into();
            response["patchType"] = "JSONPatch".into();
        }
        let review =
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string();
        let head = format!("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {}", review.len());
        stream.get_mut().write_all(format!("{head}\r\n\r\n{review}").as_bytes())?;
        stream.get_mut().flush()?;
    }
    Ok(())
}

impl Drop for Webhook {
    fn drop(&mut self) {
        _ = self.api.try_path(&self.configuration).and_then(|path| self.api.try_call("DELETE", &path, None));
    }
}
