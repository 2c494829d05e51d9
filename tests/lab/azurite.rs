//! Azurite, Microsoft's emulator, as the Azure store.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::blocking::Client;
use sha2::Sha256;
use tempfile::TempDir;

use super::api::loopback_client;
use super::fetch::{Origin, Package};
use super::process::{Process, start_server};
use super::programs::Search;
use super::{free_port, scratch};

const VERSION: &str = "3.35.0";

/// It starts with the empty container `state`.
pub struct Azurite {
    /// `http://127.0.0.1:PORT/ACCOUNT`
    pub url: String,
    client: Client,
    process: Process,
    dir: TempDir,
}

impl Azurite {
    pub const ACCOUNT: &str = "account";
    pub const KEY: &str = "dGVzdC1rZXk=";

    pub fn start() -> Self {
        let (node, script) = install().unwrap_or_else(|problem| panic!("{problem}"));
        let (port, dir, client) = (free_port().to_string(), scratch(), loopback_client());
        let url = format!("http://127.0.0.1:{port}/{}", Self::ACCOUNT);
        let mut command = Command::new(node);
        command.arg(script).args(["--blobHost", "127.0.0.1", "--blobPort", &port]);
        command.args(["--inMemoryPersistence", "--skipApiVersionCheck", "--disableTelemetry"]).current_dir(&dir);
        command.env_clear().env("AZURITE_ACCOUNTS", format!("{}:{}", Self::ACCOUNT, Self::KEY));
        let process = start_server(&mut command, &dir.path().join("log"), || client.get(&url).send().is_ok());
        let azurite = Self { url, client, process, dir };
        azurite.send("state?restype=container", "");
        azurite
    }

    pub fn env(&self) -> [(&'static str, &str); 2] {
        [("AZURE_STORAGE_ENDPOINT", &self.url), ("AZURE_STORAGE_KEY", Self::KEY)]
    }

    /// `path` is `CONTAINER/KEY`, escaped as in a URL.
    pub fn put(&self, path: &str, content: &str) {
        self.send(path, content);
    }

    /// Signs with Shared Key. The emulator does not look at the date.
    fn send(&self, target: &str, body: &str) {
        let headers = [
            ("x-ms-blob-type", "BlockBlob"),
            ("x-ms-date", "Mon, 01 Jan 2024 00:00:00 GMT"),
            ("x-ms-version", "2021-08-06"),
        ];
        let length = if body.is_empty() { String::new() } else { body.len().to_string() };
        let signed_headers: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let resource = format!("/{0}/{0}/{1}", Self::ACCOUNT, target.replace('?', "\n").replace('=', ":"));
        let statement = format!("PUT\n\n\n{length}\n\n\n\n\n\n\n\n\n{signed_headers}{resource}");
        let key = Hmac::<Sha256>::new_from_slice(&BASE64_STANDARD.decode(Self::KEY).unwrap()).unwrap();
        let signature = BASE64_STANDARD.encode(key.chain_update(statement).finalize().into_bytes());

        let request = self.client.put(format!("{}/{target}", self.url)).body(body.to_owned());
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let request = request.header("authorization", format!("SharedKey {}:{signature}", Self::ACCOUNT));
        request.send().unwrap().error_for_status().unwrap();
    }
}

/// The paths of Node.js and of Azurite's script, which npm puts into the cache.
fn install() -> Result<(PathBuf, PathBuf), String> {
    let search = Search::from_environment();
    let prefix = search.cache.join(format!("azurite-{VERSION}"));
    let marker = prefix.join("complete");
    if !marker.exists() && !search.may_fetch {
        return Err(format!(
            "Azurite is missing. Run `make test`, or set FETCH_SERVERS=1, to fetch it into {}",
            prefix.display()
        ));
    }
    let bin = node_folder(&search)?;
    let in_cache = |error| format!("cannot write to {}: {error}", prefix.display());
    fs::create_dir_all(&prefix).map_err(in_cache)?;
    let lock = File::create(prefix.join("lock")).map_err(in_cache)?;
    lock.lock().map_err(in_cache)?;
    if !marker.exists() {
        let mut npm = Command::new(bin.join("npm"));
        npm.env("PATH", std::env::join_paths([&bin].into_iter().chain(&search.folders)).unwrap());
        npm.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"]).arg(&prefix);
        let output =
            npm.arg(format!("azurite@{VERSION}")).output().map_err(|error| format!("cannot run npm: {error}"))?;
        if !output.status.success() {
            return Err(format!("npm cannot install Azurite: {}", String::from_utf8_lossy(&output.stderr)));
        }
        fs::write(marker, "").map_err(in_cache)?;
    }
    Ok((bin.join("node"), prefix.join("node_modules/.bin/azurite-blob")))
}

/// The folder with `node` and `npm`: on the path, or else from conda-forge.
fn node_folder(search: &Search) -> Result<PathBuf, String> {
    if let Some(npm) = search.installed("npm").find(|npm| npm.with_file_name("node").is_file()) {
        return Ok(npm.parent().unwrap().into());
    }
    let package = Package { origin: Origin::CondaWithDependencies, ..Package::conda("nodejs", "20") };
    Ok(search.fetched(&package, "npm")?.parent().unwrap().into())
}
