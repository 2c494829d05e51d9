//! Opens a connection: TCP, then the way through a proxy, then TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::TryFutureExt;
use futures::future::BoxFuture;
use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tower::{Service, ServiceExt, service_fn};

use super::proxy::{Proxies, Proxy, host_of, is_https, port_of};
use crate::error::with_causes;

/// Keeps a quiet watch alive through NAT gateways and load balancers.
const KEEPALIVE: Duration = Duration::from_secs(30);

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

type Io = TokioIo<Box<dyn Duplex>>;

#[derive(Clone)]
pub(super) struct Connector {
    pub proxies: Arc<Proxies>,
    pub server_tls: Arc<ClientConfig>,
    pub proxy_tls: Arc<ClientConfig>,
    pub server_name: Option<Arc<str>>,
    pub timeout: Duration,
}

impl Connector {
    async fn connect(self, target: Uri) -> io::Result<Stream> {
        let proxy = self.proxies.choose(&target).map_err(io::Error::other)?;
        let mut io = match &proxy {
            None => tcp(target.clone()).await?,
            Some(proxy) => self.through(proxy, &target).await.map_err(|error| {
                let (host, port) = (host_of(&proxy.address), port_of(&proxy.address));
                io::Error::other(format!("the proxy {host}:{port}: {}", with_causes(&error)))
            })?,
        };
        if is_https(&target) {
            io = tls(io, self.server_tls, self.server_name.as_deref().unwrap_or(host_of(&target))).await?;
        }
        Ok(Stream { io, is_forwarded: proxy.is_some_and(|proxy| proxy.forwards(&target)) })
    }

    async fn through(&self, proxy: &Proxy, target: &Uri) -> io::Result<Io> {
        let config = self.proxy_tls.clone();
        let to_proxy = service_fn(move |address| connect_to_proxy(address, config.clone()));
        let address = proxy.address.clone();
        if proxy.forwards(target) {
            return to_proxy.oneshot(address).await;
        }
        // Without a port, both kinds of tunnel would assume 443.
        let target: Uri =
            format!("{}:{}", target.host().unwrap_or_default(), port_of(target)).parse().map_err(io::Error::other)?;
        if proxy.is_socks() {
            let socks = SocksV5::new(address, to_proxy);
            let Some((user, password)) = proxy.login.clone() else { return open_tunnel(socks, target).await };
            // Go offers the proxy both password and no authentication. hyper offers only one, so try them in turn.
            return match open_tunnel(socks.clone().with_auth(user, password), target.clone()).await {
                Err(first) => open_tunnel(socks, target).await.map_err(|_| first),
                connected => connected,
            };
        }
        let mut tunnel = Tunnel::new(address, to_proxy);
        if let Some(authorization) = proxy.authorization() {
            tunnel = tunnel.with_auth(authorization);
        }
        open_tunnel(tunnel, target.clone()).await.map_err(|error| {
            if error.to_string().ends_with("unsuccessful") {
                io::Error::other(format!("it does not allow, or cannot make, a connection to {target}"))
            } else {
                error
            }
        })
    }
}

/// Boxed here, where the compiler can still see that the future is `Send`.
fn open_tunnel<S>(tunnel: S, target: Uri) -> BoxFuture<'static, io::Result<Io>>
where
    S: Service<Uri, Response = Io, Future: Send, Error: std::error::Error> + Send + 'static,
{
    Box::pin(tunnel.oneshot(target).map_err(|error| io::Error::other(with_causes(&error))))
}

fn connect_to_proxy(proxy: Uri, config: Arc<ClientConfig>) -> BoxFuture<'static, io::Result<Io>> {
    Box::pin(async move {
        let io = tcp(proxy.clone()).await?;
        if is_https(&proxy) { tls(io, config, host_of(&proxy)).await } else { Ok(io) }
    })
}

async fn tcp(address: Uri) -> io::Result<Io> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_keepalive(Some(KEEPALIVE));
    // Nagle's algorithm would stall each new connection for 40 ms, which is several times a whole idle pass.
    connector.set_nodelay(true);
    Ok(TokioIo::new(Box::new(connector.oneshot(address).await.map_err(io::Error::other)?.into_inner())))
}

async fn tls(io: Io, config: Arc<ClientConfig>, name: &str) -> io::Result<Io> {
    let name = ServerName::try_from(name.to_owned())
        .map_err(|_| io::Error::other(format!("{name:?} is not a valid TLS server name")))?;
    Ok(TokioIo::new(Box::new(TlsConnector::from(config).connect(name, io.into_inner()).await?)))
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Stream>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        let timeout = self.timeout;
        let connecting = tokio::time::timeout(timeout, self.clone().connect(target));
        Box::pin(async move {
            connecting.await.map_err(|_| io::Error::other(format!("no connection within {} s", timeout.as_secs())))?
        })
    }
}

/// An open connection, which tells hyper whether its requests go to a proxy and so need their whole URL.
pub(super) struct Stream {
    io: Io,
    is_forwarded: bool,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_forwarded)
    }
}

impl Read for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
