//! HTTP and HTTPS.

use bytes::Bytes;
use http::{Response, StatusCode};

use super::http::{Http, file_in, get_changed, header, refused};
use super::reply::{ReadFailure, StoreReply};
use crate::manifest::MAX_FILE_BYTES;

pub(super) async fn get(http: &Http, url: &str, etag: Option<&str>) -> Result<StoreReply, ReadFailure> {
    let download = async || http.follow(get_changed(url, etag)?, MAX_FILE_BYTES).await;
    let response = download().await?;
    let reply = file_in(&response).unwrap_or_else(|| Err(explain(response.status())))?;
    let StoreReply::File { contents, .. } = &reply else { return Ok(reply) };
    check_is_the_file(&response, contents)?;
    // Without a length or chunks, a download that was cut off looks whole. So download it twice and compare.
    let has_marked_end = header(&response, "content-length").or(header(&response, "transfer-encoding")).is_some();
    if !has_marked_end && (contents.is_empty() || download().await?.body() != response.body()) {
        return Err(ReadFailure::transient("the download was cut off"));
    }
    Ok(reply)
}

fn check_is_the_file(response: &Response<Bytes>, contents: &[u8]) -> Result<(), ReadFailure> {
    let claims_html =
        header(response, "content-type").is_some_and(|kind| kind.to_ascii_lowercase().starts_with("text/html"));
    // Some servers send every file as `text/html`, so the body decides.
    let start = contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(contents).trim_ascii_start();
    if start.starts_with(b"<") || (claims_html && start.is_empty()) {
        return Err(ReadFailure::permanent("the server sent an HTML page, such as a login form, in place of the file")
            .with_hint("Use the address of the raw file, and check the credentials and any proxy"));
    }
    Ok(())
}

fn explain(status: StatusCode) -> ReadFailure {
    match status.as_u16() {
        401 | 403 => {
            refused(status).with_hint("Check the user and password in the URL, or whether its signature has expired")
        }
        404 | 410 => ReadFailure::missing(format!("the server answered {status}")).with_hint("Check the address"),
        _ => refused(status),
    }
}
