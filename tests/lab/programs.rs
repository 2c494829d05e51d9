//! Finds etcd, the Kubernetes programs and MinIO.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::fetch::{self, Package};

const DEFAULT_KUBERNETES: &str = "1.34.3";

/// Where programs are looked for, and whether missing ones may be fetched.
pub struct Search {
    /// Tried in order, before the cache.
    pub folders: Vec<PathBuf>,
    pub cache: PathBuf,
    /// If given, Kubernetes programs of any other version are passed over.
    pub kubernetes: Option<String>,
    pub may_fetch: bool,
}

/// The path of a program such as `kubectl`, as the environment directs.
pub fn find(name: &str) -> PathBuf {
    Search::from_environment().find(name).unwrap_or_else(|problem| panic!("{problem}"))
}

/// The version that `K8S_VERSION` asks for.
pub fn requested_kubernetes() -> Option<String> {
    variable("K8S_VERSION").map(|version| version.trim_start_matches('v').into())
}

impl Search {
    pub fn from_environment() -> Self {
        let folders = ["KUBEBUILDER_ASSETS", "PATH"].into_iter().filter_map(variable);
        let home_cache = || env::home_dir().expect("HOME is not set").join(".cache");
        Self {
            folders: folders.flat_map(|list| env::split_paths(&list).collect::<Vec<_>>()).collect(),
            cache: variable("XDG_CACHE_HOME").map_or_else(home_cache, PathBuf::from).join("addon-channels"),
            kubernetes: requested_kubernetes(),
            may_fetch: variable("FETCH_SERVERS").is_some_and(|value| value != "0"),
        }
    }

    pub fn find(&self, name: &str) -> Result<PathBuf, String> {
        let (package, required) = match name {
            "etcd" => (Package::etcd(), None),
            "minio" => (Package::minio(), None),
            _ => {
                let version = self.kubernetes.as_deref();
                (Package::kubernetes(version.unwrap_or(DEFAULT_KUBERNETES)), version)
            }
        };
        if let Some(path) = self.installed(name).find(|path| required.is_none_or(|version| is_version(path, version))) {
            return Ok(path);
        }
        if !package.is_in(&self.cache) {
            if !self.may_fetch {
                return Err(format!(
                    "{name} is missing: these tests need real servers. Run `make test`, or set FETCH_SERVERS=1, to fetch {} \
                     into {}; or put {name} on PATH or in the folder that KUBEBUILDER_ASSETS names",
                    package.name,
                    self.cache.display()
                ));
            }
            fetch::install(&package, &self.cache, self.conda().as_deref())?;
        }
        Ok(self.cache.join(&package.name).join("bin").join(name))
    }

    pub fn conda(&self) -> Option<PathBuf> {
        ["micromamba", "mamba", "conda"].into_iter().find_map(|tool| self.installed(tool).next())
    }

    pub fn installed(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        self.folders.iter().map(move |folder| folder.join(name)).filter(|path| path.is_file())
    }
}

fn is_version(program: &Path, version: &str) -> bool {
    let flags: &[&str] = if program.ends_with("kubectl") { &["version", "--client"] } else { &["--version"] };
    let said = Command::new(program).args(flags).output().map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&said).split([' ', '\n', '"', '-', '+']).any(|word| word.strip_prefix('v') == Some(version))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
