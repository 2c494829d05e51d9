//! What the service outlasts without a restart.

use super::maps;
use crate::lab::{Case, Minio, Options, Reply, Server, Service, until};

/// Publishes a release, which the service must install and then be ready.
#[track_caller]
fn assert_follows(case: &Case, service: &Service, value: &str) {
    let addon = case.publish(maps(case, 1, value).1);
    until("the release is recorded", || case.is_recorded(&addon));
    service.wait_ready();
}

#[test]
fn an_api_server_that_is_late_then_restarts_under_a_new_authority() {
    let case = Case::private(Options::default());
    let kubeconfig = case.cluster.certificate_kubeconfig();
    case.publish_all(&[]);
    case.cluster.stop_api_server();
    let mut service = case.serve_call(&[]).env("KUBECONFIG", kubeconfig).serve();
    service.wait_unready("cannot reach the API server");

    case.cluster.start_api_server();
    assert_follows(&case, &service, "one");

    case.cluster.replace_authority();
    service.wait_unready("invalid peer certificate");
    case.cluster.certificate_kubeconfig();
    assert_follows(&case, &service, "two");
    service.wait_for("no longer fails");
}

#[test]
fn a_kubeconfig_that_is_missing_then_half_written_then_rotated() {
    let case = Case::new();
    case.publish_all(&[]);
    let service = case.serve_call(&[]).env("KUBECONFIG", case.dir().join("node.conf")).serve();
    service.wait_unready("node.conf");
    case.write("node.conf", "clusters: [{name");
    service.wait_passes(1);

    // The same CA, and a client that the server does not know.
    let known = std::fs::read_to_string(case.cluster.certificate_kubeconfig()).unwrap();
    case.write("node.conf", std::fs::read(case.cluster.kubeconfig_of("expired")).unwrap());
    service.wait_unready("Unauthorized");
    case.write("node.conf", known);

    assert_follows(&case, &service, "one");
}

#[test]
fn an_outage_of_s3() {
    let (minio, mut case) = (Minio::private(), Case::new());
    let upload = |case: &Case, value| {
        let addon = case.publish(maps(case, 1, value).1.pruning(&["ConfigMap"]));
        minio.upload(case.dir(), "state/addons");
        addon
    };
    case.url = "s3://state/addons/channel.yaml".into();
    let first = upload(&case, "one");
    let service = case.serve_call(&[]).envs(minio.env()).serve();
    service.wait_ready();

    let writes = case.writes_during(|| {
        minio.stop();
        service.wait_unready("s3://state/addons/channel.yaml");
    });
    assert!(writes.is_empty() && case.is_recorded(&first), "{writes:?}");
    minio.start();

    let second = upload(&case, "two");
    until("the release is recorded", || case.is_recorded(&second));
    service.wait_ready();
}

#[test]
fn an_unchanged_channel_is_downloaded_once() {
    let mut case = Case::new();
    case.publish(maps(&case, 1, "one").1);
    let root = case.dir().to_owned();
    let store = Server::start(move |request| match request.header("if-none-match") {
        Some(_) => Reply::new(304, ""),
        None => Reply::file(&root, request.path()).header("etag", "\"1\""),
    });
    case.url = format!("{}/channel.yaml", store.url);

    case.serve(&[]).wait_passes(4);

    let downloads = store.requests().into_iter().filter(|request| request.header("if-none-match").is_none());
    assert_eq!(downloads.filter(|request| request.path() == "/channel.yaml").count(), 1);
}
