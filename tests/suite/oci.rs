//! Registries: a real one where it can show it, and a scripted one for token services and faults.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::lab::{Call, Case, Registry, Reply, Request, Server, scratch, script, sha256};
use crate::signatures::{channel_file, sign};
use crate::stores::{CHANNEL, MANIFEST, assert_read, gzipped, validate};

/// `addons/channel.yaml` and its manifest.
fn folder() -> TempDir {
    let dir = scratch();
    fs::create_dir(dir.path().join("addons")).unwrap();
    fs::write(dir.path().join("addons/channel.yaml"), CHANNEL).unwrap();
    fs::write(dir.path().join("addons/team.yaml"), MANIFEST).unwrap();
    dir
}

fn with_docker_config(call: Call, dir: &TempDir, config: Value) -> Call {
    fs::write(dir.path().join("config.json"), config.to_string()).unwrap();
    call.env("DOCKER_CONFIG", dir.path()).env("PATH", dir.path())
}

#[test]
fn files_and_folders_are_read_by_tag_or_digest_however_they_were_pushed() {
    let (registry, dir) = (Registry::public(), folder());
    for (from, paths, file) in [
        ("", &["addons"][..], "addons/channel.yaml"),
        ("", &["./addons/"], "addons/channel.yaml"),
        ("", &["addons/channel.yaml", "./addons/team.yaml"], "addons/channel.yaml"),
        ("addons", &["."], "channel.yaml"),
        ("addons", &["channel.yaml:application/yaml", "team.yaml"], "channel.yaml"),
    ] {
        let digest = registry.push("platform/addons:v1", &dir.path().join(from), paths);
        for version in [":v1".into(), format!("@{digest}"), format!(":moved@{digest}")] {
            assert_read(validate(&format!("oci://{}/platform/addons{version}/{file}", registry.host)).run());
        }
    }
    for (rest, words) in [
        (":v1", "It holds channel.yaml, team.yaml"),
        (":v1/absent.yaml", "has no such file"),
        (":v2/channel.yaml", "has no manifests/v2"),
        ("/channel.yaml", "neither a tag nor a digest"),
    ] {
        validate(&format!("oci://{}/platform/addons{rest}", registry.host)).run().fails().says(words);
    }
}

#[test]
fn a_link_in_a_folder_leads_only_to_that_folder() {
    let (registry, dir) = (Registry::public(), folder());
    let link =
        |target: &str, name: &str| std::os::unix::fs::symlink(target, dir.path().join("addons").join(name)).unwrap();
    link("channel.yaml", "stable.yaml");
    link("circle.yaml", "circle.yaml");
    link(".", "latest");
    link(dir.path().join("addons/team.yaml").to_str().unwrap(), "local.yaml");
    registry.push("addons:v1", dir.path(), &["addons"]);
    let read = |file: &str| validate(&format!("oci://{}/addons:v1/addons/{file}", registry.host)).run();
    assert_read(read("stable.yaml"));
    assert_eq!(registry.requests().len(), 2, "one manifest and one layer");
    assert_read(read("latest/stable.yaml"));
    read("circle.yaml").fails().says("no such file");
    read("local.yaml").fails().says("no such file");
}

#[test]
fn a_password_comes_from_dockers_file_or_its_helper() {
    let (registry, dir) = (Registry::private(), folder());
    registry.push("addons:v1", dir.path(), &["addons"]);
    let host = &*registry.host;
    let answer = json!({"Username": Registry::USER, "Secret": Registry::PASSWORD});
    script(
        dir.path(),
        "docker-credential-ours",
        &format!("read server; [ \"$1 $server\" = 'get {host}' ] && echo '{answer}'"),
    );
    script(dir.path(), "docker-credential-empty", "echo credentials not found in native keychain; exit 1");
    script(dir.path(), "docker-credential-broken", "echo hunter2; echo hunter2 >&2; exit 1");
    let read = |config: Value| {
        let call =
            validate(&format!("oci://{host}/addons:v1/addons/channel.yaml")).env("SSL_CERT_FILE", registry.ca_file());
        with_docker_config(call, &dir, config).args(&["--v=9"]).run().never_says("hunter2")
    };
    let auths =
        |password: &str| json!({host: {"auth": BASE64_STANDARD.encode(format!("{}:{password}", Registry::USER))}});

    assert_read(read(json!({"auths": auths(Registry::PASSWORD)})));
    assert_read(read(json!({"auths": auths(Registry::PASSWORD), "credsStore": "empty"})));
    assert_read(read(json!({"auths": {host: {}}, "credsStore": "ours"})));
    assert_read(read(json!({"credHelpers": {host: "ours"}, "credsStore": "broken"})));
    read(json!({})).fails().says("wants a password").says(&format!("docker login {host}"));
    read(json!({"auths": auths("hunter22")})).fails().says("access is denied");
    read(json!({"credsStore": "broken"})).fails().says("docker-credential-broken failed");
    read(json!({"credsStore": "absent"})).fails().says("docker-credential-absent cannot be run");
}

#[test]
fn a_service_follows_a_signed_tag_and_downloads_nothing_while_it_stands() {
    let (case, registry) = (Case::new(), Registry::public());
    let release = |value: &str| {
        let addon = case.publish(case.addon(&[&case.config_map("settings", value)]));
        let file = channel_file(&case);
        sign(case.dir(), "ours", file);
        registry.push("addons:stable", case.dir(), &[file, &format!("{file}.sigstore.json"), addon.path()]);
        addon
    };
    let first = release("one");
    let url = format!("oci://{}/addons:stable/{}", registry.host, channel_file(&case));
    let service = case.call(&["serve", "--channels", &url, "--interval=100ms", "--verify-key=ours.pub"]).serve();
    service.wait_ready();
    assert!(case.is_recorded(&first) && case.record().unwrap()["channel"] == url);

    let second = release("two");
    crate::lab::until("the second release is recorded", || case.is_recorded(&second));
    service.wait_passes(2);
    let before = registry.requests().len();
    service.wait_passes(3);
    let idle = registry.requests().split_off(before);
    assert!(
        !idle.is_empty() && idle.iter().all(|request| request.starts_with("HEAD /v2/addons/manifests/stable")),
        "{idle:?}"
    );
}

/// An artifact with these layers. One without a name is a folder.
fn artifact(layers: &[(&str, &[u8])], request: &Request) -> Reply {
    let digest = |contents: &[u8]| format!("sha256:{}", sha256(contents));
    if let Some((_, contents)) = layers.iter().find(|(_, contents)| request.path().ends_with(&digest(contents))) {
        return Reply::ok(contents);
    }
    let layer = |(name, contents): &(&str, &[u8])| {
        let annotations = if name.is_empty() { json!({}) } else { json!({"org.opencontainers.image.title": name}) };
        json!({"mediaType": "application/tar+gzip", "digest": digest(contents), "size": contents.len(), "annotations": annotations})
    };
    Reply::ok(
        json!({"schemaVersion": 2, "config": layer(&("", b"{}")), "layers": Vec::from_iter(layers.iter().map(layer))})
            .to_string(),
    )
}

const LAYERS: [(&str, &[u8]); 2] = [("channel.yaml", CHANNEL.as_bytes()), ("team.yaml", MANIFEST.as_bytes())];

fn read_from(server: &Server) -> Call {
    let host = format!("127.0.0.1:{}", server.port);
    validate(&format!("oci://{host}/addons:v1/channel.yaml")).env("CHANNELS_PLAIN_HTTP_REGISTRIES", host)
}

#[test]
fn a_token_is_fetched_once_and_stays_with_the_registry() {
    let (blobs, dir) = (Server::start(|request| artifact(&LAYERS, request)), scratch());
    for (entry, words) in [
        (json!({}), "GET /token?scope=repository%3Aaddons%3Apull&service=a%2C+b None"),
        (json!({"username": "u", "password": "p"}), "Basic dTpw"),
        (json!({"identitytoken": "again"}), "grant_type=refresh_token&client_id=channels&refresh_token=again"),
    ] {
        let elsewhere = blobs.url.clone();
        let server = Server::start(move |request| match (request.path(), request.header("authorization")) {
            ("/token", _) => Reply::ok(r#"{"access_token": "granted"}"#),
            (path, Some("Bearer granted")) if path.contains("blobs") => {
                Reply::new(307, "").header("location", &format!("{elsewhere}{path}"))
            }
            (_, Some("Bearer granted")) => artifact(&LAYERS, request),
            _ => {
                let challenge =
                    format!(r#"Bearer realm="http://{}/token",service="a, b""#, request.header("host").unwrap());
                Reply::new(401, "").header("www-authenticate", &challenge)
            }
        });
        let config = json!({"auths": {format!("127.0.0.1:{}", server.port): entry}});
        assert_read(with_docker_config(read_from(&server), &dir, config).run());
        let asked = server.requests().into_iter().filter(|request| request.path() == "/token");
        let asked: Vec<_> = asked
            .map(|it| {
                format!(
                    "{} {} {:?} {}",
                    it.method,
                    it.target,
                    it.header("authorization"),
                    String::from_utf8_lossy(&it.body)
                )
            })
            .collect();
        assert!(asked.len() == 1 && asked[0].contains(words), "{asked:?}");
    }
    assert!(blobs.requests().iter().all(|request| request.header("authorization").is_none()));
}

#[test]
fn a_registry_that_another_redirects_to_is_asked_for_its_own_token() {
    let real = Server::start(|request| match (&*request.target, request.header("authorization")) {
        ("/token?scope=theirs", None) => Reply::ok(r#"{"token": "granted"}"#),
        (_, Some("Bearer granted")) => artifact(&LAYERS, request),
        _ => {
            let challenge =
                format!(r#"Bearer realm="http://{}/token",scope="theirs""#, request.header("host").unwrap());
            Reply::new(401, "").header("www-authenticate", &challenge)
        }
    });
    let target = real.url.clone();
    let front =
        Server::start(move |request| Reply::new(307, "").header("location", &format!("{target}{}", request.path())));
    let config = json!({"auths": {format!("127.0.0.1:{}", front.port): {"username": "u", "password": "p"}}});
    let dir = scratch();
    assert_read(with_docker_config(read_from(&front), &dir, config).run());
}

#[test]
fn a_tag_that_moves_during_a_read_does_not_mix_two_releases() {
    let asked = AtomicUsize::new(0);
    let server = Server::start(move |request| {
        match request.path().ends_with("/v1") && asked.fetch_add(1, Ordering::SeqCst) > 0 {
            true => artifact(&[("team.yaml", b"[")], request),
            false => artifact(&LAYERS, request),
        }
    });
    assert_read(read_from(&server).run());
}

#[test]
fn what_a_registry_sends_is_checked_and_bounded() {
    let endless = || Reply::Stream { status: 200, headers: Vec::new(), body: Box::new(std::io::repeat(b' ')) };
    let fails = |words: &str, handler: Box<dyn Fn(&Request) -> Reply + Send + Sync>| {
        read_from(&Server::start(handler)).run().fails().says(words);
    };
    fails("limit of 4 MiB", Box::new(move |_| endless()));
    fails(
        "limit of 64 MiB",
        Box::new(move |it| if it.path().contains("blobs") { endless() } else { artifact(&LAYERS, it) }),
    );
    fails(
        "has the digest",
        Box::new(|it| if it.path().contains("blobs") { Reply::ok("forged") } else { artifact(&LAYERS, it) }),
    );
    fails("index of images", Box::new(|_| Reply::ok(r#"{"schemaVersion": 2, "manifests": []}"#)));
    fails("no tar archive", Box::new(|it| artifact(&[("", b"junk")], it)));

    let folder = |name: &str| {
        let mut header = tar::Header::new_gnu();
        header.set_path(name).unwrap();
        header.set_size(130 << 20);
        header.set_cksum();
        [gzipped(header.as_bytes()), gzipped(&[0; 1 << 20]).repeat(131)].concat()
    };
    let (first, second) = (folder("first"), folder("second"));
    fails("limit of 256 MiB", Box::new(move |it| artifact(&[("", &first), ("", &second)], it)));
}
