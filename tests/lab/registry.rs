//! A real OCI registry, and oras to push to it.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::process::{Process, read_text, start_server};
use super::{Authority, Call, free_port, programs, scratch};

pub struct Registry {
    /// `127.0.0.1:PORT`
    pub host: String,
    is_private: bool,
    process: Process,
    dir: TempDir,
}

impl Registry {
    pub const USER: &str = "reader";
    pub const PASSWORD: &str = "hunter2";

    /// Plain HTTP, open to all.
    pub fn public() -> Self {
        Self::start(false)
    }

    /// With TLS and a password.
    pub fn private() -> Self {
        Self::start(true)
    }

    fn start(is_private: bool) -> Self {
        let (dir, host) = (scratch(), format!("127.0.0.1:{}", free_port()));
        let write = |name: &str, text: &str| fs::write(dir.path().join(name), text).unwrap();
        let mut config = json!({"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": host}});
        if is_private {
            let authority = Authority::generate();
            let identity = authority.issue("registry");
            write("ca.pem", &authority.pem());
            write("server.pem", &identity.certificate);
            write("server.key", &identity.key);
            // The bcrypt hash of the password.
            write("htpasswd", "reader:$2b$04$fE.UNPIV98NqLz/7qFWS6Oh2CASkjEJobOF7dp/mK7cFZ2bN53.7K\n");
            config["http"]["tls"] = json!({"certificate": "server.pem", "key": "server.key"});
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": "htpasswd"}});
        }
        write("config.json", &config.to_string());
        let mut command = Command::new(programs::find("docker-registry"));
        command.args(["serve", "config.json"]).current_dir(&dir).env_clear();
        let process = start_server(&mut command, &dir.path().join("log"), || TcpStream::connect(&host).is_ok());
        Self { host, is_private, process, dir }
    }

    /// For `SSL_CERT_FILE`.
    pub fn ca_file(&self) -> String {
        self.dir.path().join("ca.pem").display().to_string()
    }

    /// Pushes `paths`, which are below `folder`, as `REPOSITORY:TAG`. Returns the digest.
    pub fn push(&self, name: &str, folder: &Path, paths: &[&str]) -> String {
        let call = Call::of(programs::find("oras"), &["push", "--format=json", &format!("{}/{name}", self.host)]);
        let call = match self.is_private {
            true => call.args(&["--ca-file", &self.ca_file(), "-u", Self::USER, "-p", Self::PASSWORD]),
            false => call.args(&["--plain-http"]),
        };
        call.args(paths).in_dir(folder).run().succeeds().json()["digest"].as_str().unwrap().into()
    }

    /// The method and path of each request from the program under test.
    pub fn requests(&self) -> Vec<String> {
        let log = read_text(&self.dir.path().join("log"));
        let own = log.lines().filter(|line| line.starts_with("127.0.0.1") && line.contains("\"channels/"));
        own.filter_map(|line| line.split('"').nth(1)).map(String::from).collect()
    }
}
