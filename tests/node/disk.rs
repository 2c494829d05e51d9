//! Builds the guest's disk, and unpacks qemu, from Debian 12's packages. Both are kept in the cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::lab::programs::{self, Search};
use crate::lab::{Call, sha256};

const BUILD_DEADLINE: Duration = Duration::from_secs(1200);

/// Runs in an empty folder, with the kubelet's path as its argument.
const BUILD: &str = include_str!("disk.sh");

/// The folder with `qemu`, `vmlinuz`, `disk.img`, `busybox` and `ssh-key`.
pub fn build() -> PathBuf {
    let kubelet = programs::find("kubelet").display().to_string();
    let folder = Search::from_environment().cache.join(format!("node-{}", &sha256(format!("{BUILD}{kubelet}"))[..12]));
    if !folder.join("complete").exists() {
        crate::say(&format!("Building the guest in {}", folder.display()));
        _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        shell(&folder, BUILD, &[&kubelet]);
        fs::write(folder.join("complete"), "").unwrap();
    }
    folder
}

/// Runs a script on this machine, with its settings for apt.
#[track_caller]
pub fn shell(folder: &Path, script: &str, args: &[&str]) {
    let call = Call::of("sh", &["-euc", script, "sh"]).args(args).envs(std::env::vars_os()).in_dir(folder);
    call.start().wait_at_most(BUILD_DEADLINE).succeeds();
}
