//! Requests to stores and their token services. Each reply is read into memory, with a size limit and a timeout for
//! stalls.

use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http::header::{AUTHORIZATION, CONTENT_ENCODING, ETAG, IF_NONE_MATCH, LOCATION};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::timeout;
use url::Url;

use super::reply::{ReadFailure, StoreReply, check_size};
use crate::error::with_causes;
use crate::manifest::{MAX_FILE_BYTES, MIB};
use crate::net::{Client, Proxies, Settings, Trust, basic_authorization, mask_secrets, secrets_in, take_login};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a store may stay silent in the middle of a request.
const STALL_TIMEOUT: Duration = Duration::from_secs(15);

const MAX_REDIRECTS: usize = 10;

/// The size limit for replies other than files: tokens, catalogs and a registry's manifests.
pub(super) const MAX_METADATA_BYTES: usize = 4 * MIB;

/// How much of an error response is read. The useful part is at its start.
const MAX_ERROR_BYTES: usize = 64 * 1024;

const RESERVED_IN_KEYS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Marks a response that came from a different server after a redirect. Holds the final URL.
#[derive(Clone)]
pub(super) struct RedirectedTo(pub Uri);

#[derive(Clone)]
pub(super) struct Http(Client);

impl Http {
    pub fn new(proxies: Proxies, trust: Trust) -> Result<Self, ReadFailure> {
        let settings = Settings {
            proxies,
            trust,
            identity: None,
            server_name: None,
            is_loopback: false,
            connect_timeout: CONNECT_TIMEOUT,
        };
        Client::new(settings).map(Self).map_err(ReadFailure::config)
    }

    pub fn from_environment() -> Result<Self, ReadFailure> {
        Self::new(Proxies::from_environment(), Trust::system())
    }

    /// Sends one request. An HTTP error status is returned as a response, not as a failure.
    pub async fn send(&self, request: Request<Bytes>, limit: usize) -> Result<Response<Bytes>, ReadFailure> {
        let secrets = secrets_in(&request);
        let sent = timeout(CONNECT_TIMEOUT + STALL_TIMEOUT, self.0.send(request)).await.map_err(|_| stalled())?;
        let (head, body) = sent.map_err(|error| unanswered(&with_causes(&*error)))?.into_parts();
        let contents = if head.status.is_success() {
            collect(body, limit).await?.into()
        } else {
            mask_secrets(&start_of(body).await, &secrets)
        };
        Ok(Response::from_parts(head, contents))
    }

    /// Sends a request and follows redirects. Credentials are dropped when a redirect leads to another origin.
    pub async fn follow(&self, mut request: Request<Bytes>, limit: usize) -> Result<Response<Bytes>, ReadFailure> {
        let mut is_cross_origin = false;
        for _ in 0..=MAX_REDIRECTS {
            let mut response = self.send(request.clone(), limit).await?;
            let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
            let location = if is_redirect { header(&response, LOCATION.as_str()) } else { None };
            let Some(location) = location else {
                if is_cross_origin {
                    response.extensions_mut().insert(RedirectedTo(request.uri().clone()));
                }
                return Ok(response);
            };
            let from = Url::parse(&request.uri().to_string()).map_err(|_| no_url())?;
            let to =
                from.join(location).map_err(|_| ReadFailure::permanent("it redirects to something that is no URL"))?;
            if from.scheme() == "https" && to.scheme() != "https" {
                return Err(ReadFailure::permanent("it redirects from HTTPS to an unencrypted address"));
            }
            if from.origin() != to.origin() {
                is_cross_origin = true;
                let headers =
                    request.headers().iter().filter(|(name, it)| !it.is_sensitive() && *name != AUTHORIZATION);
                *request.headers_mut() = headers.map(|(name, value)| (name.clone(), value.clone())).collect();
            }
            let (next, _) = get(to.as_str())?.into_parts();
            *request.uri_mut() = next.uri;
            request.headers_mut().extend(next.headers);
        }
        Err(ReadFailure::permanent("there are too many redirects"))
    }

    /// Reads a file. `explain` turns any response other than 200 or 304 into a failure.
    pub async fn download(
        &self,
        request: Request<Bytes>,
        explain: impl FnOnce(&Response<Bytes>) -> ReadFailure,
    ) -> Result<StoreReply, ReadFailure> {
        let response = self.follow(request, MAX_FILE_BYTES).await?;
        file_in(&response).unwrap_or_else(|| Err(explain(&response)))
    }
}

/// A user and password in `url` become basic authentication.
pub(super) fn get(url: &str) -> Result<Request<Bytes>, ReadFailure> {
    let mut url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(no_url)?;
    let mut request = Request::new(Bytes::new());
    if let Some((user, password)) = take_login(&mut url) {
        request.headers_mut().insert(AUTHORIZATION, basic_authorization(&user, &password));
    }
    *request.uri_mut() = url[..url::Position::AfterQuery].parse().map_err(|_| no_url())?;
    Ok(request)
}

/// A conditional GET, which gets 304 if the file still has `etag`.
pub(super) fn get_changed(url: &str, etag: Option<&str>) -> Result<Request<Bytes>, ReadFailure> {
    let mut request = get(url)?;
    if let Some(etag) = etag.and_then(|etag| etag.parse().ok()) {
        request.headers_mut().insert(IF_NONE_MATCH, etag);
    }
    Ok(request)
}

pub(super) fn post(url: &str, content_type: &'static str, body: String) -> Result<Request<Bytes>, ReadFailure> {
    let mut request = with_header(get(url)?, "content-type", content_type).map(|_| body.into());
    *request.method_mut() = Method::POST;
    Ok(request)
}

pub(super) fn with_header(mut request: Request<Bytes>, name: &'static str, value: &'static str) -> Request<Bytes> {
    request.headers_mut().insert(name, HeaderValue::from_static(value));
    request
}

pub(super) fn object_url(endpoint: &str, bucket: &str, key: &str) -> String {
    let path = format!("{bucket}/{key}");
    format!("{}/{}", endpoint.trim_end_matches('/'), utf8_percent_encode(&path, RESERVED_IN_KEYS))
}

pub(super) fn header<'a>(response: &'a Response<Bytes>, name: &str) -> Option<&'a str> {
    str::from_utf8(response.headers().get(name)?.as_bytes()).ok()
}

/// The reply in a 200 or 304 response, or `None` for any other status.
pub(super) fn file_in(response: &Response<Bytes>) -> Option<Result<StoreReply, ReadFailure>> {
    let etag = header(response, ETAG.as_str()).map(String::from);
    match response.status() {
        StatusCode::OK => {
            let contents = decoded(response.body().clone(), header(response, CONTENT_ENCODING.as_str()));
            Some(contents.map(|contents| StoreReply::File { contents, etag }))
        }
        StatusCode::NOT_MODIFIED => Some(Ok(StoreReply::Unchanged)),
        _ => None,
    }
}

/// Unpacks a gzip body. Stores return an object that was uploaded compressed as it is, even without `Accept-Encoding`.
pub(super) fn decoded(body: Bytes, content_encoding: Option<&str>) -> Result<Bytes, ReadFailure> {
    let is_gzip = |name: &str| name.trim().eq_ignore_ascii_case("gzip");
    if !content_encoding.is_some_and(|names| names.split(',').any(is_gzip)) {
        return Ok(body);
    }
    let mut contents = Vec::new();
    let read = MultiGzDecoder::new(&*body).take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut contents);
    read.map_err(|error| {
        ReadFailure::permanent(format!("it has Content-Encoding: gzip, but does not unpack: {error}"))
    })?;
    check_size(contents.len(), MAX_FILE_BYTES)?;
    Ok(contents.into())
}

/// The generic failure for an HTTP status, for when a store has no more specific explanation.
pub(super) fn refused(status: StatusCode) -> ReadFailure {
    let failure = ReadFailure::with_status(status.as_u16(), format!("the server answered {status}"));
    match status {
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => failure.with_hint("Check the user and password in HTTP_PROXY"),
        _ => failure,
    }
}

async fn collect(mut body: Incoming, limit: usize) -> Result<Vec<u8>, ReadFailure> {
    let announced = body.size_hint().lower().try_into().unwrap_or(usize::MAX);
    check_size(announced, limit)?;
    let mut contents = Vec::with_capacity(announced);
    while let Some(chunk) = next_chunk(&mut body).await? {
        check_size(contents.len() + chunk.len(), limit)?;
        contents.extend_from_slice(&chunk);
    }
    Ok(contents)
}

async fn start_of(mut body: Incoming) -> Vec<u8> {
    let mut start = Vec::new();
    while start.len() < MAX_ERROR_BYTES
        && let Ok(Some(chunk)) = next_chunk(&mut body).await
    {
        start.extend_from_slice(&chunk);
    }
    start
}

async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>, ReadFailure> {
    let frame = timeout(STALL_TIMEOUT, body.frame()).await.map_err(|_| stalled())?.transpose();
    let frame =
        frame.map_err(|error| ReadFailure::transient(format!("the download was cut off: {}", with_causes(&error))))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

fn stalled() -> ReadFailure {
    ReadFailure::transient(format!("the server was silent for {} s", STALL_TIMEOUT.as_secs()))
}

fn no_url() -> ReadFailure {
    ReadFailure::config("an address is not an HTTP or HTTPS URL")
}

fn unanswered(why: &str) -> ReadFailure {
    let why = why.trim_start_matches("client error (Connect): ").trim_start_matches("client error (SendRequest): ");
    let failure = ReadFailure::transient(why);
    if failure.is_about_a_certificate() {
        ReadFailure::permanent(why).with_hint("Add the server's CA to the system's roots, or name it in SSL_CERT_FILE")
    } else {
        failure.with_hint("Check the address, the network, and HTTPS_PROXY and NO_PROXY")
    }
}
