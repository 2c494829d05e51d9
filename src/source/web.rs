//! HTTP and HTTPS.

use reqwest::header::{CONTENT_TYPE, ETAG, HeaderName, IF_NONE_MATCH, TRANSFER_ENCODING};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Client, Response, StatusCode};
use tokio::sync::OnceCell;

use super::reply::{Body, CONNECT_TIMEOUT, Failure, Reply, STALL_TIMEOUT};
use crate::error::with_causes;

const MAX_REDIRECTS: usize = 10;

#[derive(Default)]
pub(super) struct Web(OnceCell<Client>);

impl Web {
    pub async fn get(&self, url: &str, etag: Option<&str>) -> Result<Reply, Failure> {
        let mut request = self.0.get_or_try_init(|| async { client() }).await?.get(url);
        if let Some(etag) = etag {
            request = request.header(IF_NONE_MATCH, etag);
        }
        let response = request.send().await.map_err(unanswered)?;
        match response.status() {
            StatusCode::OK => download(response).await,
            StatusCode::NOT_MODIFIED => Ok(Reply::Unchanged),
            status => Err(refused(status)),
        }
    }
}

fn client() -> Result<Client, Failure> {
    let builder = || {
        Client::builder()
            .user_agent(concat!("channels/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(STALL_TIMEOUT)
            .redirect(Policy::custom(redirect))
            // It would hand a signed query to the next host.
            .referer(false)
    };
    // A machine without root certificates can still speak plain HTTP.
    let client = builder().build().or_else(|_| builder().tls_certs_only([]).build());
    client.map_err(|error| Failure::config(with_causes(&error)))
}

fn redirect(attempt: Attempt<'_>) -> Action {
    if attempt.previous().len() > MAX_REDIRECTS {
        attempt.error("too many redirects")
    } else if attempt.url().scheme() != "https" && attempt.previous().iter().any(|url| url.scheme() == "https") {
        attempt.error("it leads from HTTPS to an unencrypted address")
    } else {
        attempt.follow()
    }
}

async fn download(mut response: Response) -> Result<Reply, Failure> {
    let header =
        |name: HeaderName| response.headers().get(name).and_then(|value| value.to_str().ok()).map(String::from);
    let etag = header(ETAG);
    let claims_html = header(CONTENT_TYPE).is_some_and(|kind| kind.to_ascii_lowercase().starts_with("text/html"));
    let has_marked_end = response.content_length().is_some() || header(TRANSFER_ENCODING).is_some();

    let mut body = Body::expecting(response.content_length())?;
    let cut_off = |error: reqwest::Error| format!("the download was cut off: {}", with_causes(&error.without_url()));
    while let Some(chunk) = response.chunk().await.map_err(|error| Failure::passing(cut_off(error)))? {
        body.push(&chunk)?;
    }

    // Some servers call every file HTML, so the body decides.
    let start = body.bytes().strip_prefix("\u{feff}".as_bytes()).unwrap_or(body.bytes()).trim_ascii_start();
    if start.starts_with(b"<") || (claims_html && start.is_empty()) {
        return Err(Failure::lasting("the server sent an HTML page, such as a login form, in place of the file")
            .with_hint("Use the address of the raw file, and check the credentials and any proxy"));
    }
    if start.is_empty() && !has_marked_end {
        return Err(Failure::passing("the download was cut off before its first line"));
    }
    Ok(body.finish(etag))
}

fn refused(status: StatusCode) -> Failure {
    let failure = Failure::with_status(status.as_u16(), format!("the server answered {status}"));
    match status.as_u16() {
        401 | 403 => failure.with_hint("Check the user and password in the URL, or whether its signature has expired"),
        404 | 410 => failure.with_hint("Check the address"),
        407 => failure.with_hint("Check the user and password in HTTP_PROXY"),
        _ => failure,
    }
}

fn unanswered(error: reqwest::Error) -> Failure {
    let is_final = error.is_redirect() || error.is_builder();
    let why = with_causes(&error.without_url());
    if why.contains("invalid peer certificate") {
        Failure::lasting(why).with_hint("Add the server's CA to the system's roots, or name it in SSL_CERT_FILE")
    } else if is_final {
        Failure::lasting(why)
    } else {
        Failure::passing(why).with_hint("Check the address, the network, and HTTPS_PROXY and NO_PROXY")
    }
}
