//! `build` with kustomize, `build --check`, and what `build` and `validate` say about secrets and Namespaces.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::json;

use super::{Repository, object, settings};
use crate::lab::{Output, merged, programs, reference};

/// Builds with these programs alone on the PATH.
fn build_with(repository: &Repository, names: &[&str]) -> Output {
    let folders = names.iter().map(|name| programs::find(name).parent().unwrap().to_owned());
    repository.call("build prod").env("PATH", std::env::join_paths(folders).unwrap()).run()
}

#[test]
fn kubectl_stands_in_for_kustomize_and_a_failure_writes_nothing() {
    let repository = Repository::new();
    repository
        .write("base/settings.yaml", settings("one"))
        .write("base/kustomization.yaml", "resources: [settings.yaml]");
    repository.write(
        "prod/dns/Kustomization",
        "{resources: [../../base], namespace: default, patches: [{path: patch.yaml}]}",
    );
    build_with(&repository, &[]).fails().says("neither kustomize nor kubectl");
    build_with(&repository, &["kustomize"]).fails().says("kustomize failed").says("patch.yaml");
    assert!(!repository.path("prod/channel.yaml").exists());

    repository.write("prod/dns/patch.yaml", settings("two"));
    build_with(&repository, &["kubectl"]).succeeds().never_says("warning");
    let built = fs::read_to_string(repository.path("prod/_built/dns.yaml")).unwrap();
    assert!(built.contains("key: two") && built.contains("namespace: default") && !built.contains("---"), "{built}");
    build_with(&repository, &["kustomize"]).says("is up to date");

    repository.write("prod/dns/Kustomization", "resources: []");
    build_with(&repository, &["kustomize"]).fails();
    assert_eq!(fs::read_to_string(repository.path("prod/_built/dns.yaml")).unwrap(), built);
}

#[test]
fn a_kustomization_in_the_wrong_place_is_named() {
    for file in ["prod/kustomization.yaml", "prod/dns/base/Kustomization", "prod/dns/Kustomization.yaml"] {
        let repository = Repository::new();
        repository.write(file, "resources: []").write("prod/dns/patch.yaml", settings("one"));
        repository.run("build prod").fails().says(file).says("NAME/kustomization.yaml");
    }
}

#[test]
fn a_chart_that_makes_up_a_certificate_is_told_of() {
    let repository = Repository::new();
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: tls, namespace: default}\ndata:\n  key: {{ genPrivateKey \"ecdsa\" | b64enc }}\n";
    repository
        .write("prod/hook/kustomization.yaml", "helmCharts: [{name: hook, releaseName: hook}]")
        .write("prod/hook/charts/hook/Chart.yaml", "{apiVersion: v2, name: hook, version: 1.0.0}")
        .write("prod/hook/charts/hook/values.yaml", "{}")
        .write("prod/hook/charts/hook/templates/secret.yaml", secret);
    build_with(&repository, &["kustomize"]).fails().says("helm");
    let built = build_with(&repository, &["kustomize", "helm"]).succeeds();
    built.says("two renders differ in Secret default/tls").says("private key").never_says("LS0t");
    repository.run("validate prod/channel.yaml").succeeds().says("private key").never_says("LS0t");
}

#[test]
fn a_check_finds_each_kind_of_stale_build_and_writes_nothing() {
    let repository = Repository::new();
    repository.write("prod/dns.yaml", settings("one")).write("prod/web.yaml", object("Service", "web", json!({})));
    let is_stale = |file: &str| {
        let before = fs::read(repository.path("prod/channel.yaml")).ok();
        repository.run("build prod --check").exits(1).says(&format!("prod/{file} is out of date"));
        assert_eq!(fs::read(repository.path("prod/channel.yaml")).ok(), before);
        repository.run("build prod").succeeds();
        repository.run("build prod --check").succeeds();
    };
    is_stale("channel.yaml");
    repository.write("prod/dns.yaml", settings("two"));
    is_stale("_built/dns.yaml");
    repository.write("prod/_built/web.yaml", "# edited");
    is_stale("_built/web.yaml");
    fs::remove_file(repository.path("prod/web.yaml")).unwrap();
    is_stale("_built/web.yaml");
}

#[test]
fn what_sops_has_encrypted_is_refused_unless_an_operator_decrypts_it() {
    let (repository, value) = (Repository::new(), "ENC[AES256_GCM,data:AAAA,type:str]");
    let file = BASE64_STANDARD.encode(format!("key: {value}\nsops: {{}}"));
    for encrypted in [
        object("Secret", "login", json!({"data": {"key": value}, "sops": {}})),
        object("Secret", "login", json!({"data": {"values.yaml": file}})),
        json!({"apiVersion": value, "kind": value, "metadata": {"name": value}, "sops": {}}),
    ] {
        repository.write("prod/login.yaml", encrypted);
        repository.run("build prod").fails().says("SOPS").never_says("AAAA");
        repository.run("validate prod/login.yaml").fails().says("SOPS").never_says("AAAA");
    }
    let for_an_operator = reference("example.org/v1", "SopsSecret", "default", "login");
    repository.write("prod/login.yaml", merged(&for_an_operator, json!({"spec": {"key": value}, "sops": {}})));
    repository.run("build prod").succeeds();
}

#[test]
fn a_namespace_that_no_addon_has_is_told_of() {
    let repository = Repository::new();
    repository.write("prod/dns.yaml", reference("v1", "ConfigMap", "dns", "settings"));
    repository.run("build prod").succeeds().says("the Namespace dns is neither");
    repository.run("validate prod/channel.yaml --strict").fails().says("the Namespace dns is neither");
    repository.write("prod/spaces.yaml", reference("v1", "Namespace", "", "dns"));
    repository.run("build prod").succeeds().never_says("warning");
    repository.run("validate prod/channel.yaml --strict").succeeds();
}

#[test]
fn a_private_key_is_found_inside_other_files_and_its_copy_is_private() {
    let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    let kubeconfig = format!("users:\n- user:\n    client-key-data: {}\n", BASE64_STANDARD.encode(&key));
    for file in [json!({"private_key": key}).to_string(), kubeconfig] {
        let repository = Repository::new();
        repository.write("base/file", file).write("prod/a/kustomization.yaml", "resources: [../../base]");
        repository.write("base/kustomization.yaml", "secretGenerator: [{name: a, namespace: default, files: [file]}]");
        build_with(&repository, &["kustomize"]).succeeds().says("private key");
        assert_eq!(repository.path("prod/_built/a.yaml").metadata().unwrap().permissions().mode() & 0o077, 0);
    }
}
