//! The entries of kubeconfig files. No message quotes a value, since many are secret.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

use crate::manifest::{Flaw, decode, documents};
use crate::settings::read_file;

/// One mapping of a file: the whole of it, or a cluster, context or user.
///
/// Fields are read only when they are needed, so a mistake in an entry that is not in use does no harm.
#[derive(Clone, Copy)]
pub(super) struct Section<'a> {
    pub value: &'a Value,
    /// Relative paths start here.
    folder: &'a Path,
}

/// Several kubeconfig files, merged. As in kubectl, the first file that sets something wins.
#[derive(Default)]
pub(super) struct KubeconfigFiles(Vec<(Value, PathBuf)>);

impl KubeconfigFiles {
    pub fn add(&mut self, path: &Path, contents: &[u8]) -> Result<(), String> {
        let malformed =
            |Flaw { at, .. }| format!("{} is malformed at line {}, column {}", path.display(), at.line, at.column);
        let folder = std::path::absolute(path).unwrap_or(path.into()).with_file_name("");
        for document in documents(&decode(contents).map_err(malformed)?) {
            let document = document.map_err(malformed)?;
            if document.entries().is_none() {
                return Err(malformed(Flaw::new(document.at, "")));
            }
            self.0.push((document.to_value(), folder.clone()));
        }
        Ok(())
    }

    pub fn current_context(&self) -> Option<String> {
        self.documents().find_map(|document| document.text("current-context"))
    }

    /// `kind` is `cluster`, `context` or `user`.
    pub fn find(&self, kind: &str, name: &str) -> Option<Section<'_>> {
        let mut named = self.documents().flat_map(|document| document.list(&format!("{kind}s")));
        named.find(|entry| entry.text("name").as_deref() == Some(name)).map(|entry| entry.child(kind))
    }

    pub fn has_clusters(&self) -> bool {
        self.documents().any(|document| !document.list("clusters").is_empty())
    }

    fn documents(&self) -> impl Iterator<Item = Section<'_>> {
        self.0.iter().map(|(value, folder)| Section { value, folder })
    }
}

impl<'a> Section<'a> {
    pub fn child(self, key: &str) -> Self {
        Self { value: &self.value[key], ..self }
    }

    pub fn list(self, key: &str) -> Vec<Self> {
        self.value[key].as_array().into_iter().flatten().map(|value| Self { value, ..self }).collect()
    }

    /// This value itself, if it is a scalar.
    pub fn scalar(self) -> Option<String> {
        match self.value {
            Value::String(text) => Some(text.clone()),
            Value::Number(_) | Value::Bool(_) => Some(self.value.to_string()),
            _ => None,
        }
    }

    /// `None` for an empty string too, since tools write that for an unset field.
    pub fn text(self, key: &str) -> Option<String> {
        self.child(key).scalar().filter(|text| !text.is_empty())
    }

    pub fn texts(self, key: &str) -> Vec<String> {
        self.list(key).into_iter().filter_map(Self::scalar).collect()
    }

    pub fn flag(self, key: &str) -> bool {
        self.text(key).as_deref() == Some("true")
    }

    pub fn path(self, key: &str) -> Option<PathBuf> {
        self.text(key).map(|path| self.folder.join(path))
    }

    /// The base64 data in the field `KEY-data`, or else the file that the field `KEY` names.
    pub fn pem(self, key: &str) -> Result<Option<Pem>, String> {
        let Some(data) = self.text(&format!("{key}-data")) else { return Ok(self.path(key).map(Pem::File)) };
        let decoded = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
        decoded.map(|pem| Some(Pem::Data(pem))).map_err(|_| format!("its {key}-data is not base64"))
    }
}

/// Certificates or a key.
pub(super) enum Pem {
    Data(Vec<u8>),
    File(PathBuf),
}

impl Pem {
    pub fn read(&self) -> Result<Vec<u8>, String> {
        match self {
            Self::Data(pem) => Ok(pem.clone()),
            Self::File(path) => read_file(path).map_err(|error| format!("{}: {error}", path.display())),
        }
    }
}
