//! Requests to a repository, and the login that its registry asks for:
//! <https://distribution.github.io/distribution/spec/auth/token/>.

use bytes::Bytes;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, Response, StatusCode};
use http_auth::{ChallengeRef, parse_challenges};
use serde_json::Value;
use tokio::sync::Mutex;
use url::{Url, form_urlencoded};

use super::docker::{self, RegistryLogin};
use crate::net::{basic_authorization, bearer_authorization, is_loopback};
use crate::settings::variable;
use crate::source::http::{Http, MAX_METADATA_BYTES, RedirectedTo, get, post, refused, with_header};
use crate::source::reply::ReadFailure;

/// Names the registries, besides those on loopback, that are read without TLS.
const PLAIN_HTTP: &str = "CHANNELS_PLAIN_HTTP_REGISTRIES";

/// Index types are included because a registry would otherwise answer that a tag of an index does not exist.
const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";

pub(super) struct Repository {
    http: Http,
    registry: String,
    name: String,
    access: Mutex<Access>,
}

/// The scheme and credentials that earlier requests settled on.
#[derive(Clone)]
struct Access {
    scheme: &'static str,
    authorization: Option<HeaderValue>,
}

impl Repository {
    pub fn new(http: Http, registry: &str, name: &str) -> Self {
        let is_plain =
            variable(PLAIN_HTTP).is_some_and(|list| list.split(',').any(|it| it.trim().eq_ignore_ascii_case(registry)));
        let access = Mutex::new(Access { scheme: if is_plain { "http" } else { "https" }, authorization: None });
        Self { http, registry: registry.into(), name: name.into(), access }
    }

    /// `path` is such as `manifests/stable`. Any answer but 200 is a failure.
    pub async fn request(&self, method: Method, path: &str, limit: usize) -> Result<Response<Bytes>, ReadFailure> {
        let mut access = self.access.lock().await.clone();
        let mut response = match self.send(&access, &method, path, limit).await {
            // As in Docker, a registry on this machine need not speak TLS.
            Err(failure) if failure.is_for_lack_of_tls() && self.is_on_loopback() => {
                access.scheme = "http";
                self.send(&access, &method, path, limit).await?
            }
            Err(failure) if failure.is_for_lack_of_tls() => {
                return Err(ReadFailure::permanent("the registry does not speak TLS")
                    .with_hint(format!("To read it over plain HTTP, set {PLAIN_HTTP}={}", self.registry)));
            }
            outcome => outcome?,
        };
        if response.status() == StatusCode::UNAUTHORIZED {
            response = match response.extensions().get::<RedirectedTo>() {
                None => {
                    access.authorization = Some(self.answer(&response, &self.registry, access.scheme).await?);
                    self.send(&access, &method, path, limit).await?
                }
                // If the registry redirected to another server, log in with that server's credentials, never the
                // registry's.
                Some(RedirectedTo(url)) => {
                    let host = url.authority().map_or("", |authority| authority.as_str());
                    let authorization = self.answer(&response, host, url.scheme_str().unwrap_or_default()).await?;
                    self.send_to(&url.to_string(), Some(&authorization), &method, limit).await?
                }
            };
        }
        *self.access.lock().await = access;
        match response.status().as_u16() {
            200 => Ok(response),
            401 | 403 => Err(self.denied("access is denied, or the repository does not exist")),
            404 => Err(ReadFailure::permanent(format!("the registry has no {path} in {}", self.name))
                .with_hint("Check the repository and the tag, and that the artifact was pushed")),
            _ => Err(refused(response.status())),
        }
    }

    async fn send(
        &self,
        access: &Access,
        method: &Method,
        path: &str,
        limit: usize,
    ) -> Result<Response<Bytes>, ReadFailure> {
        let url = format!("{}://{}/v2/{}/{path}", access.scheme, self.registry, self.name);
        self.send_to(&url, access.authorization.as_ref(), method, limit).await
    }

    async fn send_to(
        &self,
        url: &str,
        authorization: Option<&HeaderValue>,
        method: &Method,
        limit: usize,
    ) -> Result<Response<Bytes>, ReadFailure> {
        let mut request = with_header(get(url)?, "accept", MANIFEST_TYPES);
        *request.method_mut() = method.clone();
        if let Some(authorization) = authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        self.http.follow(request, limit).await
    }

    /// Answers the challenge in a 401 response with a value for the `Authorization` header.
    async fn answer(&self, refusal: &Response<Bytes>, host: &str, scheme: &str) -> Result<HeaderValue, ReadFailure> {
        let headers = refusal.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let challenges: Vec<_> = headers.filter_map(|text| parse_challenges(text).ok()).flatten().collect();
        let bearer = challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let token = match (docker::login_for(host).await?, bearer) {
            (Some(RegistryLogin::RegistryToken(token)), _) => token,
            (login, Some(challenge)) => self.token(challenge, login, scheme).await?,
            (Some(RegistryLogin::Password(user, password)), None) => return Ok(basic_authorization(&user, &password)),
            (_, None) => return Err(self.denied("the registry wants a password, and there is none for it")),
        };
        bearer_authorization(&token)
            .ok_or_else(|| ReadFailure::permanent("the registry's token has a control character"))
    }

    async fn token(
        &self,
        challenge: &ChallengeRef<'_>,
        login: Option<RegistryLogin>,
        scheme: &str,
    ) -> Result<String, ReadFailure> {
        let parameter = |name: &str| {
            challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, it)| it.to_unescaped())
        };
        let realm = parameter("realm").and_then(|realm| Url::parse(&realm).ok());
        let realm = realm.filter(|realm| realm.scheme() == "https" || scheme == "http");
        let mut realm = realm.ok_or_else(|| ReadFailure::permanent("the registry names no token service with TLS"))?;
        let scopes = parameter("scope").unwrap_or_else(|| format!("repository:{}:pull", self.name));
        let mut query: Vec<_> = scopes.split_whitespace().map(|scope| ("scope", scope.to_owned())).collect();
        query.extend(parameter("service").map(|service| ("service", service)));

        let sent = if let Some(RegistryLogin::IdentityToken(token)) = login {
            query.extend([
                ("grant_type", "refresh_token".into()),
                ("client_id", "channels".into()),
                ("refresh_token", token),
            ]);
            let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
            self.http.send(post(realm.as_str(), "application/x-www-form-urlencoded", form)?, MAX_METADATA_BYTES).await
        } else {
            realm.query_pairs_mut().extend_pairs(query);
            let mut request = get(realm.as_str())?;
            if let Some(RegistryLogin::Password(user, password)) = login {
                request.headers_mut().insert(AUTHORIZATION, basic_authorization(&user, &password));
            }
            self.http.follow(request, MAX_METADATA_BYTES).await
        };
        let response = sent.map_err(|failure| failure.at("the registry's token service"))?;
        let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let token =
            ["token", "access_token"].into_iter().find_map(|key| answer[key].as_str().filter(|it| !it.is_empty()));
        match (response.status().as_u16(), token) {
            (200, Some(token)) => Ok(token.into()),
            (200, None) => Err(ReadFailure::permanent("the registry's token service sent no token")),
            (400..=404, _) => Err(self.denied("the registry does not accept the credentials, or wants some")),
            _ => Err(refused(response.status()).at("the registry's token service")),
        }
    }

    fn is_on_loopback(&self) -> bool {
        self.registry.parse::<http::uri::Authority>().is_ok_and(|authority| is_loopback(authority.host()))
    }

    fn denied(&self, why: &str) -> ReadFailure {
        ReadFailure::permanent(why).with_hint(format!(
            "Run `docker login {}`, or set DOCKER_CONFIG to a folder whose config.json has that login",
            self.registry
        ))
    }
}
