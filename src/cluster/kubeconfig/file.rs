//! Reads kubeconfig files into kube's types. No message quotes a value, since many are secret.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use kube::config::Kubeconfig;
use serde_json::Value;

use crate::manifest::{Flaw, decode, documents};
use crate::settings::read_file;

/// Adds a file's contents to `config`. As in kubectl, the first file that sets something wins.
pub(super) fn merge(mut config: Kubeconfig, path: &Path, contents: &[u8]) -> Result<Kubeconfig, String> {
    let malformed =
        |Flaw { at, .. }| format!("{} is malformed at line {}, column {}", path.display(), at.line, at.column);
    let folder = std::path::absolute(path).unwrap_or(path.into()).with_file_name("");
    for document in documents(&decode(contents).map_err(malformed)?) {
        let document = document.map_err(malformed)?;
        let Value::Object(mut fields) = document.to_value() else {
            return Err(malformed(Flaw::new(document.at, "")));
        };
        // The rest is not needed, and kube refuses to merge files that differ in `kind` or `apiVersion`.
        fields.retain(|key, _| ["current-context", "contexts", "clusters", "users"].contains(&key.as_str()));
        let mut value = Value::Object(fields);
        normalise("", &mut value);
        let mut next = serde_json::from_value(value)
            .map_err(|_| format!("{} has a context, cluster or user with an invalid field", path.display()))?;
        resolve_paths(&mut next, &folder);
        config = config.merge(next).map_err(|error| error.to_string())?;
    }
    Ok(config)
}

/// Rewrites the value of the field `key` so that kube's types accept what people and tools write: numbers in place of
/// strings, empty strings for unset fields, and unfinished entries.
fn normalise(key: &str, value: &mut Value) {
    match (key, &mut *value) {
        // A plugin gets this as it was written.
        ("extension", _) => {}
        ("insecure-skip-tls-verify" | "disable-compression" | "provideClusterInfo", _) => {
            *value = Value::Bool(*value == true || *value == "true");
        }
        // kubectl minds an unknown mode only in the user that it needs.
        ("interactiveMode", mode) if *mode != "Never" && *mode != "Always" => *value = "IfAvailable".into(),
        (_, Value::Number(_) | Value::Bool(_)) => *value = Value::String(value.to_string()),
        (_, Value::Array(items)) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(|item| normalise(key, item));
        }
        (_, Value::Object(fields)) => {
            fields.retain(|_, field| !field.is_null() && *field != "");
            fields.iter_mut().for_each(|(key, field)| normalise(key, field));
            let required = match key {
                "contexts" | "clusters" | "users" | "auth-provider" => vec![("name", "".into())],
                "extensions" => vec![("name", "".into()), ("extension", Value::Null)],
                "context" => vec![("cluster", "".into())],
                _ => Vec::new(),
            };
            for (name, default) in required {
                fields.entry(name).or_insert(default);
            }
        }
        (_, Value::Null | Value::String(_)) => {}
    }
}

/// A relative path starts at the folder of the file that it is written in.
fn resolve_paths(config: &mut Kubeconfig, folder: &Path) {
    let mut paths = Vec::new();
    for cluster in config.clusters.iter_mut().filter_map(|entry| entry.cluster.as_mut()) {
        paths.push(cluster.certificate_authority.as_mut());
    }
    for user in config.auth_infos.iter_mut().filter_map(|entry| entry.auth_info.as_mut()) {
        paths.extend([user.client_certificate.as_mut(), user.client_key.as_mut(), user.token_file.as_mut()]);
        // A command without a slash is looked for on the PATH.
        paths.push(user.exec.as_mut().and_then(|exec| exec.command.as_mut()).filter(|name| name.contains('/')));
    }
    for path in paths.into_iter().flatten() {
        *path = folder.join(&*path).to_string_lossy().into_owned();
    }
}

/// Certificates or a key.
pub(super) enum Pem {
    Data(Vec<u8>),
    File(PathBuf),
}

impl Pem {
    /// From the base64 `data` of the field `KEY-data`, or else the `path` in the field `KEY`.
    pub fn of(key: &str, data: Option<&str>, path: Option<&str>) -> Result<Option<Self>, String> {
        let Some(data) = data else { return Ok(path.map(|path| Self::File(path.into()))) };
        let decoded = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
        decoded.map(|pem| Some(Self::Data(pem))).map_err(|_| format!("its {key}-data is not base64"))
    }

    pub fn read(&self) -> Result<Vec<u8>, String> {
        match self {
            Self::Data(pem) => Ok(pem.clone()),
            Self::File(path) => read_file(path).map_err(|error| format!("{}: {error}", path.display())),
        }
    }
}
