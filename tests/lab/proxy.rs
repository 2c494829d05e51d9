//! A proxy in front of the API server that makes chosen requests go wrong.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::Duration;

use reqwest::blocking::Client;
use serde_json::json;

use super::api::loopback_client;
use super::cluster::kubeconfig;
use super::{Case, Reply, Request, Server};

pub enum Fault {
    /// Answers with this status in the server's place; a 429 asks for a second's wait.
    Status(u16),
    /// Answers with anything.
    Reply(Reply),
    /// Resets the connection; the server never sees the request.
    Reset,
    /// The server handles the request, and then the connection is reset.
    LostReply,
    /// Never answers; the server never sees the request.
    Hang,
    /// Passes the request on after a wait.
    Delay(Duration),
}

pub struct Proxy {
    /// Leads to the cluster through this proxy.
    pub kubeconfig: PathBuf,
    pub server: Server,
    forwarding: Arc<AtomicUsize>,
}

impl Proxy {
    /// How many requests it has taken in and not yet seen the server answer.
    pub fn forwarding(&self) -> usize {
        self.forwarding.load(Ordering::SeqCst)
    }
}

impl Case {
    /// `decide` sees one request at a time, before the server does, and gives `None` to pass it on.
    pub fn proxy(&self, decide: impl FnMut(&Request) -> Option<Fault> + Send + 'static) -> Proxy {
        let (decide, client, upstream) = (Mutex::new(decide), loopback_client(), self.cluster.url.clone());
        let forwarding = Arc::new(AtomicUsize::new(0));
        let count = forwarding.clone();
        let server = Server::start(move |request| {
            count.fetch_add(1, Ordering::SeqCst);
            let fault = decide.lock().unwrap()(request);
            let forward = || forward(&client, &upstream, request).unwrap_or(Reply::Reset);
            let reply = match fault {
                None => forward(),
                Some(Fault::Status(code)) => failure(code),
                Some(Fault::Reply(reply)) => reply,
                Some(Fault::Reset) => Reply::Reset,
                Some(Fault::Hang) => Reply::Hang,
                Some(Fault::LostReply) => {
                    forward();
                    Reply::Reset
                }
                Some(Fault::Delay(wait)) => {
                    sleep(wait);
                    forward()
                }
            };
            count.fetch_sub(1, Ordering::SeqCst);
            reply
        });
        let config = kubeconfig(json!({"server": server.url}), json!({"token": "channels"}));
        Proxy { kubeconfig: self.write(&format!("kubeconfig-{}", server.port), config), server, forwarding }
    }
}

fn forward(client: &Client, upstream: &str, request: &Request) -> reqwest::Result<Reply> {
    let mut onward = client.request(request.method.parse().unwrap(), format!("{upstream}{}", request.target));
    for name in ["accept", "accept-encoding", "content-type", "user-agent"] {
        if let Some(value) = request.header(name) {
            onward = onward.header(name, value);
        }
    }
    // kubectl sends no credentials over plain HTTP.
    let response = onward.bearer_auth("channels").body(request.body.clone()).send()?;
    let headers =
        response.headers().iter().filter(|(name, _)| *name != "content-length" && *name != "transfer-encoding");
    let headers = headers.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
    Ok(Reply::Stream { status: response.status().as_u16(), headers: headers.collect(), body: Box::new(response) })
}

fn failure(code: u16) -> Reply {
    let reason = match code {
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        429 => "TooManyRequests",
        500 => "InternalError",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "",
    };
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": "injected fault",
    });
    let reply = Reply::new(code, status.to_string()).header("content-type", "application/json");
    if code == 429 { reply.header("retry-after", "1") } else { reply }
}
