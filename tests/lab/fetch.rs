//! Fetches the servers at pinned versions: from conda-forge, or else from their makers.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::sha256;

/// Written last, so that an interrupted installation is not taken for a whole one.
const MARKER: &str = "complete";

/// Programs that are installed together, into `CACHE/NAME/bin`.
pub struct Package {
    pub name: String,
    pub conda_specs: Vec<String>,
    pub downloads: Vec<Download>,
}

/// One program as its makers publish it.
pub struct Download {
    pub program: String,
    pub url: String,
    pub checksums_url: String,
    /// The program's path inside the download, if that is a `.tar.gz`.
    pub member: Option<String>,
}

impl Package {
    pub fn kubernetes(version: &str) -> Self {
        let download = |program: &str| {
            let url = format!("https://dl.k8s.io/release/v{version}/bin/linux/{}/{program}", architecture());
            Download { program: program.into(), checksums_url: format!("{url}.sha256"), url, member: None }
        };
        Self {
            name: format!("kubernetes-{version}"),
            conda_specs: vec![format!("kubernetes-server={version}"), format!("kubernetes-client={version}")],
            downloads: ["kube-apiserver", "kube-controller-manager", "kubectl"].map(download).into(),
        }
    }

    pub fn etcd() -> Self {
        let version = "3.4.16";
        let release = format!("https://github.com/etcd-io/etcd/releases/download/v{version}");
        let archive = format!("etcd-v{version}-linux-{}", architecture());
        Self {
            name: format!("etcd-{version}"),
            conda_specs: vec![format!("etcd={version}")],
            downloads: vec![Download {
                program: "etcd".into(),
                url: format!("{release}/{archive}.tar.gz"),
                checksums_url: format!("{release}/SHA256SUMS"),
                member: Some(format!("{archive}/etcd")),
            }],
        }
    }

    pub fn minio() -> Self {
        let (version, tag) = ("2025.01.20.14.49.07", "RELEASE.2025-01-20T14-49-07Z");
        let url = format!("https://dl.min.io/server/minio/release/linux-{}/archive/minio.{tag}", architecture());
        let checksums_url = format!("{url}.sha256sum");
        Self {
            name: format!("minio-{version}"),
            conda_specs: vec![format!("minio-server={version}")],
            downloads: vec![Download { program: "minio".into(), url, checksums_url, member: None }],
        }
    }

    pub fn is_in(&self, cache: &Path) -> bool {
        cache.join(&self.name).join(MARKER).exists()
    }
}

/// As Go names it.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// Installs with `conda`, which may be any of its kin; without it, or if it fails, from the makers' releases.
pub fn install(package: &Package, cache: &Path, conda: Option<&Path>) -> Result<(), String> {
    let in_cache = |error: io::Error| format!("cannot write to {}: {error}", cache.display());
    fs::create_dir_all(cache).map_err(in_cache)?;
    let lock = File::create(cache.join("lock")).map_err(in_cache)?;
    lock.lock().map_err(in_cache)?;
    if package.is_in(cache) {
        return Ok(());
    }
    let prefix = cache.join(&package.name);
    // Not `eprintln!`, which the test runner would hold back during the wait.
    let _ = writeln!(io::stderr(), "Fetching {} into {}", package.name, cache.display());
    let _ = fs::remove_dir_all(&prefix);
    let from_conda =
        conda.ok_or("no micromamba, mamba or conda".into()).and_then(|tool| create(tool, package, &prefix));
    if let Err(first) = from_conda {
        if package.downloads.is_empty() {
            return Err(format!("cannot fetch {}: {first}", package.name));
        }
        let from_makers = package.downloads.iter().try_for_each(|download| download.save(&prefix.join("bin")));
        from_makers.map_err(|second| format!("cannot fetch {}: {first}; and {second}", package.name))?;
    }
    fs::write(prefix.join(MARKER), "").map_err(in_cache)
}

fn create(conda: &Path, package: &Package, prefix: &Path) -> Result<(), String> {
    let mut command = Command::new(conda);
    command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    output_of(command.arg(prefix).args(&package.conda_specs)).map(drop)
}

impl Download {
    fn save(&self, bin: &Path) -> Result<(), String> {
        if std::env::consts::OS != "linux" {
            return Err("its makers' builds are fetched for Linux only".into());
        }
        let checksums = get(&self.checksums_url)?;
        let file_name = self.url.rsplit('/').next().unwrap_or_default();
        let published = checksum_for(file_name, &String::from_utf8_lossy(&checksums))
            .ok_or_else(|| format!("{} has no checksum for {file_name}", self.checksums_url))?;
        let content = get(&self.url)?;
        if sha256(&content) != published {
            return Err(format!("{} does not match its published checksum {published}", self.url));
        }
        let path = bin.join(&self.program);
        let write = |content: &[u8]| {
            fs::create_dir_all(bin)
                .and_then(|()| fs::write(&path, content))
                .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o755)))
                .map_err(|error| format!("cannot write {}: {error}", path.display()))
        };
        write(&content)?;
        match &self.member {
            Some(member) => write(&output_of(Command::new("tar").arg("-xzOf").arg(&path).arg(member))?),
            None => Ok(()),
        }
    }
}

/// A file of one line is about its download, whatever name it gives; a longer one is in `sha256sum`'s format.
fn checksum_for(file_name: &str, checksums: &str) -> Option<String> {
    let lines: Vec<_> = checksums.trim().lines().collect();
    let line = lines.iter().find(|line| lines.len() == 1 || line.ends_with(file_name))?;
    line.split_whitespace().next().map(str::to_lowercase)
}

fn get(url: &str) -> Result<Vec<u8>, String> {
    let mut client = reqwest::blocking::Client::builder().timeout(Duration::from_secs(900));
    if url.starts_with("http://127.0.0.1:") {
        client = client.no_proxy();
    }
    let body = client.build().and_then(|client| client.get(url).send()?.error_for_status()?.bytes());
    body.map(Vec::from).map_err(|error| format!("cannot download {url}: {}", error.without_url()))
}

fn output_of(command: &mut Command) -> Result<Vec<u8>, String> {
    let program = command.get_program().display().to_string();
    match command.output() {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => Err(format!("{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim())),
        Err(error) => Err(format!("cannot run {program}: {error}")),
    }
}
