//! Credential plugins:
//! <https://kubernetes.io/docs/reference/access-authn-authz/authentication/#client-go-credential-plugins>.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use kube::config::{ExecConfig, ExecInteractiveMode};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::program;

const DEADLINE: Duration = Duration::from_secs(60);

/// A person may have to log in through a browser.
const DEADLINE_AT_A_TERMINAL: Duration = Duration::from_secs(300);

#[derive(Clone, Default, PartialEq)]
pub(super) struct Plugin {
    command: PathBuf,
    args: Vec<String>,
    variables: Vec<(String, String)>,
    api_version: String,
    interactive_mode: Option<ExecInteractiveMode>,
    install_hint: Option<String>,
    cluster: Option<Value>,
    /// Where its JSON has the token and its expiry, as JSON pointers.
    token_at: String,
    expiry_at: String,
}

/// What a plugin printed.
pub(super) struct PluginAnswer {
    pub token: Option<String>,
    /// A certificate and its key, in PEM.
    pub certificate: Option<(String, String)>,
    pub expiry: Option<jiff::Timestamp>,
}

impl Plugin {
    pub fn read(exec: &ExecConfig, cluster: impl FnOnce() -> Result<Value, String>) -> Result<Self, String> {
        let variable = |entry: &HashMap<String, String>| {
            Some((entry.get("name")?.clone(), entry.get("value").cloned().unwrap_or_default()))
        };
        Ok(Self {
            command: exec.command.as_ref().ok_or("its credential plugin has no command")?.into(),
            args: exec.args.clone().unwrap_or_default(),
            variables: exec.env.iter().flatten().filter_map(variable).collect(),
            api_version: exec.api_version.clone().unwrap_or("client.authentication.k8s.io/v1beta1".into()),
            interactive_mode: exec.interactive_mode.clone(),
            install_hint: exec.install_hint.clone(),
            cluster: if exec.provide_cluster_info { Some(cluster()?) } else { None },
            token_at: "/status/token".into(),
            expiry_at: "/status/expirationTimestamp".into(),
        })
    }

    /// The command of the `gcp` auth-provider, which kubectl ran before 1.26.
    pub fn of_gcp_provider(config: &HashMap<String, String>) -> Option<Self> {
        let setting = |key: &str| config.get(key).map(String::as_str);
        let pointer = |key, default| setting(key).unwrap_or(default).trim_matches(['{', '}']).replace('.', "/");
        Some(Self {
            command: setting("cmd-path")?.into(),
            args: setting("cmd-args").unwrap_or_default().split_whitespace().map(String::from).collect(),
            token_at: pointer("token-key", ".access_token"),
            expiry_at: pointer("expiry-key", ".token_expiry"),
            ..Self::default()
        })
    }

    /// Runs the plugin. As with kubectl, it inherits our standard error, where it prints its prompts and errors.
    pub async fn run(&self) -> Result<PluginAnswer, String> {
        let failed = |why: &str| format!("its credential plugin {} {why}", self.command.display());
        let is_interactive = self.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
        if self.interactive_mode == Some(ExecInteractiveMode::Always) && !is_interactive {
            return Err(failed("has interactiveMode: Always, but standard input is no terminal"));
        }
        let mut request =
            json!({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
        if let Some(cluster) = &self.cluster {
            request["spec"]["cluster"] = cluster.clone();
        }
        let mut command = Command::new(self.find_on_our_path().as_ref().unwrap_or(&self.command));
        command.args(&self.args).envs(self.variables.iter().cloned()).env("KUBERNETES_EXEC_INFO", request.to_string());
        // A non-interactive plugin gets no standard input, or it could consume a channel that is piped in.
        command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() });
        let deadline = if io::stderr().is_terminal() { DEADLINE_AT_A_TERMINAL } else { DEADLINE };
        match program::run(&mut command, b"", deadline).await {
            Ok(output) if output.status.success() => self.parse_answer(&output.stdout).map_err(failed),
            Ok(output) => Err(failed(&format!("failed ({})", output.status))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let words: Vec<_> = self.install_hint.iter().flat_map(|hint| hint.split_whitespace()).collect();
                let hint = if words.is_empty() { String::new() } else { format!(" ({})", words.join(" ")) };
                Err(failed(&format!("is not installed{hint}")))
            }
            Err(error) => Err(failed(&format!("failed: {error}"))),
        }
    }

    /// Finds the command on our own `PATH` if the plugin's `env` sets another. That one is meant only for the programs
    /// that the plugin runs.
    fn find_on_our_path(&self) -> Option<PathBuf> {
        if !self.variables.iter().any(|(name, _)| name == "PATH") {
            return None;
        }
        let folders = std::env::var_os("PATH")?;
        std::env::split_paths(&folders).map(|folder| folder.join(&self.command)).find(|path| path.is_file())
    }

    fn parse_answer(&self, output: &[u8]) -> Result<PluginAnswer, &'static str> {
        const NO_CREDENTIAL: &str = "printed something other than an ExecCredential";
        // client-go takes YAML here too.
        let text = crate::manifest::decode(output).map_err(|_| NO_CREDENTIAL)?;
        let printed = crate::manifest::documents(&text).next().and_then(Result::ok).ok_or(NO_CREDENTIAL)?.to_value();
        let field = |pointer: &str| printed.pointer(pointer)?.as_str().filter(|it| !it.is_empty()).map(String::from);
        let expiry = field(&self.expiry_at).map(|time| time.parse()).transpose();
        let answer = PluginAnswer {
            token: field(&self.token_at),
            certificate: field("/status/clientCertificateData").zip(field("/status/clientKeyData")),
            expiry: expiry.map_err(|_| "printed an expiry that is no RFC 3339 time")?,
        };
        if answer.token.is_none() && answer.certificate.is_none() {
            return Err("printed neither a token nor a certificate with its key");
        }
        Ok(answer)
    }
}
