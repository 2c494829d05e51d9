//! A running `channels serve`, and what it tells through its port.

use std::ops::{Deref, DerefMut};

use reqwest::blocking::Client;
use serde_json::Value;

use super::api::loopback_client;
use super::{Call, Case, Running, free_port, reference, until, until_some};

pub struct Service {
    pub url: String,
    running: Running,
    client: Client,
}

impl Call {
    /// Starts a loop on a port of its own, and waits until that answers.
    #[track_caller]
    pub fn serve(self) -> Service {
        let address = format!("127.0.0.1:{}", free_port());
        let running = self.env("CHANNELS_LISTEN", &address).start();
        let mut service = Service { url: format!("http://{address}"), running, client: loopback_client() };
        until("the service listens", || {
            assert!(service.is_running(), "the service has ended");
            service.try_get("/healthz").is_some()
        });
        service
    }
}

impl Case {
    /// `serve` of this case's channel, with little time between passes unless `flags` say otherwise.
    pub fn serve_call(&self, flags: &[&str]) -> Call {
        self.call(&["serve", "--channels", &self.url, "--interval=50ms"]).args(flags)
    }

    #[track_caller]
    pub fn serve(&self, flags: &[&str]) -> Service {
        self.serve_call(flags).serve()
    }

    /// Who holds the lock; empty if nobody does.
    pub fn lock_holder(&self) -> String {
        let lease = self.api.get(&lease()).unwrap_or_default();
        lease["spec"]["holderIdentity"].as_str().unwrap_or_default().into()
    }

    /// The Events with this reason that `channels` has sent about this case's addon.
    pub fn events(&self, reason: &str) -> Vec<Value> {
        let mut events = self.api.list(&format!("/api/v1/events?fieldSelector=source=channels,reason={reason}"));
        events.retain(|event| event["metadata"]["annotations"]["channels/addon"] == self.name);
        events
    }
}

pub fn lease() -> Value {
    reference("coordination.k8s.io/v1", "Lease", "kube-system", "channels")
}

impl Service {
    fn try_get(&self, path: &str) -> Option<(u16, String)> {
        let reply = self.client.get(format!("{}{path}", self.url)).send().ok()?;
        Some((reply.status().as_u16(), reply.text().ok()?))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        self.try_get(path).expect("the service does not answer")
    }

    #[track_caller]
    pub fn wait_ready(&self) {
        until("/readyz is green", || self.get("/readyz").0 == 200);
    }

    /// Waits for a 503 that has these words, and returns its text.
    #[track_caller]
    pub fn wait_unready(&self, words: &str) -> String {
        let check = || Some(self.get("/readyz")).filter(|(code, text)| *code == 503 && text.contains(words));
        until_some(&format!("/readyz is red and says {words:?}"), check).1
    }

    /// The sum of the series that start with `prefix`.
    #[track_caller]
    pub fn metric(&self, prefix: &str) -> f64 {
        let text = self.get("/metrics").1;
        let series = text.lines().filter(|line| line.starts_with(prefix));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub fn passes(&self) -> u64 {
        self.metric("channels_passes_total") as u64
    }

    /// Waits until `count` more passes have begun and ended.
    #[track_caller]
    pub fn wait_passes(&self, count: u64) {
        let target = self.passes() + count + 1;
        until(&format!("{count} more passes"), || self.passes() >= target);
    }

    pub fn log(&mut self) -> String {
        self.output().stderr
    }
}

impl Deref for Service {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.running
    }
}

impl DerefMut for Service {
    fn deref_mut(&mut self) -> &mut Running {
        &mut self.running
    }
}
