//! HTTPS on loopback, with a CA of its own.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, thread};

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tempfile::TempDir;

use super::{Authority, scratch};

/// Gives every request the same raw reply, for as long as the tests run.
pub struct TlsServer {
    /// `https://127.0.0.1:PORT`
    pub url: String,
    pub port: u16,
    dir: TempDir,
}

impl TlsServer {
    pub fn start(reply: String) -> Self {
        let (authority, dir) = (Authority::generate(), scratch());
        fs::write(dir.path().join("ca.pem"), authority.pem()).unwrap();
        let config = server_config(&authority);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = answer(&config, stream, &reply)));
        Self { url: format!("https://127.0.0.1:{port}"), port, dir }
    }

    /// For `SSL_CERT_FILE`.
    pub fn ca_file(&self) -> PathBuf {
        self.dir.path().join("ca.pem")
    }
}

pub(super) fn server_config(authority: &Authority) -> Arc<ServerConfig> {
    let identity = authority.issue("server");
    let certificate = CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    Arc::new(builder.with_no_client_auth().with_single_cert(vec![certificate], key).unwrap())
}

fn answer(config: &Arc<ServerConfig>, stream: TcpStream, reply: &str) -> io::Result<()> {
    let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).map_err(io::Error::other)?, stream);
    BufReader::new(&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
    stream.write_all(reply.as_bytes())?;
    stream.conn.send_close_notify();
    stream.flush()
}
