//! Credentials reach no output and no plain connection, and a key that is forgotten turns no check off.

use serde_json::json;

use crate::lab::{Call, Case, Reply, Server, kubeconfig, scratch};
use crate::signatures::{TRUST, channel_file, sign};

#[test]
fn no_credentials_go_to_a_plain_http_server() {
    let (server, dir) = (Server::start(|_| Reply::new(403, "")), scratch());
    let with_login = server.url.replace("//", "//admin:hunter2@");
    for (url, user) in [(&server.url, json!({"token": "hunter2"})), (&with_login, json!({}))] {
        std::fs::write(dir.path().join("config"), kubeconfig(json!({"server": url}), user)).unwrap();
        Call::new(&["get", "addons"]).env("KUBECONFIG", dir.path().join("config")).run().fails();
    }
    assert!(server.requests().len() >= 2 && server.requests().iter().all(|it| it.header("authorization").is_none()));
}

#[test]
fn a_password_is_not_shown_however_it_is_written() {
    let proxy = Server::start(|_| Reply::new(404, ""));
    for password in ["12/hunter2", "a#hunter2", "?hunter2", "a@b/hunter2", "hunter2"] {
        let url = format!("http://deploy:{password}@store.test/channel.yaml");
        for command in ["validate", "apply", "--unknown"] {
            let output = Call::new(&[command, &url]).env("HTTP_PROXY", &proxy.url).run().never_says("hunter2");
            assert_ne!(output.code, Some(0));
        }
    }
    assert!(proxy.requests().iter().all(|request| request.target == "http://store.test/channel.yaml"));
}

#[test]
fn a_password_that_kops_recorded_reads_the_channel_and_goes_no_further() {
    let case = Case::new();
    let store = Server::files(case.dir());
    let first = case.publish(case.addon(&[&case.config_map("settings", "1")]));
    case.api.apply(&case.config_map("settings", "1"), "kops");
    let url = format!("{}/channel.yaml", store.url.replace("//", "//deploy:hunter2@"));
    case.set_record(json!({"channel": url, "manifestHash": first.hash(), "systemGeneration": 1}));
    for command in [&["get", "addons"][..], &["status", "-ojson"], &["apply", "channel", &case.url, "-ojson"]] {
        case.run(command).succeeds().never_says("hunter2");
    }
    assert!(store.requests()[0].header("authorization").is_some());

    case.converge(&[&case.config_map("settings", "2")]);
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    assert_eq!(case.record().unwrap()["channel"], format!("{}/channel.yaml", store.url));
}

#[test]
fn a_name_reaches_the_json_log_without_what_a_terminal_acts_on() {
    let case = Case::new();
    let entry = r#"{name: "a\u009b2J\u202eb", manifest: a.yaml}"#;
    case.write("channel.yaml", format!("{{kind: Addons, spec: {{addons: [{entry}]}}}}"));
    let log = case.try_apply(&["--log-format=json"]).fails().stderr;
    assert!(log.contains(r#""addon":"a\u009b2J\u202eb""#) && log.is_ascii(), "{log}");
}

#[test]
fn the_stored_key_verifies_the_next_release_until_it_is_forgotten() {
    for is_signed_at_first in [true, false] {
        let case = Case::new();
        let release = |value| case.publish(case.addon(&[&case.config_map("settings", value)]));
        release("1");
        sign(case.dir(), "ours", channel_file(&case));
        case.apply(if is_signed_at_first { &[TRUST] } else { &[] });
        case.apply(&[TRUST]);
        assert!(case.writes_during(|| case.apply(&[])).is_empty());

        let second = release("2");
        case.apply_call(&[]).env("CHANNELS_VERIFY_KEY", "").run().fails().says("--allow-unsigned");
        sign(case.dir(), "theirs", channel_file(&case));
        case.try_apply(&[]).fails().says("not made with the trusted key");
        sign(case.dir(), "ours", channel_file(&case));
        case.apply(&[]);
        assert!(case.is_recorded(&second));

        release("3");
        case.apply(&["--allow-unsigned"]);
        case.converge(&[&case.config_map("settings", "4")]);
    }
}

#[test]
fn the_stored_key_covers_a_new_addon_of_the_same_channel() {
    let case = Case::new();
    case.publish(case.addon(&[&case.config_map("settings", "signed")]));
    sign(case.dir(), "ours", channel_file(&case));
    case.apply(&[TRUST]);
    case.publish(case.addon(&[&case.config_map("settings", "unsigned")]).with("name", "renamed"));
    case.try_apply(&[]).fails().says("other addons were signed");
    assert_eq!(case.api.live(&case.config_map("settings", ""))["data"]["key"], "signed");
}

#[test]
fn a_url_in_the_wrong_place_shows_no_password() {
    let (case, url) = (Case::new(), "http://deploy:hunter2@store.test/channel.yaml");
    let misspelt = url.replace("//", "/");
    for command in [
        &["remove", url][..],
        &["build", url],
        &["apply", "channel", &misspelt],
        &["apply", "channel", &url[7..]],
        &["status", "--verify-key", url],
    ] {
        assert_ne!(case.run(command).never_says("hunter2").code, Some(0));
    }
}
