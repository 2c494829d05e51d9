//! Copies the few files that the service may read into the folder that its systemd unit uses as its root directory.
//!
//! On a kOps node only root can read those files, but root can also read the cluster's keys. The service uses the
//! network, so it does not get that access. This process does, but it has no network and takes no input except its
//! environment.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::channel::normalised;
use crate::manifest::{MAX_FILE_BYTES, MIB};
use crate::settings::variable;

/// The time between polls. Polling notices every way of replacing a file: in place, by a rename, or behind a symlink.
const PAUSE: Duration = Duration::from_secs(1);

const NAME_RESOLUTION: [&str; 2] = ["/etc/hosts", "/etc/resolv.conf"];

/// Everything in this folder is copied.
const OWN_FOLDER: &str = "/etc/channels";

/// Stops the search if symlinks form a cycle.
const MAX_DEPTH: usize = 8;

/// The variables that name a file with credentials, keys or CA certificates.
const FILE_VARIABLES: [&str; 17] = [
    "CHANNELS_KUBECONFIG",
    "CHANNELS_VERIFY_KEY",
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "AZURE_CLIENT_CERTIFICATE_PATH",
    "AZURE_FEDERATED_TOKEN_FILE",
    "OPENSTACK_CREDENTIAL_FILE",
    "OS_CACERT",
    "OS_CLIENT_CONFIG_FILE",
    "OS_CLIENT_SECURE_FILE",
];

/// Never returns.
pub(crate) fn run(root: &Path) -> ! {
    let mut mirror = Mirror { root: root.into(), copied: BTreeMap::new() };
    // The unit allows programs in this folder, and can do so only if it exists when the service starts.
    _ = fs::create_dir_all(mirror.copy_path(Path::new(OWN_FOLDER)));
    let named = named_files(variable);
    let mut refresh = || mirror.refresh(named.iter().cloned().chain(files_below(Path::new(OWN_FOLDER), 0)).collect());
    refresh();
    super::systemd::ready("the copies are in place");
    loop {
        std::thread::sleep(PAUSE);
        refresh();
    }
}

fn named_files(variable: impl Fn(&str) -> Option<String>) -> Vec<PathBuf> {
    let mut paths: Vec<String> = NAME_RESOLUTION.map(String::from).into();
    paths.extend(FILE_VARIABLES.into_iter().filter_map(&variable));
    paths.extend(variable("KUBECONFIG").unwrap_or_default().split(':').map(String::from));
    paths.extend(variable("DOCKER_CONFIG").map(|folder| format!("{folder}/config.json")));
    if variable("OS_CLOUD").is_some() {
        paths.extend(["/etc/openstack/clouds.yaml", "/etc/openstack/secure.yaml"].map(String::from));
    }
    // Normalising removes `..`, so no path can lead out of the root.
    paths.iter().filter(|path| !path.is_empty()).map(|path| Path::new("/").join(normalised(path))).collect()
}

fn files_below(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    paths
        .flat_map(|path| if path.is_dir() && depth < MAX_DEPTH { files_below(&path, depth + 1) } else { vec![path] })
        .collect()
}

/// Changes whenever a file does: its inode, its length, and the time of its last change.
type Stamp = (u64, u64, i64, i64);

struct Mirror {
    root: PathBuf,
    /// Each file that may have a copy. A failed attempt leaves the older copy in place.
    copied: BTreeMap<PathBuf, Attempt>,
}

#[derive(Clone, Copy, PartialEq)]
enum Attempt {
    Copied(Stamp),
    Failed(Stamp),
}

impl Mirror {
    fn refresh(&mut self, wanted: BTreeSet<PathBuf>) {
        let stamp = |path: PathBuf| {
            let file = path.metadata().ok().filter(fs::Metadata::is_file)?;
            Some((path, (file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
        };
        let present: BTreeMap<_, _> = wanted.into_iter().filter_map(stamp).collect();
        for gone in self.copied.keys().filter(|path| !present.contains_key(*path)) {
            _ = fs::remove_file(self.copy_path(gone));
        }
        self.copied = present.into_iter().map(|(path, stamp)| (path.clone(), self.update(&path, stamp))).collect();
    }

    /// A failure is tried again at every poll, but is logged once for each version of the file.
    fn update(&self, path: &Path, stamp: Stamp) -> Attempt {
        let last = self.copied.get(path).copied();
        if last == Some(Attempt::Copied(stamp)) {
            return Attempt::Copied(stamp);
        }
        let Err(error) = self.copy(path, stamp.1) else { return Attempt::Copied(stamp) };
        if last != Some(Attempt::Failed(stamp)) {
            tracing::warn!("cannot copy {}: {error}", path.display());
        }
        Attempt::Failed(stamp)
    }

    fn copy_path(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Copies are world-readable. That is safe because the unit lets only the service into the folder above the root.
    fn copy(&self, path: &Path, length: u64) -> io::Result<()> {
        if length > MAX_FILE_BYTES as u64 {
            return Err(io::Error::other(format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES / MIB)));
        }
        let target = self.copy_path(path);
        let draft = self.root.join(".draft");
        if let Some(folder) = target.parent() {
            fs::create_dir_all(folder)?;
        }
        fs::write(&draft, fs::read(path)?)?;
        let is_program = path.metadata()?.mode() & 0o111 != 0;
        fs::set_permissions(&draft, Permissions::from_mode(if is_program { 0o755 } else { 0o644 }))?;
        fs::rename(draft, target)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_variables_name_is_copied() {
        let named = named_files(|name| match name {
            "KUBECONFIG" => Some("/a::relative".into()),
            "OS_CACERT" => Some("/../../b".into()),
            "DOCKER_CONFIG" => Some("/c/".into()),
            _ => None,
        });
        assert_eq!(
            named,
            ["/etc/hosts", "/etc/resolv.conf", "/b", "/a", "/relative", "/c/config.json"].map(PathBuf::from)
        );
    }

    #[test]
    fn a_copy_follows_its_file_and_a_folder_is_not_copied() {
        let (host, root) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let mut mirror = Mirror { root: root.path().into(), copied: BTreeMap::new() };
        let (file, beside) = (host.path().join("kubeconfig"), host.path().join("key"));
        fs::write(&beside, "secret").unwrap();
        let mut copies = || {
            mirror.refresh([file.clone(), host.path().into()].into());
            files_below(root.path(), 0).iter().map(|path| fs::read_to_string(path).unwrap()).collect::<Vec<_>>()
        };
        assert_eq!(copies(), [""; 0]);
        for contents in ["first", "second"] {
            fs::write(&file, contents).unwrap();
            assert_eq!(copies(), [contents]);
        }
        fs::File::create(&file).unwrap().set_len(MAX_FILE_BYTES as u64 + 1).unwrap();
        assert_eq!(copies(), ["second"]);
        fs::remove_file(&file).unwrap();
        assert_eq!(copies(), [""; 0]);
    }
}
