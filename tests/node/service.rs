//! The Debian package's service, set up as docs/service.md says.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::kops::{KOPS_CALLS, KUBECONFIG, NODE_NAME, Node, dist};
use crate::lab::{binary, manual, merged, reference, until};

/// Where kOps and the system keep keys, and some places where people leave them.
const KEYS: [&str; 13] = [
    "/etc/kubernetes/kops-controller/kubernetes-ca.key",
    "/etc/kubernetes/pki/etcd-manager-main/etcd-clients-ca.key",
    "/srv/kubernetes/kube-controller-manager/ca.key",
    "/srv/kubernetes/kube-apiserver/service-account.key",
    "/var/lib/kubelet/kubeconfig",
    "/var/lib/kube-controller-manager/kubeconfig",
    "/var/lib/kops/other.key",
    "/opt/kops/conf/kube_env.yaml",
    "/mnt/master-vol/data/member/snap/db",
    "/etc/ssl/private/node.key",
    "/usr/local/etc/node.key",
    "/run/secrets/node.key",
    "/root/.aws/credentials",
];

fn property(node: &Node, name: &str) -> String {
    node.guest.run(&format!("systemctl show channels --value --property={name}"))
}

fn set(node: &Node, settings: &str) {
    node.guest.run(&format!(
        "printf '{settings}\\n' | cat /root/settings - > /etc/sysconfig/channels; systemctl restart channels"
    ));
}

pub fn all(node: &mut Node) {
    let steps: [crate::Step; 11] = [
        ("takes protokube's place", takes_over),
        ("can read no key", reads_no_key),
        ("reads a key that only root may read", reads_own_folder),
        ("runs a credential helper", credential_helper),
        ("picks up a rotated kubeconfig", rotation),
        ("reloads, and logs with fields", reload),
        ("stops in the middle of a pass", stop),
        ("is restarted by the watchdog", watchdog),
        ("outlasts a reboot", reboot),
        ("gives the node back", gives_back),
        ("runs a binary that is not static", not_static),
    ];
    for (name, step) in steps {
        crate::say(&format!("  it {name}"));
        step(node);
    }
}

fn takes_over(node: &mut Node) {
    node.guest.upload(
        &dist("addon-channels_*_amd64.deb"),
        concat!("/root/addon-channels_", env!("CARGO_PKG_VERSION"), "_amd64.deb"),
        "644",
    );
    let addon = node.publish_value("service");
    let printed = node.guest.run(&node.filled(&manual::blocks("service", "Set it up on one node", "sh").concat()));
    assert!(printed.contains("Must specify --yes"), "{printed}");
    assert!(node.case.is_recorded(&addon));
    let labels = node.case.api.live(&reference("v1", "Node", "", NODE_NAME))["metadata"]["labels"].take();
    assert_eq!(labels["node-role.kubernetes.io/control-plane"], "");
    assert!(property(node, "StatusText").starts_with("ok: "));
    node.guest.run("cp /etc/sysconfig/channels /root/settings");
}

fn reads_no_key(node: &mut Node) {
    // Readable by all, so that only the sandbox can keep them from the service.
    let plant = "mkdir -p ${key%/*}; echo '{apiVersion: v1, kind: Namespace, metadata: {name: planted-key}}' > $key";
    node.guest.run(&format!("umask 022; for key in {}; do {plant}; done", KEYS.join(" ")));
    set(node, &format!("CHANNELS_CHANNELS={}", KEYS.join(",")));
    node.until_unready("no such file");
    let failures = node.guest.run("curl -sS http://127.0.0.1:3986/readyz");
    for key in KEYS {
        assert!(failures.contains(&format!("cannot read {key}")), "{key}: {failures}");
    }
    assert!(!node.case.api.exists(&reference("v1", "Namespace", "", "planted-key")));

    let process = format!("/proc/{}", property(node, "MainPID"));
    let status = node.guest.run(&format!("grep -E '^(Uid|Cap...):' {process}/status"));
    assert_eq!(status.matches("0000000000000000").count(), 5, "{status}");
    assert!(!status.contains("Uid:\t0"), "{status}");
    let system = "proc sys dev lib lib64 etc/ssl/certs usr/share/ca-certificates usr/local/share/ca-certificates";
    let skipped: String = system.split(' ').map(|folder| format!("-path ./{folder} -prune -o ")).collect();
    let seen = node.guest.run(&format!("cd {process}/root; find . {skipped} -type f -size +0 -print | sort"));
    assert_eq!(
        seen,
        "./bin/kill\n./bin/sh\n./etc/hosts\n./etc/resolv.conf\n./usr/bin/channels\n./var/lib/kops/kubeconfig"
    );
    node.guest
        .try_run("sudo -u nobody cat /run/channels/root/var/lib/kops/kubeconfig")
        .fails()
        .says("Permission denied");
}

fn reads_own_folder(node: &mut Node) {
    node.guest.write("/etc/channels/keys/cosign.pub", "440", &rcgen::KeyPair::generate().unwrap().public_key_pem());
    set(node, "CHANNELS_VERIFY_KEY=/etc/channels/keys/cosign.pub");
    node.until_unready("needs a signature");
}

fn credential_helper(node: &mut Node) {
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "channels"}});
    node.guest.write("/etc/channels/log-in", "700", &format!("#!/bin/sh\necho '{credential}'\n"));
    let mut config: Value = serde_json::from_str(&node.guest.run(&format!("cat {KUBECONFIG}"))).unwrap();
    config["users"][0]["user"] =
        json!({"exec": {"apiVersion": version, "command": "log-in", "interactiveMode": "Never"}});
    node.guest.write("/etc/channels/kubeconfig", "400", &config.to_string());
    node.guest.run("mount -o remount,noexec /run");
    set(node, "KUBECONFIG=/etc/channels/kubeconfig");
    let addon = node.publish_value("helper");
    node.guest.run("systemctl reload channels");
    node.until_recorded(&addon);
}

fn rotation(node: &mut Node) {
    set(node, "CHANNELS_INTERVAL=5s");
    node.until_ready();
    let process = property(node, "MainPID");
    node.case.cluster.replace_authority();
    node.until_unready("certificate");
    let addon = node.publish_value("rotated");
    node.write_kubeconfig("10013");
    node.until_recorded(&addon);
    assert_eq!(property(node, "MainPID"), process);
}

fn reload(node: &mut Node) {
    set(node, "CHANNELS_INTERVAL=1h");
    node.until_ready();
    let addon = node.publish_value("reloaded");
    node.guest.run("systemctl reload channels");
    node.until_recorded(&addon);
    let hash = &addon.hash()[..8];
    node.guest.until_true(&format!("journalctl -u channels ADDON={} PRIORITY=6 | grep {hash}", node.case.name));
}

fn stop(node: &mut Node) {
    let [is_held, is_released] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
    let (held, released) = (is_held.clone(), is_released.clone());
    let _webhook = node.case.mutating_webhook("slow", move |request| {
        if request["dryRun"] == false {
            held.store(true, Ordering::SeqCst);
            until("the write is let through", || released.load(Ordering::SeqCst));
        }
        None
    });
    let slow = merged(&node.case.config_map("settings", "stopped"), json!({"metadata": {"labels": {"slow": "yes"}}}));
    // A workload is applied in a later stage than a ConfigMap.
    let later = node.case.workload("Deployment", "later", json!({}));
    let addon = node.publish(node.case.addon(&[&slow, &later]));
    node.guest.run("systemctl reload channels");
    node.guest.until("a write is in flight", || is_held.load(Ordering::SeqCst));
    node.guest.run("systemctl stop --no-block channels");
    node.guest.until_true("journalctl -u channels | tail -n 3 | grep 'stopping, once the writes in flight'");
    is_released.store(true, Ordering::SeqCst);
    node.guest.until_true("systemctl show channels --property=ActiveState | grep =inactive");

    assert_eq!([property(node, "Result"), node.case.lock_holder()], ["success", ""]);
    assert!(!node.case.is_recorded(&addon) && !node.case.api.exists(&later));
    node.guest.run("systemctl start channels");
    node.until_recorded(&addon);
    assert!(node.case.api.exists(&later));
}

fn watchdog(node: &mut Node) {
    let frozen = property(node, "MainPID");
    node.guest.run(&format!("kill -STOP {frozen}"));
    node.guest.until_true("journalctl -u channels | grep 'Watchdog timeout'");
    node.guest.until_true(&format!("! test -e /proc/{frozen}"));
    node.until_ready();
    assert_eq!(property(node, "NRestarts"), "1");
}

fn reboot(node: &mut Node) {
    let addon = node.publish_value("rebooted");
    node.guest.reboot();
    node.until_recorded(&addon);
    node.until_ready();
}

fn gives_back(node: &mut Node) {
    node.guest
        .run(&format!("rm -f {KOPS_CALLS}\n{}", manual::blocks("service", "Go back to protokube", "sh").concat()));
    node.guest.until_true(&format!("test -s {KOPS_CALLS}"));
    node.guest.run("test ! -e /run/channels; test ! -e /usr/bin/channels");
}

/// What `make install` does.
fn not_static(node: &mut Node) {
    let script = r#"strip -o channels "$1"; "$2/packaging/install.sh" ./channels /usr/local root; tar -C root -cf files.tar usr/local"#;
    crate::disk::shell(node.case.dir(), script, &[binary().to_str().unwrap(), env!("CARGO_MANIFEST_DIR")]);
    node.guest.upload(&node.case.dir().join("files.tar"), "/root/files.tar", "644");
    let addon = node.publish_value("not static");
    node.guest.run("tar -C / -xvf files.tar > files; systemctl daemon-reload; systemctl start channels");
    node.until_recorded(&addon);
    node.guest.run("systemctl stop channels; cd /; rm $(grep -v '/$' /root/files) /etc/sysconfig/channels; systemctl daemon-reload");
}
