//! The release may be what mends the cluster, so a pass goes on where it can, and names the cause.

use std::net::TcpListener;

use serde_json::json;

use crate::lab::{Case, Fault, Options, Reply, merged, reference, until};

#[test]
fn a_webhook_that_times_out_on_the_lease_is_named_and_stops_nothing() {
    let case = Case::private(Options::default());
    case.converge(&[&case.config_map("a", "1")]);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut webhook = case.dead_webhook("leases");
    let changes = json!({
        "failurePolicy": "Ignore", "timeoutSeconds": 5, "namespaceSelector": null,
        "objectSelector": {"matchExpressions": [{"key": "apiserver.kubernetes.io/identity", "operator": "DoesNotExist"}]},
        "clientConfig": {"service": null, "url": format!("https://{}", silent.local_addr().unwrap())},
    });
    webhook["webhooks"][0] = merged(&webhook["webhooks"][0], changes);
    case.api.create(&webhook, "test");
    silent.set_nonblocking(true).unwrap();
    until("the webhook is called", || {
        _ = case.api.dry_run(&reference("coordination.k8s.io/v1", "Lease", "kube-system", "probe"));
        silent.accept().is_ok()
    });

    let fix = case.publish(case.addon(&[&case.config_map("a", "2")]));
    let writes = case.requests_during(|| case.apply(&[]).says("see to the webhook dead.example.org"));
    assert!(case.is_recorded(&fix));
    assert_eq!(writes.iter().filter(|it| it.name == "channels" && it.verb == "update").count(), 2, "{writes:?}");
}

#[test]
fn a_secret_that_cannot_be_decrypted_is_named_and_stops_nothing() {
    let case = Case::private(Options::default());
    case.converge(&[&case.config_map("a", "1")]);
    let key = "/registry/secrets/kube-system/strangers";
    case.cluster.plant_texts(&[(key.into(), "k8s:enc:aescbc:v1:gone:0123456789abcdef".into())]);
    until("listings fail", || {
        case.api.try_call("GET", "/api/v1/namespaces/kube-system/secrets?labelSelector=a", None).is_err()
    });
    let fix = case.publish(case.addon(&[&case.config_map("a", "2")]));
    // Kubernetes 1.24 does not say which Secret it is.
    case.apply(&[]).says(if case.cluster.minor() > 24 { "kube-system/strangers" } else { "cannot decrypt" });
    assert!(case.is_recorded(&fix));
    case.run(&["status", &case.url]).succeeds().says("current");
}

#[test]
fn a_full_etcd_is_named() {
    let case = Case::new();
    case.publish(case.addon(&[&case.config_map("a", "1")]));
    let proxy = case.proxy(|request| {
        let status = json!({"kind": "Status", "code": 500, "message": "etcdserver: mvcc: database space exceeded"});
        (request.method != "GET" && request.target.contains("/secrets"))
            .then(|| Fault::Reply(Reply::new(500, status.to_string())))
    });
    case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().fails().says("etcd is full").says("defragment");
}
