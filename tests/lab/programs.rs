//! Finds the servers and tools that the tests run.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::fetch::{self, Origin, Package};
use super::pins::{self, DEFAULT_KUBERNETES};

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

/// A program that is named as its package, at exactly this version.
pub fn pinned(name: &str, version: &str) -> PathBuf {
    let found = Search::from_environment().fetched(&Package::conda(name, version), name);
    found.unwrap_or_else(|problem| panic!("{problem}"))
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
        let required = self.kubernetes.as_deref().filter(|_| name.starts_with("kube"));
        if let Some(path) = self.installed(name).find(|path| required.is_none_or(|version| is_version(path, version))) {
            return Ok(path);
        }
        let kubernetes =
            |part: &str| Package::conda(&format!("kubernetes-{part}"), required.unwrap_or(DEFAULT_KUBERNETES));
        let package = match name {
            "kubectl" => kubernetes("client"),
            "kubelet" => kubernetes("node"),
            _ if name.starts_with("kube-") => kubernetes("server"),
            "helm" => Package::conda("kubernetes-helm", pins::newest("kubernetes-helm")),
            "minio" => Package::conda("minio-server", pins::newest("minio-server")),
            "docker-registry" => Package::docker_registry(),
            _ => Package::conda(name, pins::newest(name)),
        };
        self.fetched(&package, name)
    }

    /// The path of a package's program in the cache.
    pub fn fetched(&self, package: &Package, name: &str) -> Result<PathBuf, String> {
        if !package.is_in(&self.cache) {
            let tools: &[&str] =
                if package.origin == Origin::Debian { &["apt-get"] } else { &["micromamba", "mamba", "conda"] };
            let tool = tools.iter().find_map(|tool| self.installed(tool).next()).filter(|_| self.may_fetch);
            let tool = tool.ok_or_else(|| {
                format!(
                    "{name} is missing, and these tests need the real one. With {} on PATH, `make test` or \
                     FETCH_SERVERS=1 fetches {} into {}. Or put {name} on PATH, or in the folder that KUBEBUILDER_ASSETS names",
                    tools.join(" or "),
                    package.label(),
                    self.cache.display()
                )
            })?;
            fetch::install(package, &self.cache, &tool)?;
        }
        Ok(package.bin(&self.cache).join(name))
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
