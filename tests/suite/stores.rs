//! Every store, through `validate`, which reads a channel and its manifests and needs no cluster.

use std::io::Read;
use std::sync::atomic::{AtomicUsize, Ordering};

use percent_encoding::percent_decode_str;

use crate::lab::{Call, Case, Output, Reply, Request, Server, TlsServer, free_port, until};

pub const CHANNEL: &str = "kind: Addons\nspec:\n  addons:\n  - {name: team, id: '1', manifest: team.yaml}\n";
pub const MANIFEST: &str = "apiVersion: v1\nkind: Namespace\nmetadata: {name: team}\n";

pub fn validate(url: &str) -> Call {
    Call::new(&["validate", url, "--output=json"])
}

#[track_caller]
pub fn assert_read(output: Output) {
    let validation = output.succeeds().json();
    assert_eq!((&validation["addons"], &validation["objects"]), (&1.into(), &1.into()), "{validation}");
}

/// The channel and its manifest, in whatever folder is asked for, as every store's protocol would answer.
pub fn files(request: &Request) -> Reply {
    let path = percent_decode_str(request.path()).decode_utf8_lossy();
    let reply = match path.rsplit('/').next() {
        _ if request.header("if-none-match") == Some("\"1\"") => Reply::new(304, ""),
        Some("channel.yaml") => Reply::ok(CHANNEL),
        Some("team.yaml") => Reply::ok(MANIFEST),
        _ => return Reply::new(404, ""),
    };
    reply.header("etag", "\"1\"").header("last-modified", "Mon, 01 Jan 2024 00:00:00 GMT")
}

/// Fails the first requests in the ways that pass.
pub fn flaky() -> Server {
    let turn = AtomicUsize::new(0);
    Server::start(move |request| match turn.fetch_add(1, Ordering::SeqCst) {
        0 => Reply::new(503, ""),
        1 => Reply::Reset,
        2 => cut_off(),
        4 => Reply::new(429, ""),
        _ => files(request),
    })
}

pub fn cut_off() -> Reply {
    let headers = "content-length: 500\r\netag: \"0\"\r\nlast-modified: Mon, 01 Jan 2024 00:00:00 GMT";
    Reply::Raw(format!("HTTP/1.1 200 OK\r\n{headers}\r\n\r\nkind: Addons\n").into())
}

/// Runs the service on a `server` that answers with [`files`], until it has been idle for some passes.
#[track_caller]
pub fn assert_idle_passes_download_nothing(server: &Server, url: &str, variables: &[(&str, &str)]) {
    let case = Case::new();
    let listen = format!("--listen=127.0.0.1:{}", free_port());
    let call = case.call(&["serve", "--channels", url, "--interval=100ms", &listen]);
    let _service = call.envs(variables.iter().copied()).start();
    until("the addon is recorded", || case.record_of("kube-system", "team").is_some());
    let before = server.requests().len();
    until("three more passes", || server.requests().len() >= before + 3);
    let downloads = server.requests().into_iter().filter(|request| request.header("if-none-match").is_none());
    assert_eq!(downloads.count(), 2, "only the first read of each file may be unconditional");
}

fn channel_at(server: &Server) -> String {
    format!("{}/addons/channel.yaml", server.url)
}

pub fn gzipped(contents: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(contents, flate2::Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}

#[test]
fn an_object_that_is_stored_compressed_is_unpacked_up_to_the_size_limit() {
    // Gzip files may be joined, so this one takes no time to make.
    let huge = gzipped(&[b'#'; 1 << 20]).repeat(65);
    let server = Server::start(move |request| {
        let body = if request.path().ends_with("huge") { huge.clone() } else { gzipped(MANIFEST.as_bytes()) };
        Reply::ok(body).header("content-encoding", "gzip")
    });
    let keys = [("S3_ENDPOINT", &*server.url), ("S3_ACCESS_KEY_ID", "id"), ("S3_SECRET_ACCESS_KEY", "secret")];
    for store in [&*server.url, "s3://state", "gs://state"] {
        let read =
            |file| validate(&format!("{store}/{file}")).envs(keys).env("STORAGE_EMULATOR_HOST", &server.url).run();
        assert_read(read("team.yaml"));
        read("huge").fails().says("64 MiB");
    }
}

#[test]
fn http_follows_redirects_and_keeps_credentials_from_the_next_host() {
    let store = Server::start(files);
    let target = store.url.clone();
    let front =
        Server::start(move |request| Reply::new(302, "").header("location", &format!("{target}{}", request.path())));
    assert_read(validate(&format!("http://user:word@127.0.0.1:{}/channel.yaml?sig=1", front.port)).run());
    assert!(front.requests().iter().all(|request| request.header("authorization") == Some("Basic dXNlcjp3b3Jk")));
    assert!(
        store.requests().iter().all(|request| request.header("authorization").or(request.header("referer")).is_none())
    );
}

#[test]
fn http_redirects_end() {
    let circle = Server::start(|request| Reply::new(307, "").header("location", request.path()));
    validate(&channel_at(&circle)).run().fails().says("too many redirects");
}

#[test]
fn https_trusts_the_systems_roots_only() {
    let server = TlsServer::start(format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{MANIFEST}"));
    assert_read(validate(&server.url).env("SSL_CERT_FILE", server.ca_file()).run());
    validate(&server.url).run().fails().says("certificate").says("SSL_CERT_FILE");
}

#[test]
fn a_file_of_roots_adds_to_the_folder_of_roots() {
    let server = TlsServer::start(format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{MANIFEST}"));
    let folders = format!("/absent:{}", server.ca_file().parent().unwrap().display());
    assert_read(validate(&server.url).env("SSL_CERT_FILE", "/dev/null").env("SSL_CERT_DIR", folders).run());
}

#[test]
fn https_does_not_redirect_to_http() {
    let plain = Server::start(files);
    let server = TlsServer::start(format!("HTTP/1.1 302 Found\r\nlocation: {}\r\n\r\n", channel_at(&plain)));
    validate(&server.url).env("SSL_CERT_FILE", server.ca_file()).run().fails().says("unencrypted");
    assert!(plain.requests().is_empty());
}

#[test]
fn http_works_on_a_machine_without_roots() {
    let server = Server::start(files);
    assert_read(
        validate(&channel_at(&server)).envs([("SSL_CERT_FILE", "/dev/null"), ("SSL_CERT_DIR", "/absent")]).run(),
    );
}

#[test]
fn http_retries_only_what_may_pass() {
    assert_read(validate(&channel_at(&flaky())).run());
    for (status, attempts) in [(404, 1), (403, 1), (500, 4)] {
        let server = Server::start(move |_| Reply::new(status, ""));
        validate(&channel_at(&server)).run().fails().says(&format!("answered {status}"));
        assert_eq!(server.requests().len(), attempts);
    }
}

#[test]
fn half_an_answer_or_a_login_page_is_never_an_empty_channel() {
    let raw = |text: &str| Reply::Raw(text.into());
    let server = Server::start(move |request| match request.path() {
        "/short" => cut_off(),
        "/chunked" => raw("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\nd\r\nkind: Addons\n\r\n"),
        "/nothing" => raw("HTTP/1.1 200 OK\r\n\r\n"),
        "/login" => Reply::ok("\n<!DOCTYPE html>\n<form>Sign in: now</form>"),
        "/blank" => Reply::ok("").header("content-type", "text/html; charset=utf-8"),
        "/json" => Reply::ok(r#"{"error": "sign in"}"#),
        "/partial" => Reply::new(206, "kind: Addons"),
        "/unasked" => Reply::new(304, ""),
        _ => Reply::new(204, ""),
    });
    for (path, words) in [
        ("short", "cut off"),
        ("chunked", "cut off"),
        ("nothing", "cut off"),
        ("login", "HTML page"),
        ("blank", "HTML page"),
        ("json", "kind is missing"),
        ("partial", "206"),
        ("unasked", "304"),
        ("empty", "204"),
    ] {
        validate(&format!("{}/{path}", server.url)).run().fails().says(words);
    }
}

#[test]
fn yaml_that_a_server_calls_html_is_read() {
    let server = Server::start(|request| files(request).header("content-type", "text/html"));
    assert_read(validate(&channel_at(&server)).run());
}

#[test]
fn a_download_ends_at_the_size_limit() {
    let server = Server::start(|request| match request.path() {
        "/announced" => Reply::Raw("HTTP/1.1 200 OK\r\ncontent-length: 900000000000\r\n\r\n".into()),
        _ => Reply::Stream { status: 200, headers: Vec::new(), body: Box::new(std::io::repeat(b'#')) },
    });
    for path in ["announced", "endless"] {
        validate(&format!("{}/{path}", server.url)).run().fails().says("64 MiB");
    }
}

#[test]
fn passwords_and_signatures_reach_no_output_and_no_record() {
    let case = Case::new();
    let server = Server::start(|request| if request.path() == "/reset" { Reply::Reset } else { files(request) });
    let apply = |path: &str| {
        let url = format!("http://user:hunter2@127.0.0.1:{}/{path}?signature=hunter2", server.port);
        case.run(&["apply", "channel", &url, "--yes", "--v=9"]).never_says("hunter2").never_says("dXNlcjpodW50ZXIy")
    };
    apply("reset").fails().says("/reset");
    apply("missing").fails().says("/missing");
    apply("addons/channel.yaml").succeeds();
    assert_eq!(case.record_of("kube-system", "team").unwrap()["channel"], channel_at(&server));
}

#[test]
fn a_remote_channel_cannot_install_a_local_file() {
    let case = Case::new();
    let settings = case.config_map("settings", "local");
    let local = case.write("local.yaml", settings.to_string());
    let server =
        Server::start(move |_| Reply::ok(CHANNEL.replace("team.yaml", &format!("'file://{}'", local.display()))));
    let writes =
        case.writes_during(|| case.run(&["apply", "channel", &server.url, "--yes"]).fails().says("local file"));
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn an_idle_service_downloads_nothing_over_http() {
    let server = Server::start(files);
    assert_idle_passes_download_nothing(&server, &channel_at(&server), &[]);
}

#[test]
fn other_schemes_are_refused_by_name() {
    validate("s4://state/channel.yaml").run().fails().says("the scheme s4 is unknown");
    validate("s3://state").run().fails().says("a bucket and a key");
}
