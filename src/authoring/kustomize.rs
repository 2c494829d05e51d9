//! Renders a folder with the real kustomize.

use std::io::ErrorKind::NotFound;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use crate::error::{Error, ErrorKind};
use crate::manifest::{MAX_FILE_BYTES, MIB};
use crate::program;
use crate::text::shortened;

/// It may have to download charts and remote bases.
const DEADLINE: Duration = Duration::from_secs(300);
const PROGRAMS: [[&str; 2]; 2] = [["kustomize", "build"], ["kubectl", "kustomize"]];
const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

pub(super) fn has_kustomization(folder: &Path) -> bool {
    FILE_NAMES.iter().any(|name| folder.join(name).is_file())
}

pub(super) struct Rendered {
    pub manifest: Vec<u8>,
    /// What the program wrote to standard error, on one line.
    pub remarks: String,
}

pub(super) async fn render(folder: &Path) -> Result<Rendered, Error> {
    let failed = |why: String| Error::new(ErrorKind::Source, format!("cannot render {}: {why}", folder.display()));
    for [name, verb] in PROGRAMS {
        let mut command = Command::new(name);
        // The dot keeps a folder's name from being read as a flag or a URL.
        command.args([verb, "--enable-helm"]).arg(Path::new(".").join(folder));
        command.stdin(Stdio::null()).stderr(Stdio::piped());
        let output = match program::run_with_limit(&mut command, b"", DEADLINE, MAX_FILE_BYTES / MIB).await {
            Err(error) if error.kind() == NotFound => continue,
            ran => ran.map_err(|error| failed(format!("{name}: {error}")))?,
        };
        let said = String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
        let remarks = shortened(&said, 4000).into_owned();
        if !output.status.success() {
            return Err(failed(format!("{name} failed with {}: {remarks}", output.status)));
        }
        if output.stdout.trim_ascii().is_empty() {
            let hint = "To empty the addon on purpose, replace its folder with a file that has only a comment";
            return Err(failed(format!("{name} printed no objects")).with_hint(hint));
        }
        return Ok(Rendered { manifest: output.stdout, remarks });
    }
    Err(failed("neither kustomize nor kubectl is on the PATH".into())
        .with_hint("Install kustomize, and Helm for charts"))
}
