//! Fetches programs into the cache, from conda-forge or Debian, at the versions and checksums in `pins`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{pins, sha256};

/// Written last, so that an interrupted installation is not taken for a whole one.
const MARKER: &str = "complete";

pub struct Package {
    pub name: String,
    pub version: String,
    pub checksum: Option<String>,
    pub origin: Origin,
}

#[derive(PartialEq)]
pub enum Origin {
    /// A Go program, which needs no other package.
    Conda,
    CondaWithDependencies,
    Debian,
}

impl Package {
    pub fn conda(name: &str, version: &str) -> Self {
        let checksum = pins::conda_checksum(name, version).map(Into::into);
        Self { name: name.into(), version: version.into(), checksum, origin: Origin::Conda }
    }

    pub fn docker_registry() -> Self {
        let (version, checksum) = pins::DOCKER_REGISTRY;
        Self {
            name: "docker-registry".into(),
            version: version.into(),
            checksum: Some(checksum.into()),
            origin: Origin::Debian,
        }
    }

    pub fn label(&self) -> String {
        format!("{}-{}", self.name, self.version)
    }

    pub fn is_in(&self, cache: &Path) -> bool {
        cache.join(self.label()).join(MARKER).exists()
    }

    /// The folder of its programs.
    pub fn bin(&self, cache: &Path) -> PathBuf {
        cache.join(self.label()).join(if self.origin == Origin::Debian { "usr/bin" } else { "bin" })
    }
}

/// As Go and Debian name it.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// `tool` is micromamba or one of its kin, or `apt-get` for a package of Debian's.
pub fn install(package: &Package, cache: &Path, tool: &Path) -> Result<(), String> {
    let in_cache = |error: io::Error| format!("cannot write to {}: {error}", cache.display());
    fs::create_dir_all(cache).map_err(in_cache)?;
    let lock = File::create(cache.join("lock")).map_err(in_cache)?;
    lock.lock().map_err(in_cache)?;
    if package.is_in(cache) {
        return Ok(());
    }
    let prefix = cache.join(package.label());
    // Not `eprintln!`, which the test runner would hold back during the wait.
    let _ = writeln!(io::stderr(), "Fetching {} into {}", package.label(), cache.display());
    let _ = fs::remove_dir_all(&prefix);
    let fetch = if package.origin == Origin::Debian { from_debian } else { from_conda };
    fetch(tool, package, &prefix).map_err(|why| format!("cannot fetch {}: {why}", package.label()))?;
    fs::write(prefix.join(MARKER), "").map_err(in_cache)
}

fn from_conda(conda: &Path, package: &Package, prefix: &Path) -> Result<(), String> {
    let mut command = Command::new(conda);
    command
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix);
    command.args((package.origin == Origin::Conda).then_some("--no-deps"));
    let checksum = package.checksum.as_ref().map(|sum| format!("[sha256={sum}]")).unwrap_or_default();
    succeed(command.arg(format!("{}={}{checksum}", package.name, package.version)))
}

/// Unpacks the package without installing it, which needs no root and starts no service.
fn from_debian(apt_get: &Path, package: &Package, prefix: &Path) -> Result<(), String> {
    fs::create_dir_all(prefix).map_err(|error| error.to_string())?;
    succeed(
        Command::new(apt_get).arg("download").arg(format!("{}={}", package.name, package.version)).current_dir(prefix),
    )?;
    let file = prefix.read_dir().ok().and_then(|mut files| files.next()?.ok()).ok_or("apt-get saved no file")?.path();
    if package.checksum != fs::read(&file).ok().map(sha256) {
        return Err(format!("{} does not have its pinned checksum", file.display()));
    }
    succeed(Command::new("dpkg-deb").arg("--extract").arg(&file).arg(prefix))
}

fn succeed(command: &mut Command) -> Result<(), String> {
    let program = command.get_program().display().to_string();
    match command.output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(format!("{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim())),
        Err(error) => Err(format!("cannot run {program}: {error}")),
    }
}
