//! MinIO, as the S3 store.

use std::path::Path;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::blocking::Client;
use sha2::Sha256;
use tempfile::TempDir;

use super::api::loopback_client;
use super::process::{Process, start_server};
use super::{free_port, programs, scratch, sha256, until};

const ESCAPED_IN_KEYS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// It starts with the empty bucket `state`.
pub struct Minio {
    /// `http://127.0.0.1:PORT`
    pub url: String,
    client: Client,
    process: Mutex<Option<Process>>,
    dir: TempDir,
}

impl Minio {
    pub const ACCESS_KEY: &str = "test-access-key";
    pub const SECRET_KEY: &str = "test-secret-key";

    /// One for all tests; keep to keys under your case's namespace.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Minio> = LazyLock::new(Minio::private);
        // Says what is missing in every test, not only in the first.
        programs::find("minio");
        &SHARED
    }

    /// One that a test may stop.
    pub fn private() -> Self {
        let url = format!("http://127.0.0.1:{}", free_port());
        let minio = Self { url, client: loopback_client(), process: Mutex::default(), dir: scratch() };
        minio.start();
        minio.create_bucket("state");
        minio
    }

    pub fn stop(&self) {
        self.process.lock().unwrap().take();
    }

    /// Starts it again, with the same port and data.
    pub fn start(&self) {
        let mut command = Command::new(programs::find("minio"));
        command.current_dir(&self.dir).args(["server", "data", "--address", self.address()]);
        command.env_clear().env("HOME", self.dir.path()).envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
        command.envs([("MINIO_ROOT_USER", Self::ACCESS_KEY), ("MINIO_ROOT_PASSWORD", Self::SECRET_KEY)]);
        let process = start_server(&mut command, &self.dir.path().join("log"), || self.send("GET", "", &[]).is_ok());
        *self.process.lock().unwrap() = Some(process);
    }

    /// The variables with which kOps points at such a store.
    pub fn env(&self) -> [(&'static str, &str); 3] {
        [("S3_ENDPOINT", &self.url), ("S3_ACCESS_KEY_ID", Self::ACCESS_KEY), ("S3_SECRET_ACCESS_KEY", Self::SECRET_KEY)]
    }

    pub fn create_bucket(&self, name: &str) {
        until("MinIO makes a bucket", || self.send("PUT", name, &[]).is_ok());
    }

    /// `path` is `BUCKET/KEY`.
    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        self.send("PUT", path, content.as_ref()).unwrap();
    }

    /// Copies a folder's files to under `BUCKET/PREFIX`, those in subfolders first, as manifests go before their channel.
    pub fn upload(&self, folder: &Path, prefix: &str) {
        let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort_by_key(|path| path.is_file());
        for path in paths {
            let key = format!("{prefix}/{}", path.file_name().unwrap().display());
            if path.is_dir() { self.upload(&path, &key) } else { self.put(&key, std::fs::read(path).unwrap()) }
        }
    }

    fn address(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    /// Signs with AWS Signature Version 4.
    fn send(&self, method: &str, path: &str, body: &[u8]) -> reqwest::Result<()> {
        let now = time::OffsetDateTime::now_utc();
        let day = now.date().to_string().replace('-', "");
        let stamp = format!("{day}T{:02}{:02}{:02}Z", now.hour(), now.minute(), now.second());
        let (path, payload) = (format!("/{}", utf8_percent_encode(path, ESCAPED_IN_KEYS)), sha256(body));
        let (scope, signed) = (format!("{day}/us-east-1/s3/aws4_request"), "host;x-amz-content-sha256;x-amz-date");
        let headers = format!("host:{}\nx-amz-content-sha256:{payload}\nx-amz-date:{stamp}\n", self.address());
        let digest = sha256(format!("{method}\n{path}\n\n{headers}\n{signed}\n{payload}"));
        let statement = format!("AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{digest}");
        let secret = format!("AWS4{}", Self::SECRET_KEY).into_bytes();
        let signature = hex::encode(scope.split('/').chain([statement.as_str()]).fold(secret, |key, part| {
            Hmac::<Sha256>::new_from_slice(&key).unwrap().chain_update(part).finalize().into_bytes().to_vec()
        }));
        let authorization = format!(
            "AWS4-HMAC-SHA256 Credential={}/{scope}, SignedHeaders={signed}, Signature={signature}",
            Self::ACCESS_KEY
        );
        let request = self.client.request(method.parse().unwrap(), format!("{}{path}", self.url)).body(body.to_vec());
        let request = request.header("x-amz-date", stamp).header("x-amz-content-sha256", payload);
        request.header("authorization", authorization).send()?.error_for_status().map(drop)
    }
}
