//! A control plane: etcd, kube-apiserver and, on request, kube-controller-manager.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::api::{Api, loopback_client, text};
use super::audit::{self, Sent};
use super::objects::merged;
use super::process::{Process, start_server, write_file};
use super::{Authority, fetch, free_port, programs, scratch, until};

/// Each user's token is its name. `limited` has only the permissions that a test grants it.
const USERS: &str = "admin,admin,1,system:masters\nchannels,channels,2,system:masters\nlimited,limited,3\n";

#[derive(Default)]
pub struct Options {
    /// Controllers of kube-controller-manager to run, such as `daemonset`, `deployment`, `replicaset`, `garbagecollector`.
    pub controllers: &'static [&'static str],
    /// More flags for kube-apiserver.
    pub flags: &'static [&'static str],
    /// Makes etcd wait for the disk, as it does in production.
    pub durable: bool,
}

pub struct Cluster {
    pub api: Api,
    /// The API server's, as `https://127.0.0.1:PORT`.
    pub url: String,
    options: Options,
    port: u16,
    etcd_url: String,
    authority: Mutex<Authority>,
    controllers: Mutex<Option<Process>>,
    api_server: Mutex<Option<Process>>,
    etcd: Process,
    dir: TempDir,
}

impl Cluster {
    pub fn start(options: Options) -> Self {
        let (dir, port) = (scratch(), free_port());
        let url = format!("https://127.0.0.1:{port}");
        let (etcd, etcd_url) = start_etcd(&dir, options.durable);
        let (api, authority, api_server) = (Api::new(&url), Mutex::new(Authority::generate()), Mutex::default());
        let cluster =
            Self { api, url, options, port, etcd_url, authority, controllers: Mutex::default(), api_server, etcd, dir };

        let signer = rcgen::KeyPair::generate().unwrap();
        cluster.write("accounts.key", signer.serialize_pem());
        cluster.write("accounts.pub", signer.public_key_pem());
        cluster.write("users.csv", USERS);
        cluster.write("audit.json", audit::policy().to_string());
        cluster.write_certificates();
        cluster.start_api_server();
        if let Some(requested) = programs::requested_kubernetes() {
            assert_eq!(cluster.version(), requested, "the API server is not at K8S_VERSION");
        }
        if !cluster.options.controllers.is_empty() {
            cluster.restart_controllers();
        }
        cluster
    }

    /// Such as `1.34.3`.
    pub fn version(&self) -> String {
        text(&self.api.call("GET", "/version", None)["gitVersion"])[1..].split(['-', '+']).next().unwrap().into()
    }

    /// Such as 34.
    pub fn minor(&self) -> u32 {
        self.version().split('.').nth(1).unwrap().parse().unwrap()
    }

    /// For the program under test: an administrator whose requests are logged.
    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig_of("channels")
    }

    /// For `admin`, `channels`, or `limited`, who starts without permissions.
    pub fn kubeconfig_of(&self, user: &str) -> PathBuf {
        let cluster = json!({"server": self.url, "certificate-authority": self.path("ca.crt")});
        self.write(&format!("kubeconfig-{user}"), kubeconfig(cluster, json!({"token": user})))
    }

    /// Like a node's: it embeds the CA and a new client certificate. Each call rewrites the same file.
    pub fn certificate_kubeconfig(&self) -> PathBuf {
        let authority = self.authority.lock().unwrap();
        let (client, encode) = (authority.issue("channels"), |pem: &str| BASE64_STANDARD.encode(pem));
        let cluster = json!({"server": self.url, "certificate-authority-data": encode(&authority.pem())});
        let user =
            json!({"client-certificate-data": encode(&client.certificate), "client-key-data": encode(&client.key)});
        self.write("kubeconfig-certificate", kubeconfig(cluster, user))
    }

    /// Restarts the API server under a new CA, which voids every earlier [`Self::certificate_kubeconfig`].
    pub fn replace_authority(&self) {
        self.stop_api_server();
        *self.authority.lock().unwrap() = Authority::generate();
        self.write_certificates();
        self.start_api_server();
    }

    /// Kills it; etcd keeps the data.
    pub fn stop_api_server(&self) {
        self.api_server.lock().unwrap().take();
    }

    /// Starts it, or restarts it, on the same port, and waits until it is ready.
    pub fn start_api_server(&self) {
        self.stop_api_server();
        let mut command = Command::new(programs::find("kube-apiserver"));
        // Collecting garbage less often saves a good part of its processor time.
        command.current_dir(&self.dir).env_clear().env("GOGC", "400");
        command.args([format!("--secure-port={}", self.port), format!("--etcd-servers={}", self.etcd_url)]);
        command.args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]);
        command.args(["--tls-cert-file=server.crt", "--tls-private-key-file=server.key", "--client-ca-file=ca.crt"]);
        command.args(["--token-auth-file=users.csv", "--authorization-mode=RBAC", "--allow-privileged"]);
        command.args(["--service-account-key-file=accounts.pub", "--service-account-signing-key-file=accounts.key"]);
        command.args(["--service-account-issuer=https://localhost", "--disable-admission-plugins=ServiceAccount"]);
        command.args(["--audit-policy-file=audit.json", "--audit-log-path=audit.log", "--audit-log-maxsize=100000"]);
        // Without this routing it would dial the Service addresses of webhooks, which are not on this machine.
        command.args(["--enable-aggregator-routing=true", "--service-cluster-ip-range=100.64.0.0/16"]);
        // Before 1.27 the server drops a StatefulSet's persistentVolumeClaimRetentionPolicy unless this is set.
        if programs::requested_kubernetes().is_some_and(|version| *version < *"1.27") {
            command.arg("--feature-gates=StatefulSetAutoDeletePVC=true");
        }
        let paths = ["/readyz", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/default"];
        let ready = || paths.iter().all(|path| self.api.try_call("GET", path, None).is_ok());
        let server = start_server(command.args(self.options.flags), &self.path("kube-apiserver.log"), ready);
        *self.api_server.lock().unwrap() = Some(server);
    }

    /// Puts an object, as the server returned it and then edited, straight into etcd. That is how to get what only an
    /// older server would have stored. `key` is such as `/registry/poddisruptionbudgets/NAMESPACE/NAME`.
    pub fn plant(&self, key: &str, object: &Value) {
        let version = || self.api.get(object).map(|live| live["metadata"]["resourceVersion"].clone());
        let before = version();
        self.plant_all(&[(key.into(), object.clone())]);
        until("the planted object is served", || version() != before);
    }

    /// Writes objects under their keys straight into etcd, and does not wait for the API server to see them.
    pub fn plant_all(&self, objects: &[(String, Value)]) {
        let stored = |object| merged(object, json!({"metadata": {"resourceVersion": null}})).to_string();
        self.plant_texts(&objects.iter().map(|(key, object)| (key.clone(), stored(object))).collect::<Vec<_>>());
    }

    /// What etcd has under `key`, for a kind that is stored as JSON.
    pub fn stored(&self, key: &str) -> Value {
        let range = json!({"key": BASE64_STANDARD.encode(key)}).to_string();
        let reply = loopback_client().post(format!("{}/v3/kv/range", self.etcd_url)).body(range).send().unwrap();
        let reply: Value = serde_json::from_slice(&reply.bytes().unwrap()).unwrap();
        serde_json::from_slice(&BASE64_STANDARD.decode(reply["kvs"][0]["value"].as_str().unwrap()).unwrap()).unwrap()
    }

    pub fn plant_texts(&self, objects: &[(String, String)]) {
        let put = |(key, stored): &(String, String)| json!({"requestPut": {"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(stored)}});
        let client = loopback_client();
        for batch in objects.chunks(50) {
            let transaction = json!({"success": batch.iter().map(put).collect::<Vec<_>>()});
            let request = client.post(format!("{}/v3/kv/txn", self.etcd_url)).body(transaction.to_string());
            request.send().unwrap().error_for_status().unwrap();
        }
    }

    /// The present end of the audit log.
    pub fn mark(&self) -> u64 {
        self.path("audit.log").metadata().map_or(0, |log| log.len())
    }

    pub fn requests_since(&self, mark: u64) -> Vec<Sent> {
        audit::read(&self.path("audit.log"), mark)
    }

    /// For a real kubelet's pods. It runs until it is dropped.
    pub fn start_scheduler(&self) -> Process {
        let mut command = Command::new(programs::find("kube-scheduler"));
        command.env_clear().arg("--kubeconfig").arg(self.kubeconfig_of("admin"));
        let log = self.path("scheduler.log");
        Process::spawn(command.args(["--leader-elect=false", "--secure-port=0"]), &log, &log)
    }

    /// They read the CA only when they start.
    pub fn restart_controllers(&self) {
        let mut command = Command::new(programs::find("kube-controller-manager"));
        command.env_clear().arg("--kubeconfig").arg(self.kubeconfig_of("admin"));
        command.args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=200"]);
        command.arg(format!("--controllers=serviceaccount,{}", self.options.controllers.join(",")));
        let first_work = "/api/v1/namespaces/default/serviceaccounts/default";
        let ready = || self.api.try_call("GET", first_work, None).is_ok();
        *self.controllers.lock().unwrap() = Some(start_server(&mut command, &self.path("controllers.log"), ready));
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    fn write_certificates(&self) {
        let authority = self.authority.lock().unwrap();
        let server = authority.issue("kube-apiserver");
        self.write("ca.crt", authority.pem());
        self.write("server.crt", server.certificate);
        self.write("server.key", server.key);
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        write_file(&self.path(name), content);
        self.path(name)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }
}

fn start_etcd(dir: &TempDir, durable: bool) -> (Process, String) {
    let [clients, peers] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
    let mut command = Command::new(programs::find("etcd"));
    command.current_dir(dir).env_clear().env("ETCD_UNSUPPORTED_ARCH", fetch::architecture());
    command.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
    command.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
    command.args([format!("--initial-cluster=default={peers}"), format!("--unsafe-no-fsync={}", !durable)]);
    let client = loopback_client();
    let ready = || client.get(format!("{clients}/health")).send().is_ok_and(|reply| reply.status().is_success());
    (start_server(&mut command, &dir.path().join("etcd.log"), ready), clients)
}

pub fn kubeconfig(cluster: Value, user: Value) -> String {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    });
    config.to_string()
}
