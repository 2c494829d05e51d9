//! A programmable HTTP/1.1 server on loopback, which can also misbehave.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{fs, thread};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// As sent, with the query.
    pub target: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// Whether it asks to change something, and not as a dry run.
    pub fn is_write(&self) -> bool {
        !matches!(self.method.as_str(), "GET" | "HEAD") && !self.target.contains("dryRun")
    }

    pub(super) fn read(stream: &mut impl BufRead) -> Option<Self> {
        let lines = stream.by_ref().lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let mut words = head.first()?.split(' ').map(String::from);
        let headers = head[1..].iter().filter_map(|line| line.split_once(':'));
        let headers = headers.map(|(name, value)| (name.to_lowercase(), value.trim().into())).collect();
        let mut request = Self { method: words.next()?, target: words.next()?, headers, body: Vec::new() };
        request.body = vec![0; request.header("content-length").map_or(Some(0), |length| length.parse().ok())?];
        stream.read_exact(&mut request.body).ok()?;
        Some(request)
    }
}

pub enum Reply {
    Whole {
        status: u16,
        headers: Vec<(String, String)>,
        body: Vec<u8>,
    },
    /// Sent on as it is read.
    Stream {
        status: u16,
        headers: Vec<(String, String)>,
        body: Box<dyn Read>,
    },
    /// These bytes, and then the connection closes: for a body that is cut off.
    Raw(Vec<u8>),
    /// A TCP reset.
    Reset,
    /// Nothing, until the client gives up.
    Hang,
}

impl Reply {
    pub fn new(status: u16, body: impl AsRef<[u8]>) -> Self {
        Self::Whole { status, headers: Vec::new(), body: body.as_ref().into() }
    }

    pub fn ok(body: impl AsRef<[u8]>) -> Self {
        Self::new(200, body)
    }

    /// The file under `root` that the URL path names, or 404.
    pub fn file(root: &Path, path: &str) -> Self {
        let relative = percent_encoding::percent_decode_str(path.trim_start_matches('/')).decode_utf8_lossy();
        fs::read(root.join(&*relative)).map_or_else(|_| Self::new(404, "not found"), Self::ok)
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        if let Self::Whole { headers, .. } | Self::Stream { headers, .. } = &mut self {
            headers.push((name.into(), value.into()));
        }
        self
    }

    /// Returns whether the connection stays open.
    fn send(self, mut stream: &TcpStream, head_only: bool) -> io::Result<bool> {
        let head = |status, headers: Vec<(String, String)>, framing: &str| {
            let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
            format!("HTTP/1.1 {status} \r\n{headers}{framing}\r\n\r\n").into_bytes()
        };
        match self {
            Self::Whole { status, headers, body } => {
                let head = head(status, headers, &format!("content-length: {}", body.len()));
                stream.write_all(&if head_only { head } else { [head, body].concat() }).map(|()| true)
            }
            Self::Stream { status, headers, mut body } => {
                stream.write_all(&head(status, headers, "transfer-encoding: chunked"))?;
                let mut buffer = vec![0; 1 << 16];
                loop {
                    let length = body.read(&mut buffer)?;
                    stream.write_all(&[format!("{length:x}\r\n").as_bytes(), &buffer[..length], b"\r\n"].concat())?;
                    if length == 0 {
                        return Ok(true);
                    }
                }
            }
            Self::Raw(bytes) => stream.write_all(&bytes).map(|()| false),
            Self::Reset => socket2::SockRef::from(stream).set_linger(Some(Duration::ZERO)).map(|()| false),
            Self::Hang => io::copy(&mut stream, &mut io::sink()).map(|_| false),
        }
    }
}

/// Answers each connection on a thread of its own, until dropped.
pub struct Server {
    /// `http://127.0.0.1:PORT`
    pub url: String,
    pub port: u16,
    state: Arc<State>,
}

struct State {
    handler: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    requests: Mutex<Vec<Request>>,
    connections: Mutex<Vec<Weak<TcpStream>>>,
    stopped: AtomicBool,
}

impl Server {
    pub fn start(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let (requests, connections, stopped) = Default::default();
        let state = Arc::new(State { handler: Box::new(handler), requests, connections, stopped });
        let server = Self { url: format!("http://127.0.0.1:{port}"), port, state: state.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !state.stopped.load(Ordering::SeqCst)) {
                let (state, stream) = (state.clone(), Arc::new(stream));
                state.connections.lock().unwrap().push(Arc::downgrade(&stream));
                thread::spawn(move || state.converse(&stream));
            }
        });
        server
    }

    /// Serves a folder.
    pub fn files(root: &Path) -> Self {
        let root = root.to_owned();
        Self::start(move |request| Reply::file(&root, request.path()))
    }

    /// All that it has received.
    pub fn requests(&self) -> Vec<Request> {
        self.state.requests.lock().unwrap().clone()
    }
}

impl State {
    fn converse(&self, stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut reader = BufReader::new(stream);
        while let Some(request) = Request::read(&mut reader) {
            self.requests.lock().unwrap().push(request.clone());
            if !(self.handler)(&request).send(stream, request.method == "HEAD")? {
                break;
            }
        }
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.state.stopped.store(true, Ordering::SeqCst);
        // Wakes the listener, so that it sees the flag.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
        for stream in self.state.connections.lock().unwrap().iter().filter_map(Weak::upgrade) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}
