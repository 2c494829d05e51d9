//! Where the API server is, how it is reached, and as whom.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use url::Url;

use super::file::{KubeconfigFiles, Pem, Section};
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
    pub fn of_context(files: &KubeconfigFiles, context: Option<&str>) -> Result<Self, String> {
        let name = context.map(String::from).or_else(|| files.current_context()).ok_or("it has no current context")?;
        let context = files.find("context", &name).ok_or_else(|| format!("it has no context {name:?}"))?;
        let cluster = context.text("cluster").unwrap_or_default();
        let cluster = files.find("cluster", &cluster).ok_or_else(|| format!("it has no cluster {cluster:?}"))?;
        let user_name = context.text("user");
        let user = user_name.as_ref().and_then(|name| files.find("user", name));
        let missing_user = user_name.filter(|_| user.is_none());
        let mut user = user.map(|user| User::read(user, || for_plugins(cluster))).transpose()?.unwrap_or_default();

        let trust = trust(cluster)?;
        // A server without a scheme, such as `localhost:8001`, is taken to be `kubectl proxy` and gets http://. But any
        // TLS setting or credential makes it https://, so that a guess never sends credentials unencrypted.
        let is_plain = matches!(trust, Trust::System(_)) && user.is_anonymous();
        let server = cluster.text("server").ok_or("its cluster has no server")?;
        let server = Url::parse(&with_scheme(server.trim(), if is_plain { "http" } else { "https" })).ok();
        let mut server =
            server.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or("its server is not an HTTP(S) URL")?;
        // A missing user is fine for `kubectl proxy`. Over HTTPS the requests would be anonymous and denied, so fail
        // early.
        if let Some(name) = missing_user.filter(|_| server.scheme() == "https") {
            return Err(format!("it has no user {name:?}"));
        }
        if let Some((name, password)) = take_login(&mut server) {
            user.or_password(&name, &password);
        }
        // As kubectl does. Anybody on the way, such as a proxy, could read the credentials.
        if server.scheme() == "http" {
            user = user.without_credentials();
        }
        let proxies = match cluster.text("proxy-url") {
            Some(url) => Proxies::Fixed(Proxy::parse(&url).map_err(|why| format!("its proxy-url {why}"))?),
            None => Proxies::from_environment(),
        };
        let is_loopback = server.host_str().is_some_and(is_loopback) && !matches!(proxies, Proxies::Fixed(_));
        Ok(Self {
            context: Some(name),
            server: server[..url::Position::AfterPath].trim_end_matches('/').into(),
            settings: Settings { is_loopback, ..settings(proxies, trust, cluster.text("tls-server-name")) },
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

fn trust(cluster: Section<'_>) -> Result<Trust, String> {
    let trust = match cluster.pem("certificate-authority")? {
        _ if cluster.flag("insecure-skip-tls-verify") => Ok(Trust::Anyone),
        Some(Pem::Data(pem)) => Trust::only(&pem),
        Some(Pem::File(path)) => Trust::file(path),
        None => Ok(Trust::system()),
    };
    trust.map_err(|why| format!("its certificate authority: {why}"))
}

/// The cluster's details, for a credential plugin with `provideClusterInfo`.
fn for_plugins(cluster: Section<'_>) -> Result<Value, String> {
    let authority = cluster.pem("certificate-authority")?.map(|pem| pem.read()).transpose()?;
    let extensions = cluster.list("extensions");
    let own = extensions.iter().find(|it| it.text("name").as_deref() == Some("client.authentication.k8s.io/exec"));
    Ok(json!({
        "server": cluster.text("server"),
        "tls-server-name": cluster.text("tls-server-name"),
        "insecure-skip-tls-verify": cluster.flag("insecure-skip-tls-verify"),
        "certificate-authority-data": authority.map(|pem| BASE64_STANDARD.encode(pem)),
        "proxy-url": cluster.text("proxy-url"),
        "config": own.map(|entry| entry.child("extension").value),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connection(cluster: &str, user: &str) -> Result<Connection, String> {
        let text = format!(
            "current-context: 1\ncontexts: [{{name: 1, context: {{cluster: c, user: u}}}}, {{name: broken}}]\n\
             clusters: [{{name: c, cluster: {{{cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]"
        );
        let mut files = KubeconfigFiles::default();
        files.add(Path::new("first"), b"current-context: ''\nclusters: null\n")?;
        files.add(Path::new("second"), text.as_bytes())?;
        Connection::of_context(&files, None)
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
    fn a_mistake_is_named_and_not_quoted() {
        for (cluster, user, words) in [
            ("server: 'ftp://hunter2'", "", "server is not"),
            ("server: a, proxy-url: 'ftp://a:hunter2@b'", "", "proxy-url must start with"),
            ("server: a, certificate-authority-data: hunter2!", "", "certificate-authority-data is not base64"),
            ("server: a, certificate-authority-data: aHVudGVyMg==", "", "holds no certificate"),
            ("server: a", "client-certificate-data: aHVudGVyMg==", "without a client key"),
            ("server: a", "token: \"hunter2\\nhunter2\"", "token has a line break"),
            ("server: a", "token: [hunter2", "malformed at line 4"),
            ("server: a", "auth-provider: {name: azure}", "kubelogin"),
        ] {
            let reason = connection(cluster, user).err().unwrap();
            assert!(reason.contains(words) && !reason.contains("hunter2"), "{words}: {reason}");
        }
    }
}
