//! A machine under qemu, in software emulation, and commands on it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use crate::disk;
use crate::lab::{Call, Output, Running, free_port, scratch, within};

/// For one command, and for one wait. Emulation is slow, and slower still on a busy machine.
pub const DEADLINE: Duration = Duration::from_secs(600);

pub struct Guest {
    /// Leads from the host's loopback to the same port in the guest.
    pub kubelet_port: u16,
    pub parts: PathBuf,
    ssh_port: u16,
    /// qemu, and the connection that all commands share.
    running: Option<(Running, Running)>,
    dir: TempDir,
}

impl Guest {
    pub fn start() -> Self {
        let (parts, dir) = (disk::build(), scratch());
        disk::shell(dir.path(), r#"cp --sparse=always "$1/disk.img" ."#, &[parts.to_str().unwrap()]);
        let mut guest = Self { kubelet_port: free_port(), parts, ssh_port: free_port(), running: None, dir };
        guest.boot();
        guest
    }

    fn boot(&mut self) {
        let parts = self.parts.display();
        let libraries = format!("{parts}/qemu/lib/x86_64-linux-gnu:{parts}/qemu/usr/lib/x86_64-linux-gnu");
        let forwards = format!(
            "hostfwd=tcp:127.0.0.1:{}-192.0.2.2:22,hostfwd=tcp:127.0.0.1:{1}-192.0.2.2:{1}",
            self.ssh_port, self.kubelet_port
        );
        // A reboot inside qemu can hang, so qemu ends there and is started again.
        let line = format!(
            "--library-path {libraries} {parts}/qemu/usr/bin/qemu-system-x86_64 -L {parts}/qemu/usr/share/qemu \
             -L {parts}/qemu/usr/share/seabios -accel tcg -cpu Nehalem -M q35 -m 2048 -no-reboot -nodefaults -display none \
             -serial stdio -kernel {parts}/vmlinuz -drive file=disk.img,format=raw,if=none,id=disk,cache=unsafe \
             -device nvme,drive=disk,serial=1 -netdev user,id=net,ipv6=off,net=192.0.2.0/24,host=192.0.2.1,dns=192.0.2.3,{forwards} \
             -device virtio-net-pci,netdev=net,romfile= -device virtio-rng-pci -append"
        );
        let loader = format!("{parts}/qemu/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2");
        let qemu = Call::of(loader, &line.split_whitespace().collect::<Vec<_>>());
        let qemu = qemu.args(&["root=/dev/nvme0n1 rootwait rw console=ttyS0 net.ifnames=0 mitigations=off quiet"]);
        let qemu = qemu.env("QEMU_MODULE_DIR", format!("{parts}/qemu/usr/lib/x86_64-linux-gnu/qemu"));
        let mut qemu = qemu.in_dir(self.dir.path()).start();

        let socket = self.dir.path().join("ssh");
        _ = fs::remove_file(&socket);
        let connection = within(DEADLINE, || {
            assert!(qemu.is_running(), "qemu has ended");
            let mut attempt = self.ssh("-M -N", "", "/dev/null".as_ref()).start();
            within(DEADLINE, || (socket.exists() || !attempt.is_running()).then_some(()));
            socket.exists().then_some(attempt)
        });
        self.running = Some((qemu, connection.expect("the guest never answered")));
    }

    pub fn reboot(&mut self) {
        self.try_run("systemctl reboot");
        self.running.take().unwrap().0.wait_at_most(DEADLINE).succeeds();
        self.boot();
    }

    fn ssh(&self, flags: &str, command: &str, input: &Path) -> Call {
        let ssh = format!(
            "exec ssh -F /dev/null -q -i {}/ssh-key -S ssh -p {} -o BatchMode=yes -o ConnectTimeout=20 \
             -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null {flags} root@127.0.0.1 $1 < \"$2\"",
            self.parts.display(),
            self.ssh_port
        );
        let ssh = if command.is_empty() { ssh } else { ssh.replace("$1", "\"$1\"") };
        Call::of("sh", &["-c", &ssh, "sh", command, input.to_str().unwrap()]).in_dir(self.dir.path())
    }

    /// Runs a script as root, up to the first command that fails.
    #[track_caller]
    pub fn try_run(&self, script: &str) -> Output {
        self.ssh("", &format!("set -e; PATH=$PATH:/usr/local/bin\n{script}"), "/dev/null".as_ref())
            .start()
            .wait_at_most(DEADLINE)
    }

    /// Returns what it printed, without the white space around it.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.try_run(script).succeeds().stdout.trim().into()
    }

    /// Replaces the file by a rename, as kOps does.
    #[track_caller]
    pub fn upload(&self, from: &Path, to: &str, mode: &str) {
        let (folder, name) = to.rsplit_once('/').unwrap();
        let script =
            format!("mkdir -p {folder} && cd {folder} && cat > .draft && chmod {mode} .draft && mv .draft {name}");
        self.ssh("", &script, from).start().wait_at_most(DEADLINE).succeeds();
    }

    #[track_caller]
    pub fn write(&self, path: &str, mode: &str, text: &str) {
        let draft = self.dir.path().join("draft");
        fs::write(&draft, text).unwrap();
        self.upload(&draft, path, mode);
    }

    /// Waits for something that the host can see.
    #[track_caller]
    pub fn until(&self, what: &str, mut check: impl FnMut() -> bool) {
        if within(DEADLINE / 2, || check().then_some(())).is_none() {
            panic!("waited in vain for: {what}\n{}", self.try_run("journalctl --no-pager --lines=80").text());
        }
    }

    /// Waits until a script succeeds.
    #[track_caller]
    pub fn until_true(&self, script: &str) {
        self.until(script, || {
            let is_true = self.try_run(script).code == Some(0);
            // The guest has one slow processor, and needs it for the work that is awaited.
            std::thread::sleep(Duration::from_secs(if is_true { 0 } else { 2 }));
            is_true
        });
    }
}
