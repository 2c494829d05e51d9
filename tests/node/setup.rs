//! The recipes of docs/migrating.md, from that page's own text, set up as kOps' node setup does it.

use serde_json::Value;

use crate::kops::{CHANNEL, KOPS_CALLS, Node};
use crate::lab::{Call, lease, manual, programs};

const UNDER_PROTOKUBE: &str = "Recipe 1: under protokube";

#[derive(Default)]
pub struct Recipe {
    /// Paths and contents.
    files: Vec<(String, String)>,
    /// Names and contents.
    units: Vec<(String, String)>,
}

impl Recipe {
    /// What a later section has replaces the file or hook of that name.
    pub fn of(node: &Node, headings: &[&str]) -> Self {
        let mut recipe = Self::default();
        for heading in headings {
            let spec = node.parsed(&node.filled(&manual::blocks("migrating", heading, "yaml")[0]));
            for file in spec["fileAssets"].as_array().unwrap() {
                recipe.files.retain(|(path, _)| file["path"] != *path);
                recipe.files.push((text(&file["path"]), text(&file["content"])));
            }
            recipe
                .units
                .extend(spec["hooks"].as_array().unwrap().iter().map(|hook| (text(&hook["name"]), unit_of(hook))));
        }
        recipe
    }

    /// kOps writes every file, and then sets up all units at once, its own among them, trying again where one fails.
    pub fn set_up(&self, node: &Node, own_unit: &str) {
        for (path, contents) in &self.files {
            node.guest.write(path, "440", contents);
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
        for (name, contents) in &self.units {
            node.guest.write(&format!("/root/hooks/{name}"), "644", contents);
            script.push_str(&format!("set_up {name} &\n"));
        }
        node.guest.run(&format!("{script}wait"));
    }

    /// Leaves what a new node without the recipe would have, if the recipe has changed none of kOps' own files.
    pub fn take_out(&self, node: &Node, own_unit: &str) {
        let units = self.units.iter().map(|(name, _)| &**name).collect::<Vec<_>>().join(" ");
        let files = self.files.iter().map(|(path, _)| &**path).collect::<Vec<_>>().join(" ");
        node.guest.run(&format!(
            "systemctl disable --now {units}; cd /lib/systemd/system; rm -rf {units} {files} /opt/channels
             systemctl daemon-reload; systemctl restart {own_unit}"
        ));
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

fn unit_of(hook: &Value) -> String {
    let manifest = text(&hook["manifest"]);
    if let Some(file) = manifest.strip_prefix("# The content of ") {
        return std::fs::read_to_string(format!(
            "{}/{}",
            env!("CARGO_MANIFEST_DIR"),
            file.trim_end_matches(['.', '\n'])
        ))
        .unwrap();
    }
    let before: String =
        hook["before"].as_array().into_iter().flatten().map(|unit| format!("Before={}\n", text(unit))).collect();
    if hook["useRawManifest"] == true { manifest } else { format!("[Unit]\n{before}[Service]\n{manifest}") }
}

fn replaces_kops(node: &Node, headings: &[&str], check: impl FnOnce()) {
    let recipe = Recipe::of(node, headings);
    let addon = node.publish_value(headings.last().unwrap());
    recipe.set_up(node, "protokube.service");
    node.until_recorded(&addon);
    check();
    node.guest.run(&format!("systemctl is-active protokube; test ! -e {KOPS_CALLS}"));

    crate::say("  the way back");
    recipe.take_out(node, "protokube");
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
    replaces_kops(node, &[UNDER_PROTOKUBE], || {
        node.guest.run("journalctl -u protokube | grep Updated");
    });
}

pub fn beside_protokube(node: &mut Node) {
    replaces_kops(node, &[UNDER_PROTOKUBE, "Recipe 2: the service beside protokube"], || node.until_ready());
}
