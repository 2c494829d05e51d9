//! Child processes, ports and folders that do not outlive this process, however it ends.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

/// Two shells that wait for the end of their input, which comes when this process dies, even by SIGKILL.
struct Janitors {
    /// Leads the process group of all our children, and kills that group.
    reaper: Child,
    /// Removes `root`.
    sweeper: Child,
    root: PathBuf,
}

static JANITORS: LazyLock<Janitors> = LazyLock::new(|| {
    let root = tempfile::Builder::new().prefix("channels-test-").tempdir().unwrap().keep();
    let janitor = |job: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("trap '' HUP; read _; {job}"), "janitor"]).arg(&root).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("cannot start sh")
    };
    Janitors { reaper: janitor("kill -s KILL 0"), sweeper: janitor(r#"sleep 1; rm -rf "$1""#), root }
});

/// A new empty folder.
pub fn scratch() -> TempDir {
    tempfile::Builder::new().prefix("dir-").tempdir_in(&JANITORS.root).unwrap()
}

/// A loopback port that is free, and below the range from which outgoing connections could take it meanwhile.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..20_000)));
    let candidates = (0..1000).map(|_| (12_000 + NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16);
    candidates.into_iter().find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("no free port")
}

/// A child that is killed when dropped.
pub struct Process(Child);

impl Process {
    /// Starts `command` with its output appended to the two files, which may be the same.
    pub fn spawn(command: &mut Command, stdout: &Path, stderr: &Path) -> Self {
        let append = |path| File::options().create(true).append(true).open(path).unwrap();
        command.stdin(Stdio::null()).stdout(append(stdout)).stderr(append(stderr));
        let child = command.process_group(JANITORS.reaper.id() as i32).spawn();
        Self(child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program())))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().unwrap()
    }

    /// Sends a signal such as `TERM`.
    pub fn signal(&mut self, name: &str) {
        // Until it is waited for, its id cannot pass to another process.
        assert_eq!(self.status(), None, "the process ended before SIG{name}");
        let sent = Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.id())]).status().unwrap();
        assert!(sent.success(), "cannot send SIG{name}");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Starts a server and waits until it is `ready`. If it never is, panics with the end of its log.
pub fn start_server(command: &mut Command, log: &Path, mut ready: impl FnMut() -> bool) -> Process {
    let mut server = Process::spawn(command, log, log);
    let up = super::within(super::wait::PATIENCE, || match server.status() {
        Some(_) => Some(false),
        None => ready().then_some(true),
    });
    if up != Some(true) {
        let log = read_text(log);
        let lines: Vec<_> = log.lines().collect();
        panic!("{:?} did not come up:\n{}", command.get_program(), lines[lines.len().saturating_sub(20)..].join("\n"));
    }
    server
}

pub fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}

/// Replaces a file in one step, so that a running program never reads half of it.
pub fn write_file(path: &Path, content: impl AsRef<[u8]>) {
    let folder = path.parent().unwrap();
    fs::create_dir_all(folder).unwrap();
    let draft = tempfile::NamedTempFile::new_in(folder).unwrap();
    fs::write(&draft, content).unwrap();
    draft.persist(path).unwrap();
}
