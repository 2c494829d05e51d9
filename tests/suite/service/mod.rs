//! `channels serve`.

mod events;
mod flags;
mod lock;
mod logs;
mod outages;
mod packaging;
mod probes;
mod systemd;

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::lab::{Addon, Case, Proxy};

/// A release that the server rejects, for a container without an image.
fn broken(case: &Case, version: &str) -> Addon {
    case.addon(&[&case.workload("DaemonSet", "agent", json!({"containers": [{"name": "main"}]}))]).with("id", version)
}

/// `count` ConfigMaps that hold `value`.
fn maps(case: &Case, count: usize, value: &str) -> (Vec<Value>, Addon) {
    let maps: Vec<_> = (0..count).map(|index| case.config_map(&format!("map-{index:02}"), value)).collect();
    let addon = case.addon(&maps.iter().collect::<Vec<_>>());
    (maps, addon)
}

/// A proxy that keeps the first write of one ConfigMap in flight, until it is opened or dropped.
struct Gate {
    open: Sender<()>,
    reached: Receiver<()>,
    proxy: Proxy,
}

impl Gate {
    fn at(case: &Case, name: &str) -> Self {
        let ((arrive, reached), (open, opened)) = (channel(), channel());
        let (path, mut arrive) = (format!("/configmaps/{name}"), Some(arrive));
        let proxy = case.proxy(move |request| {
            if let Some(arrive) = arrive.take_if(|_| request.is_write() && request.path().ends_with(&path)) {
                let _ = arrive.send(());
                let _ = opened.recv();
            }
            None
        });
        Self { open, reached, proxy }
    }

    fn kubeconfig(&self) -> &PathBuf {
        &self.proxy.kubeconfig
    }

    fn wait(&self) {
        self.reached.recv_timeout(Duration::from_secs(120)).expect("no write reached the gate");
    }

    fn open(&self) {
        self.open.send(()).unwrap();
    }
}
