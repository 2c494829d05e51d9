//! A kubeconfig's user and its credentials.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::{SignedDuration, Timestamp};
use kube::config::{AuthInfo, AuthProviderConfig};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::file::Pem;
use super::plugin::Plugin;
use crate::net::{Identity, basic_authorization, bearer_authorization};
use crate::settings::read_file;

/// How long credentials from files are used before the files are read again.
const FILE_LIFETIME: SignedDuration = SignedDuration::from_secs(60);

/// Reading the token file has a deadline, because it may be a pipe that nobody writes to.
const FILE_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct User {
    authorization: Option<HeaderValue>,
    /// Wins over `authorization`, if it can be read.
    token_file: Option<PathBuf>,
    /// A certificate and its key.
    certificate: Option<(Pem, Pem)>,
    /// Only for a user with no other credentials.
    pub plugin: Option<Plugin>,
    pub impersonation: HeaderMap,
}

#[derive(Clone)]
pub(super) struct Credentials {
    pub authorization: Option<HeaderValue>,
    pub identity: Option<Identity>,
    pub expiry: Option<Timestamp>,
}

impl User {
    /// `cluster` describes the cluster, for a plugin that asks.
    pub fn read(info: &AuthInfo, cluster: impl FnOnce() -> Result<Value, String>) -> Result<Self, String> {
        let chain =
            Pem::of("client-certificate", info.client_certificate_data.as_deref(), info.client_certificate.as_deref())?;
        let key = Pem::of("client-key", exposed(&info.client_key_data), info.client_key.as_deref())?;
        if chain.is_some() && key.is_none() {
            return Err("its user has a client certificate without a client key".into());
        }
        let mut user = Self {
            authorization: exposed(&info.token).map(bearer).transpose()?,
            token_file: info.token_file.as_ref().map(PathBuf::from),
            certificate: chain.zip(key),
            plugin: None,
            impersonation: impersonation(info)
                .ok_or("a name to impersonate has a character that no header can hold")?,
        };
        if let Some(name) = &info.username {
            user.or_password(name, exposed(&info.password).unwrap_or_default());
        }
        if let Some(exec) = &info.exec
            && user.is_anonymous()
        {
            user.plugin = Some(Plugin::read(exec, cluster)?);
        } else if let Some(provider) = &info.auth_provider
            && user.authorization.is_none()
        {
            user.use_provider(provider)?;
        }
        Ok(user)
    }

    pub fn of_token_file(path: PathBuf) -> Self {
        Self { token_file: Some(path), ..Self::default() }
    }

    /// Reads an `auth-provider`, the forerunner of credential plugins. Its token is not refreshed here, because that
    /// can use up the refresh token and so log kubectl out.
    fn use_provider(&mut self, AuthProviderConfig { name, config, .. }: &AuthProviderConfig) -> Result<(), String> {
        let token = config.get("id-token").or(config.get("access-token"));
        match (name.as_str(), Plugin::of_gcp_provider(config), token) {
            ("", ..) => {}
            ("gcp", Some(plugin), _) => self.plugin = Some(plugin),
            ("gcp" | "oidc", _, Some(token)) => self.authorization = Some(bearer(token)?),
            ("oidc", _, None) => return Err("its oidc provider has no id-token; any kubectl command gets one".into()),
            _ => {
                let instead = "use a credential plugin, such as gke-gcloud-auth-plugin or kubelogin";
                return Err(format!("its auth-provider {name:?} is not supported; {instead}"));
            }
        }
        Ok(())
    }

    /// Basic authentication, unless there is a token.
    pub fn or_password(&mut self, name: &str, password: &str) {
        self.authorization.get_or_insert_with(|| basic_authorization(name, password));
    }

    pub fn without_credentials(self) -> Self {
        Self { impersonation: self.impersonation, ..Self::default() }
    }

    pub fn is_anonymous(&self) -> bool {
        self.authorization.is_none() && self.token_file.is_none() && self.certificate.is_none() && self.plugin.is_none()
    }

    /// Whether calling [`credentials`](Self::credentials) again may return new ones.
    pub fn is_renewable(&self) -> bool {
        self.plugin.is_some() || self.token_file.is_some() || matches!(self.certificate, Some((Pem::File(_), _)))
    }

    pub async fn credentials(&self) -> Result<Credentials, String> {
        if let Some(plugin) = &self.plugin {
            let answer = plugin.run().await?;
            let identity = answer.certificate.map(|(chain, key)| Identity::from_pem(chain.as_bytes(), key.as_bytes()));
            let authorization = answer.token.as_deref().map(bearer).transpose()?;
            return Ok(Credentials { authorization, identity: identity.transpose()?, expiry: answer.expiry });
        }
        let identity = self.certificate.as_ref().map(|(chain, key)| Identity::from_pem(&chain.read()?, &key.read()?));
        let authorization = match &self.token_file {
            Some(path) => Some(token_in(path).await.or_else(|why| self.authorization.clone().ok_or(why))?),
            None => self.authorization.clone(),
        };
        let expiry = self.is_renewable().then(|| Timestamp::now() + FILE_LIFETIME);
        Ok(Credentials { authorization, identity: identity.transpose()?, expiry })
    }
}

fn exposed(secret: &Option<SecretString>) -> Option<&str> {
    secret.as_ref().map(ExposeSecret::expose_secret)
}

fn bearer(token: &str) -> Result<HeaderValue, String> {
    bearer_authorization(token).ok_or("its token has a line break or a control character in it".into())
}

async fn token_in(path: &Path) -> Result<HeaderValue, String> {
    let unusable = |why: &dyn std::fmt::Display| format!("its token file {}: {why}", path.display());
    let file = path.to_owned();
    let read = tokio::time::timeout(FILE_DEADLINE, tokio::task::spawn_blocking(move || read_file(&file))).await;
    let read = read.map_err(|late| unusable(&late))?.map_err(|stopped| unusable(&stopped))?;
    let contents = read.map_err(|error| unusable(&error))?;
    let token = crate::manifest::decode(&contents).map_err(|_| unusable(&"it is not text"))?;
    if token.trim().is_empty() { Err(unusable(&"it is empty")) } else { bearer(&token) }
}

fn impersonation(user: &AuthInfo) -> Option<HeaderMap> {
    let mut fields = vec![
        ("impersonate-user".to_owned(), user.impersonate.as_slice()),
        ("impersonate-uid".to_owned(), user.impersonate_uid.as_slice()),
        ("impersonate-group".to_owned(), user.impersonate_groups.as_deref().unwrap_or_default()),
    ];
    for (key, values) in BTreeMap::from_iter(user.impersonate_user_extra.iter().flatten()) {
        fields.push((format!("impersonate-extra-{}", utf8_percent_encode(key, NON_ALPHANUMERIC)), values));
    }
    let mut headers = HeaderMap::new();
    for (name, values) in fields {
        for value in values {
            headers.try_append(HeaderName::try_from(&name).ok()?, value.try_into().ok()?).ok()?;
        }
    }
    Some(headers)
}
