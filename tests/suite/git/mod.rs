//! What a repository's pipeline runs without a cluster. The manual's page runs a real chart.

mod building;
mod comparing;

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::lab::{Call, Output, scratch};

struct Repository(TempDir);

impl Repository {
    fn new() -> Self {
        Self(scratch())
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn write(&self, file: &str, contents: impl ToString) -> &Self {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), contents.to_string()).unwrap();
        self
    }

    fn call(&self, line: &str) -> Call {
        Call::new(&line.split(' ').collect::<Vec<_>>()).in_dir(self.0.path()).env("KUBECONFIG", "/nonexistent")
    }

    fn run(&self, line: &str) -> Output {
        self.call(line).run()
    }
}

fn object(kind: &str, name: &str, body: Value) -> Value {
    crate::lab::merged(&crate::lab::reference("v1", kind, "kube-system", name), body)
}

fn settings(value: &str) -> Value {
    object("ConfigMap", "settings", json!({"data": {"key": value}}))
}
