//! `setup`: the hooks and files with which kOps puts this program on its control-plane nodes.

use clap::Args;
use serde_json::{Value, json};

use super::error::{CommandError, CommandResult};
use super::flags::{Format, Global, LogFormat};
use super::logging;
use super::output::{print, print_json, print_stderr};
use crate::channel::{Location, sha256, sha256_in};
use crate::cluster::SET_UP_LABEL;
use crate::error::Error;
use crate::manifest::to_yaml;
use crate::source::Sources;

/// On Container-Optimized OS, few other folders are writable and may hold programs.
const BINARY: &str = "/opt/kops/bin/addon-channels";
/// What the service needs from protokube's command line.
const SETTINGS: &str = "/run/channels-protokube.env";
/// From kOps 1.36 on, a static pod applies the channels in place of protokube.
const FIRST_WITH_POD: u32 = 36;

const HEADING: &str = "\
# From `channels setup`. Run `kops edit cluster`, and put these items at the top of the lists of the same names.
# They replace those of an earlier output, since kOps takes the first item of each name.
";

/// Print what makes kOps put this program on every control-plane node
///
/// Merge the output into the cluster's spec with `kops edit cluster`, and replace the control-plane nodes. Up to kOps
/// 1.35 the nodes download the static binary, and from 1.36 on they run the image. For a cluster that is going from one
/// to the other, give both.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels setup --kops-version=1.35 --binary=https://downloads.example.org/channels-linux-amd64
  channels setup --kops-version=1.36 --image=registry.example.org/channels:0.2.0")]
pub(super) struct Setup {
    /// The version of kOps that manages the cluster, such as 1.35
    #[arg(long, value_name = "VERSION", value_parser = minor_version)]
    kops_version: u32,
    /// The http(s) URL from which the nodes download the static binary
    #[arg(long, value_name = "URL")]
    binary: Option<String>,
    /// The binary's SHA-256; by default the URL is read to find it
    #[arg(long, value_name = "SUM", requires = "binary", value_parser = checksum)]
    sha256: Option<String>,
    /// Run the binary as a service of its own, with probes and metrics, and not once a minute under protokube
    #[arg(long, requires = "binary")]
    service: bool,
    /// The image for kOps' static pod
    #[arg(long, value_name = "NAME", value_parser = image_name)]
    image: Option<String>,
}

impl Setup {
    pub async fn run(&self, global: &Global) -> CommandResult {
        logging::start(Some(LogFormat::Text), global.verbosity)?;
        if self.kops_version < FIRST_WITH_POD && self.binary.is_none() {
            return Err(CommandError::Usage("up to kOps 1.35, the nodes run a binary: give its URL with --binary"));
        }
        if self.kops_version >= FIRST_WITH_POD && self.image.is_none() {
            return Err(CommandError::Usage("from kOps 1.36 on, the nodes run an image: give its name with --image"));
        }
        let mut spec = Spec::default();
        if let Some(url) = &self.binary {
            let location = Location::unchecked(url);
            let is_plain = url.chars().all(|c| c.is_ascii_graphic());
            if !is_plain || !matches!(location.scheme(), "http" | "https") || location.clone().checked().is_err() {
                return Err(CommandError::Usage("--binary must be an http or https URL, without spaces"));
            }
            if location.to_string() != *url {
                print_stderr("warning: whoever can read the cluster's spec gets the URL's password or query");
            }
            let sum = match &self.sha256 {
                Some(sum) => sum.clone(),
                None => read_checksum(&location).await?,
            };
            spec.add_binary(url, &sum, self.service);
        }
        if let Some(image) = &self.image {
            spec.add_image(image);
        }
        let document = json!({"spec": {"hooks": spec.hooks, "fileAssets": spec.files}});
        match global.output {
            Format::Json => print_json(&document)?,
            Format::Text => print(&format!("{HEADING}{}", to_yaml(&document)))?,
        }
        Ok(0)
    }
}

async fn read_checksum(location: &Location) -> Result<String, Error> {
    let contents = Sources::default().read(location).await?;
    if !contents.starts_with(b"\x7fELF") {
        print_stderr(&format!("warning: {location} is not a program for Linux, so the nodes cannot run it"));
    }
    Ok(sha256(&contents))
}

#[derive(Default)]
struct Spec {
    hooks: Vec<Value>,
    files: Vec<Value>,
}

impl Spec {
    fn add_binary(&mut self, url: &str, sum: &str, as_service: bool) {
        let fetch = include_str!("../../packaging/kops/fetch.sh").replace("@BINARY@", BINARY).replace("@SUM@", sum);
        self.hook("channels-fetch.service", include_str!("../../packaging/kops/fetch.service"));
        // The URL goes in last, so that nothing in it is taken for a placeholder.
        let fetch = fetch.replace("@URL@", &url.replace('\'', r"'\''"));
        self.file("channels-fetch", "/etc/channels/fetch.sh", "0400", &fetch);

        let start = include_str!("../../packaging/kops/for-protokube.sh");
        let end = if as_service {
            include_str!("../../packaging/kops/start-service.sh")
        } else {
            "exec \"$binary\" \"$@\"\n"
        };
        let script = [start, end].concat().replace("@BINARY@", BINARY).replace("@SETTINGS@", SETTINGS);
        let script = script.replace("@LABEL@", SET_UP_LABEL);
        self.file("channels-for-protokube", "/opt/kops/bin/channels-for-protokube", "0755", &script);
        let drop_in = include_str!("../../packaging/kops/protokube.conf");
        self.systemd_file("channels-in-protokube", "protokube.service.d/channels.conf", drop_in);

        if as_service {
            // Only that script starts these. So they do nothing once the script is replaced, or no longer called.
            let own_settings = "EnvironmentFile=-/etc/sysconfig/channels";
            let for_kops = |unit: &str| {
                let unit = unit.replace("/usr/bin/channels", BINARY);
                unit.replace(own_settings, &format!("EnvironmentFile=-{SETTINGS}\n{own_settings}"))
            };
            let service = for_kops(include_str!("../../packaging/channels.service"));
            self.systemd_file("channels-service", "channels.service", &service);
            let files = for_kops(include_str!("../../packaging/channels-files.service"));
            self.systemd_file("channels-files-service", "channels-files.service", &files);
        }
    }

    fn add_image(&mut self, image: &str) {
        self.hook("channels-image.service", include_str!("../../packaging/kops/image.service"));
        self.hook("channels-image.path", include_str!("../../packaging/kops/image.path"));
        let script = include_str!("../../packaging/kops/image.sh").replace("@IMAGE@", image);
        self.file("channels-image", "/etc/channels/image.sh", "0400", &script);
        let drop_in = include_str!("../../packaging/kops/kubelet.conf");
        self.systemd_file("channels-before-kubelet", "kubelet.service.d/channels.conf", drop_in);
    }

    fn hook(&mut self, name: &str, unit: &str) {
        self.hooks.push(json!({"name": name, "roles": ["ControlPlane"], "useRawManifest": true, "manifest": unit}));
    }

    fn systemd_file(&mut self, name: &str, path: &str, content: &str) {
        self.file(name, &format!("/etc/systemd/system/{path}"), "0644", content);
    }

    fn file(&mut self, name: &str, path: &str, mode: &str, content: &str) {
        let file = json!({"name": name, "roles": ["ControlPlane"], "path": path, "mode": mode, "content": content});
        self.files.push(file);
    }
}

fn minor_version(text: &str) -> Result<u32, &'static str> {
    let after_major = text.trim_start_matches(['v', 'V']).strip_prefix("1.");
    let minor = after_major.and_then(|rest| rest.split('.').next()?.parse().ok());
    minor.filter(|minor| *minor >= 27).ok_or("give a version of kOps from 1.27 on, such as 1.35 or 1.35.2")
}

fn checksum(text: &str) -> Result<String, &'static str> {
    sha256_in(text).map(|sum| sum.to_lowercase()).ok_or("give the 64 hex digits that sha256sum prints")
}

/// The name ends up in a shell script, a sed command and YAML, to none of which these characters mean anything.
fn image_name(text: &str) -> Result<String, &'static str> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let is_valid = text.chars().all(|c| is_word(c) || "./:@-".contains(c)) && !text.contains("//");
    if !is_valid || !text.starts_with(is_word) || !text.ends_with(is_word) {
        return Err("give an image's name, such as registry.example.org/channels:0.2.0");
    }
    Ok(text.into())
}
