//! Kubeconfigs as people and tools write them, against a real API server.

use std::fs;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::lab::{Call, Case, Output, Reply, Server, kubeconfig, merged, scratch, script};

fn parsed(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// It lies in a folder of its own, which is not the working directory.
fn config_for(case: &Case, user: Value) -> PathBuf {
    let cluster = parsed(case.kubeconfig())["clusters"][0]["cluster"].take();
    let unset = json!({"tls-server-name": "", "proxy-url": "", "certificate-authority-data": ""});
    case.write("kube/config", kubeconfig(merged(&cluster, unset), user))
}

fn get_as(case: &Case, user: Value) -> Output {
    case.call(&["get", "addons"]).env("KUBECONFIG", config_for(case, user)).run()
}

/// A plugin that counts its runs in the file `runs`.
fn plugin(case: &Case, body: &str) -> Value {
    case.write("kube/runs", "");
    script(&case.dir().join("kube"), "plugin", &format!("cd \"${{0%/*}}\"; echo >> runs\n{body}"));
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin", "env": null}})
}

fn runs(case: &Case) -> usize {
    fs::read(case.dir().join("kube/runs")).unwrap().len()
}

fn printing(status: Value) -> String {
    format!(
        "printf %s '{}'",
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status})
    )
}

#[test]
fn credentials_are_written_in_many_ways() {
    let case = Case::new();
    case.write("kube/token", "\u{feff}channels\r\n");
    let v1 = "openssl req -newkey rsa:2048 -nodes -keyout kube/v1.key -subj /CN=a -out csr && \
              openssl x509 -req -in csr -signkey kube/v1.key -out kube/v1.crt";
    Call::of("sh", &["-c", v1]).in_dir(case.dir()).run().succeeds();
    let gcloud = script(case.dir(), "gcloud", r#"echo '{"credential": {"access_token": "channels"}}'"#);
    for user in [
        json!({"tokenFile": "token"}),
        json!({"tokenFile": "token", "token": "outdated"}),
        json!({"tokenFile": "absent", "token": "channels"}),
        json!({"token": "channels\n", "username": "", "password": "", "client-certificate": "", "client-key": "", "exec": null}),
        json!({"token": "channels", "client-certificate": "v1.crt", "client-key": "v1.key"}),
        json!({"token": "channels", "exec": {"command": "never-run"}}),
        json!({"auth-provider": {"name": "oidc", "config": {"id-token": "channels"}}}),
        json!({"auth-provider": {"name": "gcp", "config": {"cmd-path": gcloud, "token-key": "{.credential.access_token}"}}}),
    ] {
        assert_eq!(get_as(&case, user.clone()).code, Some(0), "{user}");
    }
    get_as(&case, json!({"tokenFile": "absent"})).fails().says("kube/absent");
}

#[test]
fn a_user_can_be_impersonated() {
    let case = Case::new();
    let user = json!({"token": "admin", "as": "somebody", "as-user-extra": {"example.org/reason": ["a test"]}});
    get_as(&case, user.clone()).fails().says("somebody");
    get_as(&case, merged(&user, json!({"as-groups": ["a", "system:masters"]}))).succeeds();
}

#[test]
fn files_are_merged_and_may_be_empty_or_saved_on_windows() {
    let case = Case::new();
    let mut config = parsed(case.kubeconfig());
    let unused = json!({"name": "unused", "user": {"exec": {"command": "x", "interactiveMode": "sometimes"}}});
    config["users"].as_array_mut().unwrap().push(unused);
    let users = json!({"current-context": "", "users": config["users"].take(), "contexts": [{"name": "unfinished"}]});
    let utf16: Vec<_> =
        format!("\u{feff}{config:#}").replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let list = [case.write("empty", ""), case.write("users", users.to_string()), case.write("rest", utf16)];
    case.call(&["get", "addons"]).env("KUBECONFIG", std::env::join_paths(list).unwrap()).run().succeeds();
}

#[test]
fn a_plugin_runs_once_and_is_told_of_the_cluster() {
    let case = Case::new();
    let body = format!("echo \"$KUBERNETES_EXEC_INFO\" > \"$1-$NUMBER\"; {}", printing(json!({"token": "channels"})));
    let settings =
        json!({"exec": {"args": ["told"], "env": [{"name": "NUMBER", "value": 1}], "provideClusterInfo": true}});
    let config = config_for(&case, merged(&plugin(&case, &body), settings));
    case.publish(case.addon(&[&case.config_map("settings", "one")]));
    let service = case.serve_call(&[]).env("KUBECONFIG", config).serve();
    service.wait_ready();
    service.wait_passes(3);
    assert_eq!(runs(&case), 1);
    let told = parsed(case.dir().join("kube/told-1"));
    assert_eq!(
        (&told["spec"]["cluster"]["server"], &told["spec"]["interactive"]),
        (&json!(case.cluster.url), &json!(false))
    );
}

#[test]
fn a_plugin_runs_again_when_its_answer_has_expired_or_is_refused() {
    let case = Case::new();
    for first in
        [json!({"token": "revoked"}), json!({"token": "limited", "expirationTimestamp": "2020-01-01T00:00:00Z"})]
    {
        let body = format!(
            "if [ $(wc -l < runs) = 1 ]; then {}; else {}; fi",
            printing(first),
            printing(json!({"token": "channels"}))
        );
        get_as(&case, plugin(&case, &body)).succeeds();
        assert_eq!(runs(&case), 2);
    }
    get_as(&case, plugin(&case, &printing(json!({"token": "hunter2"})))).fails().never_says("hunter2");
    assert_eq!(runs(&case), 2);
}

#[test]
fn a_plugin_may_give_a_certificate() {
    let case = Case::new();
    let user = parsed(case.cluster.certificate_kubeconfig())["users"][0]["user"].take();
    let pem = |key: &str| String::from_utf8(BASE64_STANDARD.decode(user[key].as_str().unwrap()).unwrap()).unwrap();
    let status =
        json!({"clientCertificateData": pem("client-certificate-data"), "clientKeyData": pem("client-key-data")});
    get_as(&case, plugin(&case, &printing(status))).succeeds();
    assert_eq!(runs(&case), 1);
}

#[test]
fn a_plugin_that_fails_is_named_and_its_output_is_not_shown() {
    let case = Case::new();
    for (body, words) in [
        ("echo hunter2; echo 'log in first' >&2; exit 3", "log in first"),
        ("echo '{hunter2'", "something other than an ExecCredential"),
        ("echo '{\"token\": \"hunter2\"}'", "neither a token nor a certificate"),
        ("yes hunter2", "more than 1 MiB"),
    ] {
        get_as(&case, plugin(&case, body)).fails().says("./plugin").says(words).never_says("hunter2");
    }
    let missing = json!({"exec": {"command": "example-login", "installHint": "Ask\nyour admin"}});
    get_as(&case, missing).fails().says("example-login is not installed (Ask your admin)");
    get_as(&case, json!({"exec": {"command": "true", "interactiveMode": "Always"}})).fails().says("no terminal");
}

#[test]
fn a_gateway_that_quotes_the_token_does_not_get_it_shown() {
    let gateway = Server::start(|request| Reply::new(401, format!("bad {:?}", request.header("authorization"))));
    let dir = scratch();
    let config = kubeconfig(json!({"server": gateway.url}), json!({"token": "hunter2-hunter2"}));
    fs::write(dir.path().join("config"), config).unwrap();
    Call::new(&["get", "addons", "--kubeconfig=config"])
        .in_dir(dir.path())
        .run()
        .fails()
        .says("bad")
        .never_says("hunter2");
}

#[test]
fn an_endless_file_or_a_missing_user_is_named() {
    let case = Case::new();
    case.run(&["get", "addons", "--kubeconfig=/dev/zero"]).fails().says("16 MiB");
    get_as(&case, json!({"tokenFile": "/dev/zero"})).fails().says("16 MiB");
    let misspelt = merged(&parsed(case.kubeconfig()), json!({"users": []}));
    case.call(&["get", "addons"])
        .env("KUBECONFIG", case.write("config", misspelt.to_string()))
        .run()
        .fails()
        .says("has no user");
}

#[test]
fn a_plugin_with_a_path_of_its_own_is_found_on_ours() {
    let case = Case::new();
    let settings = json!({"exec": {"command": "plugin", "env": [{"name": "PATH", "value": "/absent"}]}});
    let config = config_for(&case, merged(&plugin(&case, &printing(json!({"token": "channels"}))), settings));
    case.call(&["get", "addons"]).env("KUBECONFIG", config).env("PATH", case.dir().join("kube")).run().succeeds();
}
