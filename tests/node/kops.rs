//! The guest as a kOps control-plane node, with stand-ins for kOps' programs, and the servers that it talks to.

use std::fs;
use std::net::UdpSocket;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::guest::Guest;
use crate::lab::{Addon, Call, Case, Minio, Options, Process, Relay, Server, programs};

pub const CHANNEL: &str = "s3://state/cluster/addons/bootstrap-channel.yaml";
pub const KUBECONFIG: &str = "/var/lib/kops/kubeconfig";

/// The API server fetches logs from a Node by its name, and this one leads it to the port that qemu forwards.
pub const NODE_NAME: &str = "localhost";

/// The stand-in for kOps' own `channels` adds a line here at each call.
pub const KOPS_CALLS: &str = "/run/kops-calls";

pub struct Node {
    pub guest: Guest,
    pub case: Case,
    pub minio: Minio,
    /// The scheduler, once the kubelet runs.
    pub scheduler: Option<Process>,
    downloads: Relay,
    _behind_tls: (Relay, Server),
}

/// A file of `make dist`, `make deb` or `make image`, with `*` for the version.
pub fn dist(name: &str) -> PathBuf {
    let folder = std::env::var("DIST").expect("run this with `make test-node`");
    Path::new(&folder).join(name.replace('*', env!("CARGO_PKG_VERSION")))
}

fn port_of(address: &str) -> &str {
    address.rsplit(':').next().unwrap()
}

impl Node {
    pub fn start() -> Self {
        let guest = Guest::start();
        let flags = &["--kubelet-preferred-address-types=Hostname"];
        let case = Case::private(Options { controllers: &["daemonset"], flags, ..Options::default() });
        let (minio, files) = (Minio::private(), Server::files(case.dir()));
        let store = Relay::start("tls", port_of(&minio.url).parse().unwrap());
        let downloads = Relay::start("tls", files.port);

        for (name, relay) in [("store", &store), ("downloads", &downloads)] {
            guest.upload(&relay.ca_file(), &format!("/usr/local/share/ca-certificates/{name}.crt"), "644");
        }
        guest.write(
            "/etc/systemd/resolved.conf.d/test.conf",
            "644",
            &format!("[Resolve]\nDNS=192.0.2.1:{}\n", start_dns()),
        );
        // On a node the API server is at https://127.0.0.1.
        let socket = "[Socket]\nListenStream=127.0.0.1:443\n[Install]\nWantedBy=sockets.target\n";
        guest.write("/etc/systemd/system/api.socket", "644", socket);
        let proxy =
            format!("[Service]\nExecStart=/lib/systemd/systemd-socket-proxyd 192.0.2.1:{}\n", case.cluster.port());
        guest.write("/etc/systemd/system/api.service", "644", &proxy);

        let variables = store_variables(&format!("https://server.test:{}", port_of(&store.address)));
        let lines: String = variables.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        guest.write("/etc/sysconfig/protokube", "644", &lines);
        guest.write("/opt/kops/bin/channels", "755", &format!("#!/bin/sh\necho \"$@\" >> {KOPS_CALLS}\n"));
        let protokube = format!(
            "#!/bin/sh\nwhile :; do /opt/kops/bin/channels apply channel {CHANNEL} --v=4 --yes; sleep 10; done\n"
        );
        guest.write("/opt/kops/bin/protokube", "755", &protokube);
        let unit = format!(
            "[Service]\nEnvironmentFile=/etc/sysconfig/protokube\n\
             ExecStart=/opt/kops/bin/protokube --channels={CHANNEL} --node-name={NODE_NAME}\n\
             Restart=always\n[Install]\nWantedBy=multi-user.target\n"
        );
        guest.write("/lib/systemd/system/protokube.service", "644", &unit);
        guest.run(
            "cat /usr/local/share/ca-certificates/*.crt >> /etc/ssl/certs/ca-certificates.crt
             systemctl restart systemd-resolved; systemctl enable --now api.socket protokube",
        );

        let node = Self { guest, case, minio, scheduler: None, downloads, _behind_tls: (store, files) };
        node.write_kubeconfig("0");
        node.case.add_node(NODE_NAME, json!({}));
        node.publish_value("first");
        node
    }

    /// With a new client certificate. Its owner is root up to kOps 1.35, and 10013 from then on.
    pub fn write_kubeconfig(&self, owner: &str) {
        let config = fs::read_to_string(self.case.cluster.certificate_kubeconfig()).unwrap();
        self.guest.write(KUBECONFIG, "400", &config.replace(&self.case.cluster.url, "https://127.0.0.1"));
        self.guest.run(&format!("chown {owner} {KUBECONFIG}"));
    }

    pub fn publish(&self, addon: Addon) -> Addon {
        let addon = self.case.publish(addon);
        self.minio.put(&format!("state/cluster/addons/{}", addon.path()), &addon.manifest);
        self.minio.put(CHANNEL.trim_start_matches("s3://"), fs::read(self.case.dir().join("channel.yaml")).unwrap());
        addon
    }

    pub fn publish_value(&self, value: &str) -> Addon {
        self.publish(self.case.addon(&[&self.case.config_map("settings", value)]))
    }

    #[track_caller]
    pub fn until_recorded(&self, addon: &Addon) {
        self.guest.until("the release is recorded", || self.case.is_recorded(addon));
    }

    #[track_caller]
    pub fn until_ready(&self) {
        self.guest.until_true("curl -fsS http://127.0.0.1:3986/readyz");
    }

    #[track_caller]
    pub fn until_unready(&self, words: &str) {
        self.guest.until_true(&format!("curl -sS http://127.0.0.1:3986/readyz | grep -F '{words}'"));
    }

    /// The variables of a pod. Its image does not have the test's CA, so it reads the store without TLS.
    pub fn pod_variables(&self) -> Vec<Value> {
        let variables = store_variables(&format!("http://server.test:{}", port_of(&self.minio.url)));
        variables.map(|(name, value)| json!({"name": name, "value": value})).into()
    }

    pub fn binary_url(&self) -> String {
        format!("https://server.test:{}/download", port_of(&self.downloads.address))
    }

    pub fn offer_binary(&self, is_there: bool) {
        let link = self.case.dir().join("download");
        _ = fs::remove_file(&link);
        if is_there {
            std::os::unix::fs::symlink(dist("channels-*-linux-amd64"), link).unwrap();
        }
    }

    /// Fills in the manual's placeholders.
    pub fn filled(&self, text: &str) -> String {
        text.replace("s3://STATE/CLUSTER", "s3://state/cluster").replace("i-0123456789abcdef0", NODE_NAME)
    }

    /// Has kubectl read the YAML, which for that needs a kind.
    pub fn parsed(&self, yaml: &str) -> Value {
        let head = if yaml.contains("\nkind: ") { "" } else { "apiVersion: v1\nkind: InstanceGroup\n" };
        let file = self.case.write("document.yaml", format!("{head}{yaml}"));
        let args =
            ["patch", "--local", "--type=merge", "--patch={}", "--output=json", "--filename", file.to_str().unwrap()];
        Call::of(programs::find("kubectl"), &args).run().succeeds().json()
    }
}

fn store_variables(endpoint: &str) -> [(&'static str, String); 4] {
    [
        ("KUBECONFIG", KUBECONFIG.into()),
        ("S3_ENDPOINT", endpoint.into()),
        ("S3_ACCESS_KEY_ID", Minio::ACCESS_KEY.into()),
        ("S3_SECRET_ACCESS_KEY", Minio::SECRET_KEY.into()),
    ]
}

/// Answers every query for an IPv4 address with the host's. Returns its port.
fn start_dns() -> u16 {
    const ANSWER: [u8; 16] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 192, 0, 2, 1];
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = socket.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let mut query = [0; 1500];
        while let Ok((_, sender)) = socket.recv_from(&mut query) {
            // The question starts after twelve bytes: a name that ends in a zero, a type and a class.
            let end = 12 + query[12..].iter().position(|byte| *byte == 0).unwrap() + 5;
            let is_for_ipv4 = query[end - 4..end - 2] == [0, 1];
            let counts = [0x81, 0x80, 0, 1, 0, is_for_ipv4.into(), 0, 0, 0, 0];
            let answer: &[u8] = if is_for_ipv4 { &ANSWER } else { &[] };
            socket.send_to(&[&query[..2], &counts, &query[12..end], answer].concat(), sender).unwrap();
        }
    });
    port
}
