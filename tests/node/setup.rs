//! The output of `channels setup`, carried out as kOps' node setup does it.

use std::fs;

use serde_json::{Value, json};

use crate::kops::{CHANNEL, KOPS_CALLS, NODE_NAME, Node, dist};
use crate::lab::{Call, lease, manual, programs, reference, sha256};

/// The `spec` that `setup` prints.
pub struct Setup(Value);

impl Setup {
    pub fn of(node: &Node, version: &str, flags: &[&str]) -> Self {
        let sum = sha256(fs::read(dist("channels-*-linux-amd64")).unwrap());
        let call = Call::new(&["setup", "--kops-version", version, "--binary", &node.binary_url(), "--sha256", &sum]);
        Self(node.parsed(&call.args(flags).run().succeeds().stdout)["spec"].take())
    }

    fn items(&self, list: &str) -> &[Value] {
        self.0[list].as_array().unwrap()
    }

    /// kOps writes every file, and then sets up all units at once, its own among them, trying again where one fails.
    pub fn set_up(&self, node: &Node, own_unit: &str) {
        for file in self.items("fileAssets") {
            node.guest.write(text(&file["path"]), text(&file["mode"]), text(&file["content"]));
        }
        let mut script = format!(
            "systemctl stop {own_unit}; rm -f {KOPS_CALLS}
             set_up() {{
                 if [ -e hooks/$1 ]; then cp hooks/$1 /lib/systemd/system; fi
                 until systemctl daemon-reload && {{ systemctl -q is-active $1 || systemctl restart $1; }}; do sleep 5; done
                 systemctl enable $1
             }}
             set_up {own_unit} &\n"
        );
        for hook in self.items("hooks") {
            let name = text(&hook["name"]);
            node.guest.write(&format!("/root/hooks/{name}"), "644", text(&hook["manifest"]));
            script.push_str(&format!("set_up {name} &\n"));
        }
        node.guest.run(&format!("{script}wait"));
    }

    /// Leaves what a new node without this would have, if none of kOps' own files has been changed.
    pub fn take_out(&self, node: &Node, own_unit: &str) {
        let all = |list, field| self.items(list).iter().map(|it| text(&it[field])).collect::<Vec<_>>().join(" ");
        let (units, files) = (all("hooks", "name"), all("fileAssets", "path"));
        node.guest.run(&format!(
            "systemctl stop {own_unit}; systemctl stop channels || true; systemctl disable --now {units}
             cd /lib/systemd/system; rm -rf {units} {files} /opt/kops/bin/addon-channels
             systemctl daemon-reload; systemctl restart {own_unit}"
        ));
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// As on Container-Optimized OS.
const READ_ONLY_OPT: &str =
    "mount --bind /opt /opt; mount --bind /opt/kops/bin /opt/kops/bin; mount -o remount,bind,ro /opt; ! touch /opt/a";

fn replaces_kops(node: &Node, flags: &[&str], check: impl FnOnce()) {
    let setup = Setup::of(node, "1.35", flags);
    let own = reference("v1", "Node", "", NODE_NAME);
    node.case.api.patch(&own, "test", json!({"metadata": {"labels": null}}));
    let addon = node.publish_value(&format!("setup {flags:?}"));
    node.guest.run(READ_ONLY_OPT);

    crate::say("  the download fails at first");
    node.offer_binary(false);
    let since = node.guest.run("date +@%s");
    setup.set_up(node, "protokube.service");
    node.guest.until_true(&format!("journalctl -S {since} -u channels-fetch | grep 'error: 404'"));
    node.guest.until_true(&format!("journalctl -S {since} -u protokube | grep 'has not been downloaded yet'"));
    node.guest.run("systemctl is-active protokube");
    node.offer_binary(true);
    node.until_recorded(&addon);
    // The stand-in for protokube never labels it.
    assert_eq!(node.case.api.live(&own)["metadata"]["labels"]["node-role.kubernetes.io/control-plane"], "");
    node.case.run(&["status", &node.case.url]).says(&format!("{NODE_NAME} is set up to run this program"));
    check();
    node.guest.run(&format!("systemctl is-active protokube; test ! -e {KOPS_CALLS}"));

    crate::say("  the way back");
    setup.take_out(node, "protokube");
    node.guest.run("umount --lazy /opt");
    node.guest.until_true(&format!("grep 'apply channel {CHANNEL}' {KOPS_CALLS}"));
    let as_kops_writes_it =
        format!(r#"{{"channel":"{CHANNEL}","manifestHash":"{}","systemGeneration":1}}"#, addon.hash());
    assert_eq!(node.case.record_text("kube-system", &node.case.name), Some(as_kops_writes_it));

    let kubectl = programs::find("kubectl");
    let clean_up = Call::of("/bin/sh", &["-ec", &manual::blocks("migrating", "The way back", "sh").concat()]);
    clean_up.env("PATH", kubectl.parent().unwrap()).env("KUBECONFIG", node.case.kubeconfig()).run().succeeds();
    assert!(!node.case.api.exists(&lease()) && node.case.api.list("/api/v1/namespaces/kube-system/secrets").is_empty());
    assert!(node.case.is_recorded(&addon) && node.case.api.exists(&node.case.config_map("settings", "")));
}

pub fn under_protokube(node: &mut Node) {
    replaces_kops(node, &[], || {
        node.guest.run("journalctl -u protokube | grep Updated");
    });
}

pub fn as_a_service(node: &mut Node) {
    replaces_kops(node, &["--service"], || node.until_ready());
}
