//! A kubeconfig's user and its credentials.

use std::path::{Path, PathBuf};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::{SignedDuration, Timestamp};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::file::{Pem, Section};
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
    pub fn read(entry: Section<'_>, cluster: impl FnOnce() -> Result<Value, String>) -> Result<Self, String> {
        let certificate = match (entry.pem("client-certificate")?, entry.pem("client-key")?) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, _) => None,
            (Some(_), None) => return Err("its user has a client certificate without a client key".into()),
        };
        let mut user = Self {
            authorization: entry.text("token").as_deref().map(bearer).transpose()?,
            token_file: entry.path("tokenFile"),
            certificate,
            plugin: None,
            impersonation: impersonation(entry)
                .ok_or("a name to impersonate has a character that no header can hold")?,
        };
        if let Some(name) = entry.text("username") {
            user.or_password(&name, &entry.text("password").unwrap_or_default());
        }
        if entry.child("exec").value.is_object() && user.is_anonymous() {
            user.plugin = Some(Plugin::read(entry.child("exec"), cluster)?);
        } else if user.authorization.is_none() {
            user.use_provider(entry.child("auth-provider"))?;
        }
        Ok(user)
    }

    pub fn of_token_file(path: PathBuf) -> Self {
        Self { token_file: Some(path), ..Self::default() }
    }

    /// Reads an `auth-provider`, the forerunner of credential plugins. Its token is not refreshed here, because that
    /// can use up the refresh token and so log kubectl out.
    fn use_provider(&mut self, provider: Section<'_>) -> Result<(), String> {
        let Some(name) = provider.text("name") else { return Ok(()) };
        let config = provider.child("config");
        match (name.as_str(), Plugin::of_gcp_provider(config), config.text("id-token").or(config.text("access-token")))
        {
            ("gcp", Some(plugin), _) => self.plugin = Some(plugin),
            ("gcp" | "oidc", _, Some(token)) => self.authorization = Some(bearer(&token)?),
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

fn impersonation(user: Section<'_>) -> Option<HeaderMap> {
    let mut fields = vec![
        ("impersonate-user".to_owned(), Vec::from_iter(user.text("as"))),
        ("impersonate-uid".to_owned(), Vec::from_iter(user.text("as-uid"))),
        ("impersonate-group".to_owned(), user.texts("as-groups")),
    ];
    let extra = user.child("as-user-extra");
    for key in extra.value.as_object().into_iter().flat_map(|map| map.keys()) {
        fields.push((format!("impersonate-extra-{}", utf8_percent_encode(key, NON_ALPHANUMERIC)), extra.texts(key)));
    }
    let mut headers = HeaderMap::new();
    for (name, values) in fields {
        for value in values {
            headers.try_append(HeaderName::try_from(&name).ok()?, value.try_into().ok()?).ok()?;
        }
    }
    Some(headers)
}
