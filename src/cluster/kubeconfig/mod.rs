//! Finds the kubeconfig and builds a client from it, by the same rules as client-go.

mod connection;
mod file;
mod plugin;
mod transport;
mod user;

use std::io;
use std::path::PathBuf;

use self::connection::Connection;
use self::transport::PluginCache;
use crate::error::{Error, ErrorKind};
use crate::settings::read_file;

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
    plugin_cache: PluginCache,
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

    /// The client, and a description of its cluster for people.
    pub(crate) async fn client(&self) -> Result<(kube::Client, String), Error> {
        let this = self.clone();
        let connect = async {
            let connection = tokio::task::spawn_blocking(move || this.connection()).await;
            let connection = connection.map_err(|error| error.to_string())??;
            let description = connection.description();
            Ok((transport::client(connection, self.plugin_cache.clone()).await?, description))
        };
        connect.await.map_err(|reason: String| {
            Error::new(ErrorKind::Config, format!("cannot use the kubeconfig: {reason}"))
                .with_hint("Point KUBECONFIG or --kubeconfig at one that works with kubectl")
        })
    }

    fn connection(&self) -> Result<Connection, String> {
        let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let mut paths: Vec<_> = match &self.path {
            Some(path) => vec![path.clone()],
            None => std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
        };
        // If the caller named a file or a context that is missing, do not fall back to the pod's own cluster.
        let is_named = !paths.is_empty() || self.context.is_some();
        if paths.is_empty() {
            paths.extend(std::env::home_dir().map(|home| home.join(".kube/config")));
        }

        let mut config = kube::config::Kubeconfig::default();
        let mut unread = Vec::new();
        for path in &paths {
            match read_file(path) {
                Ok(contents) => config = file::merge(config, path, &contents)?,
                // Like kubectl, skip missing files. Also skip an unreadable default file, since a pod's user may have
                // no access to its home directory.
                Err(error) if error.kind() == io::ErrorKind::NotFound || !is_named => {
                    unread.push(format!("{}: {error}", path.display()))
                }
                Err(error) => return Err(format!("{}: {error}", path.display())),
            }
        }
        if !config.clusters.is_empty() {
            return Connection::of_context(&config, self.context.as_deref());
        }
        let why = if unread.is_empty() { "it has no cluster".into() } else { unread.join("; ") };
        if is_named {
            return Err(why);
        }
        Connection::in_cluster().ok_or_else(|| format!("{why}, and this is not a pod with a service account"))
    }
}
