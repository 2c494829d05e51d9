//! `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::status::ServiceStatus;
use crate::error::{Error, ErrorKind};

/// This limit and the next keep idle clients from using up the file descriptors that a pass needs.
const MOST_CONNECTIONS: usize = 128;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(5);
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Starts answering in the background, and returns the address with its real port.
pub(super) async fn start(address: SocketAddr, status: Arc<ServiceStatus>) -> Result<SocketAddr, Error> {
    let refuse = |error| {
        Error::new(ErrorKind::Config, format!("cannot listen on {address}: {error}"))
            .with_hint("Stop the other copy of channels on this node, or give --listen another address")
    };
    let listener = TcpListener::bind(address).await.map_err(refuse)?;
    let address = listener.local_addr().map_err(refuse)?;
    tokio::spawn(accept(listener, status));
    Ok(address)
}

async fn accept(listener: TcpListener, status: Arc<ServiceStatus>) {
    let slots = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, _)) => {
                let status = status.clone();
                tokio::spawn(async move {
                    serve_connection(stream, &status).await;
                    drop(slot);
                });
            }
            Err(error) => {
                tracing::debug!("cannot accept a probe: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn serve_connection(stream: TcpStream, status: &ServiceStatus) {
    let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(&request, status))));
    let connection =
        http1::Builder::new().keep_alive(false).max_buf_size(16 << 10).serve_connection(TokioIo::new(stream), service);
    // A broken or slow client is not an error of the service.
    let _ = tokio::time::timeout(CONNECTION_LIFETIME, connection).await;
}

fn answer<B>(request: &Request<B>, status: &ServiceStatus) -> Response<String> {
    let line = |code, text: &str| reply(code, PLAIN_TEXT, format!("{text}\n"));
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut refusal = line(StatusCode::METHOD_NOT_ALLOWED, "use GET");
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return refusal;
    }
    match request.uri().path() {
        "/healthz" if status.is_alive(Instant::now()) => line(StatusCode::OK, "ok"),
        "/healthz" => line(StatusCode::SERVICE_UNAVAILABLE, "the loop has stalled"),
        "/readyz" => match status.readiness() {
            Ok(summary) => line(StatusCode::OK, &summary),
            Err(reasons) => line(StatusCode::SERVICE_UNAVAILABLE, &reasons.join("\n")),
        },
        "/metrics" => reply(StatusCode::OK, OPEN_METRICS, status.metrics()),
        _ => line(StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics"),
    }
}

fn reply(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_loop_is_unhealthy() {
        let health = |limit| answer(&Request::get("/healthz").body(()).unwrap(), &ServiceStatus::new(limit)).status();
        assert_eq!([Duration::MAX, Duration::ZERO].map(health), [200, 503]);
    }
}
