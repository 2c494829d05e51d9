//! `setup`, its scripts without systemd, and what `status` tells of the nodes. `make test-node` has the rest.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::lab::{Call, Case, Options, Reply, Server, binary, reference, scratch, script, sha256, until};

const BINARY: &str = "--binary=https://downloads.example.org/channels";
const IMAGE: &str = "--image=registry.example.org/channels:1";

fn setup(version: &str, flags: &[&str]) -> Call {
    Call::new(&["setup", "--kops-version", version]).args(flags)
}

fn spec(version: &str, flags: &[&str]) -> Value {
    setup(version, flags).args(&["--output=json"]).run().succeeds().json()["spec"].take()
}

/// A file of the output, with the node's folders below `root`.
fn file_below(root: &std::path::Path, spec: &Value, name: &str) -> String {
    let file = spec["fileAssets"].as_array().unwrap().iter().find(|file| file["name"] == name).unwrap();
    let moved = |text: String, folder: &str| text.replace(folder, &format!("{}{folder}", root.display()));
    ["/opt/kops", "/etc/kubernetes", "/run/channels"].into_iter().fold(file["content"].as_str().unwrap().into(), moved)
}

#[test]
fn each_version_of_kops_needs_its_own_kind_of_file() {
    let sum = format!("--sha256={}", "A".repeat(64));
    setup("1.35", &[IMAGE]).run().exits(2).says("--binary");
    setup("v1.36.0-beta.1", &[BINARY, &sum]).run().exits(2).says("--image");
    for wrong in ["--binary=s3://bucket/channels", "--binary=https://a/b c", "--image=a|b", "--image=https://a/b"] {
        setup("1.35", &[BINARY, &sum, wrong]).run().exits(2);
    }
    setup("35", &[BINARY, &sum]).run().exits(2);

    let names = |spec: Value| {
        let items = ["hooks", "fileAssets"].into_iter().flat_map(|list| spec[list].as_array().unwrap().clone());
        items.map(|item| json!([item["name"], item["path"], item["roles"]])).collect::<Vec<_>>()
    };
    let both = names(spec("1.35", &[BINARY, &sum, IMAGE, "--service"]));
    assert!(both.iter().all(|item| item[2] == json!(["ControlPlane"])));
    for one in [spec("1.27", &[BINARY, &sum]), spec("1.37", &[IMAGE])] {
        assert!(names(one).iter().all(|item| both.contains(item)));
    }
}

#[test]
fn the_download_goes_on_until_it_has_the_file_that_setup_saw() {
    let count = AtomicUsize::new(0);
    let server = Server::start(move |_| match count.fetch_add(1, Ordering::SeqCst) {
        1 => Reply::new(404, ""),
        2 => Reply::ok("a proxy's login page"),
        _ => Reply::ok("\x7fELF"),
    });
    let (root, path) = (scratch(), "/it's$HOME;[1-2]?a=@SUM@&b");
    let spec = spec("1.35", &[&format!("--binary={}{path}", server.url)]);
    let fetch = || Call::of("sh", &["-c", &file_below(root.path(), &spec, "channels-fetch")]).run().succeeds();
    fetch().says("404").says(&sha256("\x7fELF")).never_says("$HOME");
    assert_eq!(fs::read(root.path().join("opt/kops/bin/addon-channels")).unwrap(), b"\x7fELF");
    assert_eq!(server.requests().last().unwrap().target, path);
    fetch();
    assert_eq!(server.requests().len(), 4);
}

#[test]
fn only_the_image_of_kops_pod_is_changed_and_only_once() {
    let root = scratch();
    let script = file_below(root.path(), &spec("1.36", &[IMAGE]), "channels-image");
    let run = || Call::of("sh", &["-c", &script]).run().succeeds();
    run();
    let folder = root.path().join("etc/kubernetes/manifests");
    let (file, manifest) = (folder.join("kops-channels.manifest"), "containers:\n- image: IMAGE\n  name: a\n");
    fs::create_dir_all(&folder).unwrap();
    fs::write(&file, manifest.replace("IMAGE", "registry.example.org/channels:1.5")).unwrap();
    run();
    assert_eq!(fs::read_to_string(&file).unwrap(), manifest.replace("IMAGE", "registry.example.org/channels:1"));
    let written = file.metadata().unwrap().modified().unwrap();
    run();
    assert_eq!((file.metadata().unwrap().modified().unwrap(), folder.read_dir().unwrap().count()), (written, 1));
}

fn status(case: &Case) -> Value {
    case.run(&["status", "--output=json"]).succeeds().json()
}

/// The DaemonSet stands for kops-controller, which runs only on a Node with the control plane's labels.
#[test]
fn under_protokube_a_node_that_registers_during_the_wait_is_labelled() {
    let case = Case::private(Options::default());
    let spec = spec("1.35", &[BINARY, &format!("--sha256={}", "0".repeat(64))]);
    let stand_in = script(case.dir(), "channels", &file_below(case.dir(), &spec, "channels-for-protokube"));
    let line = format!("{} apply channel {} --v=4 --yes || exit 1", stand_in.display(), case.url);
    let protokube = script(case.dir(), "protokube", &line);
    let protokube = || {
        let call = Call::of(&protokube, &["--node-name=first"]).env("KUBECONFIG", case.kubeconfig());
        call.env("CHANNELS_ROLLBACK_ON_FAILURE", "true")
    };
    let controller = case.workload("DaemonSet", "controller", json!({}));
    let addon = case.publish(case.addon(&[&controller]));
    protokube().run().fails().says("journalctl -u channels-fetch");

    fs::create_dir_all(case.dir().join("opt/kops/bin")).unwrap();
    std::os::unix::fs::symlink(binary(), case.dir().join("opt/kops/bin/addon-channels")).unwrap();
    let mut pass = protokube().start();
    until("the DaemonSet is applied", || case.api.exists(&controller));
    case.add_node("first", json!({}));
    let labels = || case.api.live(&reference("v1", "Node", "", "first"))["metadata"]["labels"].take();
    until("the Node is labelled", || labels()["node-role.kubernetes.io/control-plane"] == "");
    case.api.set_status(&controller, json!({"observedGeneration": 1}));
    pass.wait().succeeds();
    assert!(case.is_recorded(&addon) && case.writes_during(|| protokube().run().succeeds()).is_empty());
    assert!(
        status(&case)["hosts"]
            .as_array()
            .unwrap()
            .contains(&json!({"name": "first", "setUp": true, "lastChange": null}))
    );
}

#[test]
fn status_names_the_hosts_and_any_sign_of_kops_own_binary() {
    let case = Case::private(Options::default());
    let of_kops = |hash: &str| json!({"channel": case.url, "manifestHash": hash, "systemGeneration": 1});
    case.set_record(of_kops(case.publish(case.addon(&[&case.config_map("settings", "one")])).hash()));
    case.run(&["status"]).never_says("kOps' own").never_says("Hosts");

    let second = case.converge(&[&case.config_map("settings", "two")]);
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    case.run(&["status"]).never_says("kOps' own").says(&format!("  {} last changed an addon at 2", host.trim()));
    case.converge(&[&case.config_map("settings", "three")]);
    case.set_record(of_kops(second.hash()));
    case.run(&["status"]).succeeds().says(&format!("another program has replaced {}", case.name));

    case.apply(&[]);
    case.run(&["status"]).says("another program has replaced");

    // That says nothing of today, if every control-plane Node runs this program by now.
    case.add_node("first", json!({"node-role.kubernetes.io/control-plane": ""}));
    let pod = |image: &str| {
        let metadata =
            json!({"name": "kops-channels-first", "namespace": "kube-system", "labels": {"k8s-app": "kops-channels"}});
        let spec = json!({"nodeName": "first", "containers": [{"name": "main", "image": image}]});
        case.api.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}), "kubelet")
    };
    let ours = pod("registry.example.org/channels:0.2.0");
    case.run(&["status"]).never_says("is set up");
    case.api.set_status(&ours, json!({"containerStatuses": [{"name": "main", "state": {"running": {}}}]}));
    case.run(&["status"]).never_says("kOps' own").says("first is set up to run this program");
    pod("registry.k8s.io/kops/channels:1.36.2");
    case.run(&["status"]).says("kOps' own channels runs on first").never_says("is set up");
}
