//! Trades credentials for a token and Swift's address: <https://docs.openstack.org/api-ref/identity/v3/>.

use http::HeaderValue;
use serde_json::Value;

use super::login::Login;
use crate::json::items;
use crate::net::secret_header;
use crate::settings::with_scheme;
use crate::source::http::{Http, MAX_METADATA_BYTES, get, header, post, refused, with_header};
use crate::source::reply::ReadFailure;
use crate::text::listed;

pub(super) struct SwiftSession {
    pub endpoint: String,
    pub token: HeaderValue,
}

pub(super) async fn log_in(http: &Http, login: &Login) -> Result<SwiftSession, ReadFailure> {
    let token =
        |text: Option<&str>| text.and_then(secret_header).ok_or(ReadFailure::permanent("there is no usable token"));
    let Some((url, body)) = login.request() else {
        let (endpoint, given) = login.given_token().ok_or_else(no_credentials)?;
        return Ok(SwiftSession { endpoint: endpoint.into(), token: token(Some(given))? });
    };
    let url = format!("{}/auth/tokens", version_3(http, &with_scheme(url.trim(), "https")).await?);
    let response = http.send(post(&url, "application/json", body.to_string())?, MAX_METADATA_BYTES).await;
    let response = response.map_err(|failure| failure.at("Keystone"))?;
    match response.status().as_u16() {
        200 | 201 => {
            let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
            let token = token(header(&response, "x-subject-token")).map_err(|failure| failure.at("Keystone"))?;
            Ok(SwiftSession { token, endpoint: endpoint_in(&answer["token"]["catalog"], login.region())? })
        }
        // Keystone's message is not shown, because it may quote the request with its password.
        400 | 401 | 403 | 404 => {
            Err(ReadFailure::permanent(format!("Keystone does not accept the credentials ({})", response.status()))
                .with_hint(
                    "Check OS_AUTH_URL, the user, password, project and their domains, or the application credential",
                ))
        }
        _ => Err(refused(response.status()).at("Keystone")),
    }
}

fn no_credentials() -> ReadFailure {
    ReadFailure::config("there are no OpenStack credentials").with_hint(
        "Set OS_AUTH_URL with OS_USERNAME and OS_PASSWORD, or with OS_APPLICATION_CREDENTIAL_ID and \
         OS_APPLICATION_CREDENTIAL_SECRET; or set OS_CLOUD or OPENSTACK_CREDENTIAL_FILE",
    )
}

async fn version_3(http: &Http, url: &str) -> Result<String, ReadFailure> {
    let url = url.trim_end_matches('/');
    if url.ends_with("/v3") {
        return Ok(url.into());
    }
    let root = url.trim_end_matches("/v2.0");
    let request = with_header(get(&format!("{root}/"))?, "accept", "application/json");
    let response = http.follow(request, MAX_METADATA_BYTES).await.map_err(|failure| failure.at("Keystone"))?;
    if !matches!(response.status().as_u16(), 200 | 300) {
        return Err(refused(response.status()).at("Keystone").with_hint("Check OS_AUTH_URL"));
    }
    let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let mut versions = items(&answer["versions"]["values"]).chain(items(&answer["versions"]));
    let version = versions.find(|version| version["id"].as_str().is_some_and(|id| id.starts_with("v3")));
    let version =
        version.ok_or_else(|| ReadFailure::permanent("Keystone lists no version 3").with_hint("Check OS_AUTH_URL"))?;
    let link = items(&version["links"]).find(|link| link["rel"] == "self").and_then(|link| link["href"].as_str());
    // Behind a proxy that terminates TLS, Keystone often lists an http:// address. The password must not be sent there.
    let link = link.filter(|link| link.starts_with("https://") || root.starts_with("http://"));
    Ok(link.map_or_else(|| format!("{root}/v3"), |link| link.trim_end_matches('/').into()))
}

fn endpoint_in(catalog: &Value, region: &str) -> Result<String, ReadFailure> {
    let stores = items(catalog).filter(|service| service["type"] == "object-store");
    let public: Vec<_> =
        stores.flat_map(|it| items(&it["endpoints"])).filter(|it| it["interface"] == "public").collect();
    let chosen = public.iter().find(|it| region.is_empty() || it["region"] == region || it["region_id"] == region);
    if let Some(url) = chosen.and_then(|endpoint| endpoint["url"].as_str()) {
        return Ok(url.into());
    }
    if public.is_empty() {
        return Err(ReadFailure::permanent("Keystone's catalog has no public object-store").with_hint(
            "Check that a project is set, with OS_PROJECT_NAME or OS_PROJECT_ID, and that the cloud has Swift",
        ));
    }
    let regions = listed(public.iter().filter_map(|endpoint| endpoint["region"].as_str()), 10);
    Err(ReadFailure::permanent(format!("Keystone's catalog has no public object-store in {region}, only in {regions}"))
        .with_hint("Check OS_REGION_NAME"))
}
