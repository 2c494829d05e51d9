//! Keystone and a Swift of one disk, from Debian's packages, on loopback.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use reqwest::blocking::{Client, Response};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::lab::{Call, Process, free_port, scratch, start_server, until};

/// The one that Debian's packages install into.
const PYTHON: &str = "/usr/bin/python3";

const RING: &str = "import sys
from swift.common.ring import RingBuilder
ring = RingBuilder(1, 1, 0)
ring.add_dev(dict(id=0, region=1, zone=1, ip='127.0.0.1', port=int(sys.argv[2]), device='disk', weight=1))
ring.rebalance()
ring.get_ring().save(sys.argv[1] + '.ring.gz')";

/// Swift looks for its hash settings in `/etc` unless it is told otherwise before it starts. It would also leave our
/// process group, and then outlive the tests.
const SERVE: &str = "import os, sys
os.setsid = lambda: None
from swift.common import utils, wsgi
utils.SWIFT_CONF_FILE = 'swift.conf'
wsgi.run_wsgi(sys.argv[1] + '.conf', 'main', verbose=True)";

pub struct OpenStack {
    /// Without a version.
    pub keystone: String,
    pub project_id: String,
    pub user_id: String,
    storage: String,
    token: String,
    client: Client,
    _servers: Vec<Process>,
    _dir: TempDir,
}

impl OpenStack {
    /// Of the user `admin` in the project `admin`.
    pub const PASSWORD: &str = "hunter2";
    pub const REGION: &str = "east";

    pub fn start() -> Self {
        let installed = Call::of(PYTHON, &["-c", "import keystone, keystonemiddleware, swift"]).run();
        assert_eq!(installed.code, Some(0), "install python3-keystone, python3-keystonemiddleware and python3-swift");
        let (dir, keystone_port, proxy_port) = (scratch(), free_port(), free_port());
        let keystone = format!("http://127.0.0.1:{keystone_port}");
        let mut servers = vec![start_keystone(&dir, keystone_port)];
        servers.extend(start_swift(&dir, proxy_port, &keystone));

        let client = Client::builder().no_proxy().build().unwrap();
        let admin = json!({"name": "admin", "domain": {"id": "default"}});
        let user = crate::lab::merged(&admin, json!({"password": Self::PASSWORD}));
        let auth = json!({"auth": {"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": admin}}});
        let response = post(&client, &format!("{keystone}/v3/auth/tokens"), "", auth);
        let token = response.headers()["x-subject-token"].to_str().unwrap().to_owned();
        let answer: Value = serde_json::from_reader(response).unwrap();
        let [project_id, user_id] =
            ["project", "user"].map(|it| answer["token"][it]["id"].as_str().unwrap().to_owned());
        let storage = format!("http://127.0.0.1:{proxy_port}/v1/AUTH_{project_id}");

        let cloud = Self { keystone, project_id, user_id, storage, token, client, _servers: servers, _dir: dir };
        let service = cloud.create("services", "service", json!({"type": "object-store", "name": "swift"}));
        let endpoint = json!({"service_id": service["id"], "interface": "public", "region_id": Self::REGION, "url": cloud.storage});
        cloud.create("endpoints", "endpoint", endpoint);
        cloud
    }

    /// Makes something in Keystone.
    pub fn create(&self, path: &str, kind: &str, fields: Value) -> Value {
        let response = post(&self.client, &format!("{}/v3/{path}", self.keystone), &self.token, json!({kind: fields}));
        serde_json::from_reader::<_, Value>(response).unwrap()[kind].take()
    }

    /// Makes a container or an object. `path` is escaped as in a URL.
    pub fn put(&self, path: &str, contents: &str) {
        until(&format!("Swift takes {path}"), || {
            let request = self.client.put(format!("{}/{path}", self.storage)).header("x-auth-token", &self.token);
            request
                .header("content-length", contents.len())
                .body(contents.to_owned())
                .send()
                .unwrap()
                .status()
                .is_success()
        });
    }
}

fn post(client: &Client, url: &str, token: &str, body: Value) -> Response {
    let request = client.post(url).header("content-type", "application/json").body(body.to_string());
    let request = if token.is_empty() { request } else { request.header("x-auth-token", token) };
    request.send().unwrap().error_for_status().unwrap()
}

fn serve(dir: &TempDir, name: &str, port: u16, args: &[&str]) -> Process {
    let mut command = Command::new(PYTHON);
    command.args(args).current_dir(dir).env_clear().env("OS_KEYSTONE_CONFIG_DIR", dir.path());
    start_server(&mut command, &dir.path().join(format!("{name}.log")), || {
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    })
}

fn start_keystone(dir: &TempDir, port: u16) -> Process {
    let root = dir.path().display();
    let keys = ["fernet_tokens", "fernet_receipts", "credential"]
        .map(|name| format!("[{name}]\nkey_repository = {root}/{name}\n"));
    let config = format!(
        "[database]\nconnection = sqlite:///{root}/keystone.db\n[identity]\npassword_hash_rounds = 4\n{}",
        keys.concat()
    );
    fs::write(dir.path().join("keystone.conf"), config).unwrap();
    let (password, region) = (OpenStack::PASSWORD, OpenStack::REGION);
    let steps = format!(
        "manage() {{ keystone-manage --config-file keystone.conf \"$@\"; }}; manage db_sync && \
         manage fernet_setup --keystone-user $(id -u) --keystone-group $(id -g) && \
         manage bootstrap --bootstrap-password {password} --bootstrap-region-id {region} \
         --bootstrap-public-url http://127.0.0.1:{port}/v3"
    );
    Call::of("sh", &["-c", &steps]).in_dir(dir.path()).run().succeeds();
    serve(dir, "keystone", port, &["/usr/bin/keystone-wsgi-public", "--host=127.0.0.1", &format!("--port={port}")])
}

fn start_swift(dir: &TempDir, proxy_port: u16, keystone: &str) -> Vec<Process> {
    let root = dir.path().display();
    let user = Call::of("id", &["-un"]).run().succeeds().stdout;
    fs::create_dir_all(dir.path().join("disks/disk")).unwrap();
    fs::write(dir.path().join("swift.conf"), "[swift-hash]\nswift_hash_path_suffix = test\n").unwrap();
    let start = |name: &str, port: u16, pipeline: &str| {
        let common = format!(
            "[DEFAULT]\nbind_ip = 127.0.0.1\nbind_port = {port}\nworkers = 0\nuser = {user}swift_dir = {root}\n\
             devices = {root}/disks\nmount_check = false\nfallocate_reserve = 0\nlog_udp_host = 127.0.0.1\nlog_udp_port = {port}\n"
        );
        fs::write(dir.path().join(format!("{name}.conf")), format!("{common}{pipeline}")).unwrap();
        serve(dir, name, port, &["-c", SERVE, &format!("{root}/{name}")])
    };
    let mut servers = Vec::new();
    for name in ["account", "container", "object"] {
        let port = free_port();
        Call::of(PYTHON, &["-c", RING, name, &port.to_string()]).in_dir(dir.path()).run().succeeds();
        servers.push(start(
            name,
            port,
            &format!("[pipeline:main]\npipeline = server\n[app:server]\nuse = egg:swift#{name}\n"),
        ));
    }
    let pipeline = format!(
        "[pipeline:main]\npipeline = authtoken keystoneauth server\n\
         [app:server]\nuse = egg:swift#proxy\naccount_autocreate = true\n\
         [filter:keystoneauth]\nuse = egg:swift#keystoneauth\noperator_roles = admin\n\
         [filter:authtoken]\npaste.filter_factory = keystonemiddleware.auth_token:filter_factory\n\
         www_authenticate_uri = {keystone}\nauth_url = {keystone}\ninterface = public\nauth_type = password\n\
         username = admin\npassword = {}\nproject_name = admin\nuser_domain_id = default\nproject_domain_id = default\n",
        OpenStack::PASSWORD
    );
    servers.push(start("proxy", proxy_port, &pipeline));
    servers
}
