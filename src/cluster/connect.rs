//! From a kubeconfig to a client.

use std::net::IpAddr;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::config::{self, Cluster, KubeconfigError};

use crate::error::{Error, ErrorKind, with_causes};
use crate::settings::{variable, with_scheme};

/// Which cluster to talk to. By default it is found as kubectl finds it: `KUBECONFIG`, `~/.kube/config`, then the
/// pod's service account.
///
/// ```
/// let staging = addon_channels::Kubeconfig::new().path("/etc/installer/kubeconfig").context("staging");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Kubeconfig {
    path: Option<PathBuf>,
    context: Option<String>,
}

impl Kubeconfig {
    /// The default search.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads this file and no other.
    pub fn path(self, path: impl Into<PathBuf>) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    /// Uses this context in place of the current one.
    pub fn context(self, name: impl Into<String>) -> Self {
        Self { context: Some(name.into()), ..self }
    }

    pub(crate) async fn client(&self) -> Result<kube::Client, Error> {
        let this = self.clone();
        // Reading files and running a credential plugin both block.
        let built = tokio::task::spawn_blocking(move || {
            super::transport::client(this.config()?).map_err(|error| describe_client_error(&error))
        });
        built.await.unwrap_or_else(|error| Err(error.to_string())).map_err(|reason| {
            Error::new(ErrorKind::Config, format!("cannot use the kubeconfig: {reason}"))
                .with_hint("Point KUBECONFIG or --kubeconfig at one that works with kubectl")
        })
    }

    fn config(&self) -> Result<kube::Config, String> {
        let file = match &self.path {
            Some(path) => config::Kubeconfig::read_from(path),
            None => read_default(),
        };
        // A file that was named and is missing must not fall back to some other cluster.
        let named = self.path.is_some() || self.context.is_some() || variable("KUBECONFIG").is_some();
        match file {
            Ok(file) => from_file(file, self.context.as_deref()),
            Err(error @ (KubeconfigError::FindPath | KubeconfigError::ReadConfig(..))) if !named => {
                kube::Config::incluster().map_err(|_| format!("{error}, and this is not a pod with a service account"))
            }
            // The parser's message quotes the file, keys and all.
            Err(KubeconfigError::Parse(error)) => Err(match error.location() {
                Some(at) => format!("it is malformed at line {}, column {}", at.line(), at.column()),
                None => "it is malformed".into(),
            }),
            Err(error) => Err(with_causes(&error)),
        }
    }
}

/// Like kubectl, and unlike `kube`, passes over the missing files of a list in `KUBECONFIG`.
fn read_default() -> Result<config::Kubeconfig, KubeconfigError> {
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut files = std::env::split_paths(&list).filter(|path| path.exists()).map(config::Kubeconfig::read_from);
    let first = files.next().unwrap_or_else(config::Kubeconfig::read)?;
    files.try_fold(first, |merged, file| merged.merge(file?))
}

/// kube's own loader refuses values of `NO_PROXY` that kubectl accepts, such as one with a trailing comma.
fn from_file(file: config::Kubeconfig, context: Option<&str>) -> Result<kube::Config, String> {
    let name = context.or(file.current_context.as_deref()).ok_or("it has no current context")?;
    let context = file.contexts.into_iter().find(|entry| entry.name == name).and_then(|entry| entry.context);
    let context = context.ok_or_else(|| format!("it has no context {name:?}"))?;
    let cluster = file.clusters.into_iter().find(|entry| entry.name == context.cluster).and_then(|entry| entry.cluster);
    let cluster = cluster.ok_or_else(|| format!("it has no cluster {:?}", context.cluster))?;
    let user = file.auth_infos.into_iter().find(|entry| Some(&entry.name) == context.user.as_ref());

    let server = with_scheme(cluster.server.as_deref().ok_or("its cluster has no server")?, "https");
    let mut config = kube::Config::new(server.parse().map_err(|_| "its server is not a URL")?);
    config.auth_info = user.and_then(|entry| entry.auth_info).unwrap_or_default();
    if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some((&cluster).try_into().map_err(|error: KubeconfigError| with_causes(&error))?);
    }
    config.root_cert = authorities(&cluster)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    let proxy = cluster.proxy_url.filter(|url| !url.is_empty()).or_else(|| proxy_for(&config.cluster_url, variable));
    config.proxy_url =
        proxy.map(|url| with_scheme(&url, "http").parse()).transpose().map_err(|_| "its proxy is not a URL")?;
    config.tls_server_name = cluster.tls_server_name;
    Ok(config)
}

fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>, String> {
    let bundle = match (&cluster.certificate_authority_data, &cluster.certificate_authority) {
        (Some(data), _) if !data.is_empty() => BASE64_STANDARD
            .decode(data.split_whitespace().collect::<String>())
            .map_err(|_| "its certificate-authority-data is not base64")?,
        (_, Some(path)) if !path.is_empty() => std::fs::read(path).map_err(|error| format!("{path}: {error}"))?,
        _ => return Ok(None),
    };
    let blocks = pem::parse_many(bundle).map_err(|_| "its certificate authority is not PEM")?;
    Ok(Some(blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE").map(pem::Pem::into_contents).collect()))
}

/// The proxy that Go programs would use for `server`: never one for loopback.
fn proxy_for(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let host = server.host()?.trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        return None;
    }
    let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_lowercase()));
    let (name, default_port) =
        if server.scheme_str() == Some("http") { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let (proxy, exempt) = (either_case(name)?, either_case("NO_PROXY").unwrap_or_default());
    // The matcher knows neither ports nor a star before a domain.
    let port = format!(":{}", server.port_u16().unwrap_or(default_port));
    let exempt: Vec<_> =
        exempt.split(',').map(|entry| entry.trim().trim_end_matches(&port).trim_start_matches("*.")).collect();
    if exempt.contains(&"*") {
        return None;
    }
    Matcher::builder().all("http://proxy").no(exempt.join(",")).build().intercept(server).map(|_| proxy)
}

/// Some of kube's messages quote a plugin's output, or a proxy's URL with its password.
fn describe_client_error(error: &kube::Error) -> String {
    match error {
        kube::Error::Auth(_) => "its token file or credential plugin gave no credentials".into(),
        kube::Error::ProxyProtocolUnsupported { .. } | kube::Error::ProxyProtocolDisabled { .. } => {
            "only HTTP and HTTPS proxies are supported".into()
        }
        other => with_causes(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_reads_as_in_go() {
        for (server, exempt, proxied) in [
            ("https://api.example.org", "", true),
            ("https://127.0.0.1", "", false),
            ("https://[::1]:6443", "", false),
            ("https://api.example.org", "a.test, .example.org,", false),
            ("https://api.example.org", "*.example.org", false),
            ("https://api.example.org", "api.example.org:443", false),
            ("https://api.example.org", "api.example.org:8443", true),
            ("https://192.0.2.7", "192.0.2.0/24,,", false),
            ("https://192.0.2.7", "*", false),
        ] {
            let variable = |name: &str| match name {
                "https_proxy" => Some("proxy.test:3128".to_owned()),
                "NO_PROXY" => Some(exempt.to_owned()),
                _ => None,
            };
            assert_eq!(
                proxy_for(&server.parse().unwrap(), variable).is_some(),
                proxied,
                "{server} with NO_PROXY={exempt}"
            );
        }
    }
}
