//! Credentials as header values, marked so that no library logs them.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use http::HeaderValue;
use percent_encoding::percent_decode_str;
use url::Url;

/// `None` if the text has a line break or another character that a header cannot hold.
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
    let has_login = !url.username().is_empty() || url.password().is_some();
    let login = has_login.then(|| (decoded(url.username()), decoded(url.password().unwrap_or_default())))?;
    url.set_password(None).and(url.set_username("")).ok().map(|()| login)
}
