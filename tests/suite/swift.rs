//! Swift and Keystone as a scripted server. `make test-swift` runs the real ones.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::lab::{Call, Reply, Request, Server, TlsServer, scratch};
use crate::stores::{MANIFEST, assert_idle_passes_download_nothing, assert_read, files, validate};

const URL: &str = "swift://state/channel.yaml";

/// Has Swift in the regions `east` and `west`. `is_valid` judges the number of a token.
fn cloud(is_valid: impl Fn(usize, &Request) -> bool + Send + Sync + 'static) -> Server {
    let issued = AtomicUsize::new(0);
    Server::start(move |request| {
        let own = format!("http://{}", request.header("host").unwrap());
        let endpoint = |interface, region| json!({"interface": interface, "region": region, "url": format!("{own}/{interface}/{region}")});
        match request.path() {
            "/" => {
                let version =
                    |id, path| json!({"id": id, "links": [{"rel": "self", "href": format!("{own}/{path}/")}]});
                Reply::new(
                    300,
                    json!({"versions": {"values": [version("v2.0", "v2.0"), version("v3.14", "identity/v3")]}})
                        .to_string(),
                )
            }
            "/identity/v3/auth/tokens" if String::from_utf8_lossy(&request.body).contains("\"hunter2\"") => {
                let endpoints = [endpoint("internal", "east"), endpoint("public", "east"), endpoint("public", "west")];
                let catalog = json!([{"type": "compute", "endpoints": [endpoint("public", "south")]}, {"type": "object-store", "endpoints": endpoints}]);
                let token = issued.fetch_add(1, Ordering::SeqCst).to_string();
                Reply::new(201, json!({"token": {"catalog": catalog}}).to_string()).header("x-subject-token", &token)
            }
            _ if request.header("x-auth-token").is_some_and(|token| is_valid(token.parse().unwrap(), request)) => {
                files(request)
            }
            _ => Reply::new(401, &request.body),
        }
    })
}

fn login(url: &str) -> [(&'static str, &str); 4] {
    [("OS_AUTH_URL", url), ("OS_USERNAME", "kops"), ("OS_PASSWORD", "hunter2"), ("OS_PROJECT_ID", "")]
}

fn read(server: &Server) -> Call {
    validate(URL).envs(login(&server.url))
}

fn logins(server: &Server) -> Vec<Value> {
    server.requests().iter().filter_map(|request| serde_json::from_slice(&request.body).ok()).collect()
}

#[test]
fn the_public_endpoint_of_the_region_is_read_after_one_login() {
    for (region, chosen) in [("", "east"), ("'west'", "west")] {
        let server = cloud(|_, _| true);
        assert_read(read(&server).env("OS_REGION_NAME", region).run());
        assert_eq!(server.requests().pop().unwrap().path(), format!("/public/{chosen}/state/team.yaml"));
        assert_eq!(logins(&server).len(), 1);
    }
    read(&cloud(|_, _| true)).env("OS_REGION_NAME", "south").run().fails().says("in south, only in east, west");
}

#[test]
fn a_refused_token_is_replaced_once() {
    let expiring = cloud(|token, request| token > 0 || request.path().ends_with("channel.yaml"));
    assert_read(read(&expiring).run());
    let refusing = cloud(|_, _| false);
    read(&refusing).run().fails().says("does not accept the token");
    assert_eq!((logins(&expiring).len(), logins(&refusing).len()), (2, 2));
}

#[test]
fn credentials_come_from_kops_file_or_clouds_yaml() {
    let (server, dir) = (cloud(|_, _| true), scratch());
    let write = |path: &str, text: &str| {
        fs::create_dir_all(dir.path().join(path).parent().unwrap()).unwrap();
        fs::write(dir.path().join(path), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    };
    let read = || validate(URL).env("HOME", dir.path());
    read().run().fails().says("no OpenStack credentials");
    write(
        ".openstack/config",
        &format!("[Default]\nidentity={}/v2.0\nuser=ini\npassword=hunter2\n[Global]\nregion=west\n", server.url),
    );
    write(
        ".config/openstack/clouds.yaml",
        &format!("clouds:\n  ours:\n    auth: {{auth_url: '{}', username: 007}}\n", server.url),
    );
    write(".config/openstack/secure.yaml", "clouds: {ours: {auth: {password: hunter2}}}\n");
    assert_read(read().run());
    assert_read(read().env("OS_CLOUD", "ours").run());
    let users: Vec<_> =
        logins(&server).iter().map(|it| it["auth"]["identity"]["password"]["user"]["name"].clone()).collect();
    assert_eq!(users, ["ini", "007"]);
    read().env("OS_CLOUD", "theirs").run().fails().says("no clouds.yaml has that cloud");
}

#[test]
fn each_failure_has_its_own_message_without_the_password() {
    let server = cloud(|_, _| true);
    read(&server)
        .env("OS_PASSWORD", "hunter22")
        .args(&["--v=9"])
        .run()
        .fails()
        .says("Keystone does not accept")
        .never_says("hunter2");
    validate("swift://state/absent.yaml").envs(login(&server.url)).run().fails().says("no such container or object");
    read(&Server::start(|_| Reply::ok("<html>"))).run().fails().says("no version 3");
}

#[test]
fn a_certificate_is_verified_unless_kops_variable_says_otherwise() {
    let server = TlsServer::start(format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{MANIFEST}"));
    let read = || validate(URL).envs([("OS_STORAGE_URL", &*server.url), ("OS_AUTH_TOKEN", "token")]);
    read()
        .env("KOPS_OS_TLS_INSECURE_SKIP_VERIFY", "false")
        .run()
        .fails()
        .says("OS_CACERT")
        .says("KOPS_OS_TLS_INSECURE_SKIP_VERIFY");
    assert_read(read().env("KOPS_OS_TLS_INSECURE_SKIP_VERIFY", "1").run());
    assert_read(read().env("OS_CACERT", server.ca_file()).run());
}

#[test]
fn an_idle_service_downloads_nothing() {
    let server = Server::start(files);
    assert_idle_passes_download_nothing(&server, URL, &[("OS_STORAGE_URL", &server.url), ("OS_AUTH_TOKEN", "token")]);
}
