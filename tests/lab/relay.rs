//! A proxy on loopback, for HTTP and SOCKS 5. Whatever host it is asked for, it connects to one loopback port.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::TlsAcceptor;

use super::tls::server_config;
use super::{Authority, scratch};

type Seen = Arc<Mutex<Vec<String>>>;

pub struct Relay {
    /// `127.0.0.1:PORT`
    pub address: String,
    seen: Seen,
    dir: TempDir,
    runtime: Runtime,
}

impl Relay {
    /// `scheme` is `http`, `https` or `socks5`. With `tls` it is no proxy, but puts TLS in front of a plain server.
    pub fn start(scheme: &'static str, upstream: u16) -> Self {
        let (authority, dir, seen) = (Authority::generate(), scratch(), Seen::default());
        std::fs::write(dir.path().join("ca.pem"), authority.pem()).unwrap();
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (acceptor, log) = (TlsAcceptor::from(server_config(&authority)), seen.clone());
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (acceptor, log) = (acceptor.clone(), log.clone());
                tokio::spawn(async move {
                    match scheme {
                        "socks5" => socks(client, upstream, log).await,
                        "https" => http(acceptor.accept(client).await?, upstream, log).await,
                        "tls" => join(acceptor.accept(client).await?, upstream).await,
                        _ => http(client, upstream, log).await,
                    }
                });
            }
        });
        Self { address, seen, dir, runtime }
    }

    /// For each connection, what it asked for and with which credentials, in lower case.
    pub fn seen(&self) -> Vec<String> {
        self.seen.lock().unwrap().clone()
    }

    pub fn ca_file(&self) -> PathBuf {
        self.dir.path().join("ca.pem")
    }
}

async fn http(client: impl AsyncRead + AsyncWrite + Unpin, upstream: u16, seen: Seen) -> io::Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while client.read_line(&mut head).await? > 2 {}
    seen.lock().unwrap().push(head.to_lowercase());
    let mut server = TcpStream::connect(("127.0.0.1", upstream)).await?;
    if head.starts_with("CONNECT") {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        server.write_all(head.as_bytes()).await?;
    }
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// Takes host names only, and asks for a password if the client offers one.
async fn socks(mut client: TcpStream, upstream: u16, seen: Seen) -> io::Result<()> {
    let mut login = String::new();
    client.read_u8().await?;
    if counted(&mut client).await?.contains('\u{2}') {
        client.write_all(&[5, 2]).await?;
        client.read_u8().await?;
        login = format!("{}:{}@", counted(&mut client).await?, counted(&mut client).await?);
        client.write_all(&[1, 0]).await?;
    } else {
        client.write_all(&[5, 0]).await?;
    }
    client.read_u32().await?;
    let asked = format!("{login}{}:{}", counted(&mut client).await?, client.read_u16().await?);
    seen.lock().unwrap().push(asked);
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    join(client, upstream).await
}

async fn join(mut client: impl AsyncRead + AsyncWrite + Unpin, upstream: u16) -> io::Result<()> {
    copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", upstream)).await?).await.map(drop)
}

/// A length, and then so many bytes.
async fn counted(client: &mut TcpStream) -> io::Result<String> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
