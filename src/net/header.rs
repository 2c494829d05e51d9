//! Credentials in requests, and keeping them out of every output.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request};
use percent_encoding::percent_decode_str;
use url::{Url, form_urlencoded};

/// A header value marked as sensitive, so that no library logs it. `None` if the text has a line break or another
/// character that a header cannot hold.
pub(crate) fn secret_header(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

pub(crate) fn bearer_authorization(token: &str) -> Option<HeaderValue> {
    secret_header(&format!("Bearer {}", token.trim()))
}

pub(crate) fn basic_authorization(user: &str, password: &str) -> HeaderValue {
    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
    secret_header(&format!("Basic {encoded}")).expect("base64 is plain ASCII")
}

/// Takes the user and password out of a URL, and decodes them.
pub(crate) fn take_login(url: &mut Url) -> Option<(String, String)> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let login = (decoded(url.username()), decoded(url.password().unwrap_or_default()));
    url.set_password(None).ok()?;
    url.set_username("").ok()?;
    Some(login)
}

/// Shorter secrets are not masked, because they would also match ordinary words, such as the user's name.
const SHORTEST_SECRET: usize = 12;

/// The credentials that a request carries in its headers, or in a form.
pub(crate) fn secrets_in(request: &Request<Bytes>) -> Vec<String> {
    let is_secret = |name: &str| ["authorization", "token"].iter().any(|word| name.to_lowercase().ends_with(word));
    let headers = request.headers().iter().filter(|(name, _)| is_secret(name.as_str()));
    let mut secrets: Vec<String> =
        headers.filter_map(|(_, it)| it.to_str().ok()?.rsplit(' ').next()).map(Into::into).collect();
    if request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/x-www-form-urlencoded") {
        secrets.extend(
            form_urlencoded::parse(request.body()).filter(|(name, _)| is_secret(name)).map(|(_, it)| it.into()),
        );
    }
    secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
    secrets
}

/// Masks `secrets` in an error response. Some servers quote the credentials that they reject, and we show their
/// messages.
pub(crate) fn mask_secrets(body: &[u8], secrets: &[String]) -> Bytes {
    let mut text = String::from_utf8_lossy(body).into_owned();
    for secret in secrets {
        text = text.replace(secret, "***");
    }
    text.into()
}
