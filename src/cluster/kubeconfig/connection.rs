//! Where the API server is, how it is reached, and as whom.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use kube::config::{Cluster, Kubeconfig};
use serde_json::{Value, json};
use url::Url;

use super::file::Pem;
use super::user::User;
use crate::net::{Proxies, Proxy, Settings, Trust, is_loopback, take_login};
use crate::settings::{variable, with_scheme};
use crate::text::printable;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub(super) struct Connection {
    /// `None` for a pod's own cluster.
    pub context: Option<String>,
    /// With any path that a gateway needs, and without a slash at the end.
    pub server: String,
    /// Without the user's certificate.
    pub settings: Settings,
    pub user: User,
}

impl Connection {
    pub fn of_context(config: &Kubeconfig, context: Option<&str>) -> Result<Self, String> {
        let name = context.or(config.current_context.as_deref()).ok_or("it has no current context")?;
        let context = config.contexts.iter().find(|entry| entry.name == name);
        let context = context.ok_or_else(|| format!("it has no context {name:?}"))?.context.clone().unwrap_or_default();
        let cluster = config.clusters.iter().find(|entry| !entry.name.is_empty() && entry.name == context.cluster);
        let cluster = cluster.ok_or_else(|| format!("it has no cluster {:?}", context.cluster))?;
        let cluster = &cluster.cluster.clone().unwrap_or_default();
        let user_entry = config.auth_infos.iter().find(|entry| Some(&entry.name) == context.user.as_ref());
        let mut user = match user_entry.and_then(|entry| entry.auth_info.as_ref()) {
            Some(info) => User::read(info, || cluster_info(cluster))?,
            None => User::default(),
        };

        let trust = trust(cluster)?;
        // A server without a scheme, such as `localhost:8001`, is taken to be `kubectl proxy` and gets http://. But any
        // TLS setting or credential makes it https://, so that a guess never sends credentials unencrypted.
        let is_plain = matches!(trust, Trust::System(_)) && user.is_anonymous();
        let server = cluster.server.as_ref().ok_or("its cluster has no server")?;
        let server = Url::parse(&with_scheme(server.trim(), if is_plain { "http" } else { "https" })).ok();
        let mut server =
            server.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or("its server is not an HTTP(S) URL")?;
        // A missing user is fine for `kubectl proxy`. Over HTTPS the requests would be anonymous and denied, so fail
        // early.
        if let Some(name) = &context.user
            && user_entry.is_none()
            && server.scheme() == "https"
        {
            return Err(format!("it has no user {name:?}"));
        }
        if let Some((name, password)) = take_login(&mut server) {
            user.or_password(&name, &password);
        }
        // Like kubectl, send no credentials over plain HTTP, where a proxy on the way could read them.
        if server.scheme() == "http" {
            user = user.without_credentials();
        }
        let proxies = match &cluster.proxy_url {
            Some(url) => Proxies::Fixed(Proxy::parse(url).map_err(|why| format!("its proxy-url {why}"))?),
            None => Proxies::from_environment(),
        };
        let is_loopback = server.host_str().is_some_and(is_loopback) && !matches!(proxies, Proxies::Fixed(_));
        Ok(Self {
            context: Some(name.into()),
            server: server[..url::Position::AfterPath].trim_end_matches('/').into(),
            settings: Settings { is_loopback, ..settings(proxies, trust, cluster.tls_server_name.clone()) },
            user,
        })
    }

    /// Which cluster this is, for people.
    pub fn description(&self) -> String {
        let context = self.context.as_ref().map_or("the pod's own cluster".into(), |name| format!("context {name}"));
        printable(&format!("{context}, at {}", self.server)).into_owned()
    }

    /// `None` outside a pod that has a service account.
    pub fn in_cluster() -> Option<Self> {
        let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
        let folder = Path::new(SERVICE_ACCOUNT);
        // A Service's address exists only inside the cluster, so no proxy could reach it.
        let (host, proxies) = match host.parse() {
            Ok(IpAddr::V6(_)) => (format!("[{host}]"), Proxies::Direct),
            Ok(IpAddr::V4(_)) => (host, Proxies::Direct),
            Err(_) => (host, Proxies::from_environment()),
        };
        Some(Self {
            context: None,
            server: format!("https://{host}:{port}"),
            settings: settings(proxies, Trust::file(folder.join("ca.crt")).ok()?, None),
            user: User::of_token_file(folder.join("token")),
        })
    }
}

fn settings(proxies: Proxies, trust: Trust, server_name: Option<String>) -> Settings {
    Settings { proxies, trust, identity: None, server_name, is_loopback: false, connect_timeout: CONNECT_TIMEOUT }
}

fn certificate_authority(cluster: &Cluster) -> Result<Option<Pem>, String> {
    let (data, path) = (cluster.certificate_authority_data.as_deref(), cluster.certificate_authority.as_deref());
    Pem::of("certificate-authority", data, path)
}

fn trust(cluster: &Cluster) -> Result<Trust, String> {
    let authority = certificate_authority(cluster)?;
    if cluster.insecure_skip_tls_verify == Some(true) {
        return Ok(Trust::Anyone);
    }
    let trust = match authority {
        Some(Pem::Data(pem)) => Trust::only(&pem),
        Some(Pem::File(path)) => Trust::file(path),
        None => Ok(Trust::system()),
    };
    trust.map_err(|why| format!("its certificate authority: {why}"))
}

/// The cluster's details, for a credential plugin with `provideClusterInfo`.
fn cluster_info(cluster: &Cluster) -> Result<Value, String> {
    let authority = certificate_authority(cluster)?.map(|pem| pem.read()).transpose()?;
    let config = cluster.extensions.iter().flatten().find(|it| it.name == "client.authentication.k8s.io/exec");
    Ok(json!({
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify.unwrap_or_default(),
        "certificate-authority-data": authority.map(|pem| BASE64_STANDARD.encode(pem)),
        "proxy-url": cluster.proxy_url,
        "config": config.map(|entry| &entry.extension),
    }))
}

#[cfg(test)]
mod tests {
    use super::super::file::merge;
    use super::*;

    fn connection(cluster: &str, user: &str) -> Result<Connection, String> {
        let text = format!(
            "current-context: 1\ncontexts: [{{name: 1, context: {{cluster: c, user: u}}}}, {{name: broken}}]\n\
             clusters: [{{name: c, cluster: {{{cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]"
        );
        let first = merge(Kubeconfig::default(), Path::new("first"), b"current-context: ''\nclusters: null\n")?;
        Connection::of_context(&merge(first, Path::new("second"), text.as_bytes())?, None)
    }

    #[test]
    fn a_server_is_written_in_several_ways() {
        for (cluster, user, server) in [
            ("server: 'https://api.test/'", "", "https://api.test"),
            ("server: 'https://gateway.test:8443/k8s/clusters/c-1/'", "", "https://gateway.test:8443/k8s/clusters/c-1"),
            ("server: 'HTTPS://user:word@[::1]:6443'", "", "https://[::1]:6443"),
            ("server: 'localhost:8001'", "token: ''", "http://localhost:8001"),
            ("server: 'api.test:6443'", "token: a", "https://api.test:6443"),
            ("server: api.test, insecure-skip-tls-verify: true", "", "https://api.test"),
        ] {
            assert_eq!(connection(cluster, user).map(|connection| connection.server).as_deref(), Ok(server));
        }
    }

    #[test]
    fn unfinished_entries_and_other_tools_fields_do_no_harm() {
        let text = "kind: Other\npreferences: {colors: true}\ncontexts: [{context: {namespace: a}}, null]\n\
                    clusters: [{name: c, cluster: {disable-compression: true, extensions: [{name: e}]}}]\n\
                    users: [{name: u, user: {auth-provider: {config: null}, exec: {args: [1], env: null}}}]";
        let first = merge(Kubeconfig::default(), Path::new("first"), b"kind: Config").unwrap();
        assert!(merge(first, Path::new("second"), text.as_bytes()).is_ok());
    }

    #[test]
    fn a_mistake_is_named_and_not_quoted() {
        for (cluster, user, words) in [
            ("server: 'ftp://hunter2'", "", "server is not"),
            ("server: a, proxy-url: 'ftp://a:hunter2@b'", "", "proxy-url must start with"),
            ("server: a, certificate-authority-data: hunter2!", "", "certificate-authority-data is not base64"),
            ("server: a, certificate-authority-data: aHVudGVyMg==", "", "holds no certificate"),
            ("server: a", "client-certificate-data: aHVudGVyMg==", "without a client key"),
            ("server: a", "token: \"hunter2\\nhunter2\"", "token has a line break"),
            ("server: a", "token: [hunter2", "malformed at line 4"),
            ("server: a", "as-groups: hunter2", "invalid field"),
            ("server: a", "auth-provider: {name: azure}", "kubelogin"),
        ] {
            let reason = connection(cluster, user).err().unwrap();
            assert!(reason.contains(words) && !reason.contains("hunter2"), "{words}: {reason}");
        }
    }
}
