//! Every client goes through proxies in the same way. `server.test` has no address, so only a proxy can reach it.

use std::fs;

use serde_json::{Value, json};

use crate::lab::{Call, Case, Relay, Reply, Server, TlsServer, free_port};
use crate::stores::{MANIFEST, assert_read, files, validate};

/// `user:hunter2`, in lower case as the relay keeps it.
const LOGIN: &str = "proxy-authorization: basic dxnlcjpodw50zxiy";

/// A call for each store that can be pointed at `endpoint`.
fn each_store(endpoint: &str) -> Vec<Call> {
    let s3 = [("S3_ENDPOINT", endpoint), ("S3_ACCESS_KEY_ID", "id"), ("S3_SECRET_ACCESS_KEY", "secret")];
    vec![
        validate(&format!("{endpoint}/team.yaml")),
        validate("s3://state/team.yaml").envs(s3),
        validate("gs://state/team.yaml").env("STORAGE_EMULATOR_HOST", endpoint),
        validate("azureblob://account/state/team.yaml")
            .envs([("AZURE_STORAGE_ENDPOINT", endpoint), ("AZURE_STORAGE_KEY", "a2V5")]),
    ]
}

#[test]
fn each_store_is_read_through_each_kind_of_proxy() {
    let plain = Server::start(files);
    let head = format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}", MANIFEST.len());
    let secure = TlsServer::start(format!("{head}\r\n\r\n{MANIFEST}"));
    for (scheme, target, asked) in [
        ("http", "http", "get http://server.test/"),
        ("http", "https", "connect server.test:443"),
        ("https", "http", "get http://server.test/"),
        ("https", "https", "connect server.test:443"),
        ("socks5", "http", "user:hunter2@server.test:80"),
        ("socks5", "https", "user:hunter2@server.test:443"),
    ] {
        let relay = Relay::start(scheme, if target == "http" { plain.port } else { secure.port });
        for call in each_store(&format!("{target}://server.test")) {
            let call =
                call.env("SSL_CERT_FILE", secure.ca_file()).env("SSL_CERT_DIR", relay.ca_file().parent().unwrap());
            assert_read(
                call.env(&format!("{target}_proxy"), format!("{scheme}://user:hunter2@{}", relay.address)).run(),
            );
        }
        let seen = relay.seen();
        let is_right = |head: &String| head.starts_with(asked) && (scheme == "socks5" || head.contains(LOGIN));
        assert!(seen.len() == 4 && seen.iter().all(is_right), "{scheme} to {target}: {seen:?}");
    }
}

#[test]
fn loopback_is_never_proxied() {
    let (store, proxy) = (Server::start(files), Server::start(|_| Reply::new(403, "")));
    for call in each_store(&store.url) {
        assert_read(call.env("HTTP_PROXY", &proxy.url).run());
    }
    assert!(proxy.requests().is_empty());
}

#[test]
fn a_proxy_that_fails_is_named_without_its_password() {
    let refusing = Server::start(|_| Reply::new(407, ""));
    for (port, words) in [(free_port(), "refused"), (refusing.port, "authorization required")] {
        for call in each_store("https://server.test") {
            let output = call.env("HTTPS_PROXY", format!("user:hunter2@127.0.0.1:{port}")).run().fails();
            output.says(&format!("the proxy 127.0.0.1:{port}")).says(words).never_says("hunter2");
        }
    }
}

#[test]
fn a_registry_is_read_through_the_proxy() {
    let store = Server::start(|_| Reply::new(404, ""));
    let relay = Relay::start("http", store.port);
    let read = || {
        validate("oci://server.test/addons:v1/channel.yaml")
            .envs(["HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, &relay.address)))
    };
    read().env("CHANNELS_PLAIN_HTTP_REGISTRIES", "other.test, server.test").run().fails().says("has no manifests/v1");
    assert!(relay.seen()[0].starts_with("get http://server.test/v2/addons/manifests/v1"));
}

#[test]
fn the_cluster_is_reached_through_each_kind_of_proxy() {
    let case = Case::new();
    for scheme in ["http", "https", "socks5"] {
        let relay = Relay::start(scheme, case.cluster.port());
        let url = format!("{scheme}://user:hunter2@{}", relay.address);
        for (in_file, in_variable) in [(&*url, ""), ("", &url)] {
            let mut config: Value = serde_json::from_slice(&fs::read(case.kubeconfig()).unwrap()).unwrap();
            let cluster = &mut config["clusters"][0]["cluster"];
            (cluster["server"], cluster["proxy-url"]) = (json!("https://api.test:6443"), json!(in_file));
            cluster["tls-server-name"] = json!("server.test");
            let call = case.call(&["get", "addons"]).env("KUBECONFIG", case.write("proxied", config.to_string()));
            call.env("HTTPS_PROXY", in_variable).env("SSL_CERT_FILE", relay.ca_file()).run().succeeds();
        }
        assert!(relay.seen().iter().all(|asked| asked.contains("api.test:6443")), "{:?}", relay.seen());
    }
}
