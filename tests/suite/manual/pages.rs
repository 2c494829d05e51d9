//! A test for each page that has commands. Each sets up the cluster that its page assumes.

use serde_json::{Value, json};

use super::reader::Reader;
use super::{files_below, read, root};
use crate::kubelet::{Kubelets, crashing, image, ready};
use crate::lab::{Call, Case, Options, Registry, Reply, Server, merged, programs, reference, until};

/// Declares the tests together with the list of their pages, so that a page cannot be listed without being run.
macro_rules! pages {
    ($($name:ident: $page:literal,)*) => {
        pub const TESTED: &[&str] = &[$($page),*];

        mod run {
            $(#[test]
            fn $name() {
                super::$name($page);
            })*
        }
    };
}

pages! {
    readme: "README.md",
    install: "docs/install.md",
    migrating: "docs/migrating.md",
    service: "docs/service.md",
    reviewing: "docs/reviewing.md",
    steering: "docs/steering.md",
    policy: "docs/policy.md",
    writing_addons: "docs/writing-addons.md",
    git: "docs/git.md",
    signing: "docs/signing.md",
}

const DNS: &str = "coredns.addons.k8s.io";
const NETWORK: &str = "networking.example.org";

fn corefile(case: &Case) -> Value {
    let body = json!({"data": {"Corefile": "forward . /etc/resolv.conf\n"}});
    owned_by(DNS, &case.object("v1", "ConfigMap", "coredns", body))
}

fn owned_by(addon: &str, object: &Value) -> Value {
    merged(object, json!({"metadata": {"labels": {"addon.kops.k8s.io/name": addon}}}))
}

/// Publishes the manual's two addons, with this version of the network addon.
fn offer(case: &Case, version: &str) {
    let probe = json!({"tcpSocket": {"port": 9099}});
    let container =
        json!({"name": "node", "image": format!("example.org/network/node:{version}"), "readinessProbe": probe});
    let daemon_set = owned_by(NETWORK, &case.workload("DaemonSet", "network-node", json!({"containers": [container]})));
    let network = case.addon(&[&daemon_set]).with("name", NETWORK).with("manifestHash", version);
    let dns = case.addon(&[&corefile(case)]).with("name", DNS).with("manifestHash", "v1.0");
    case.publish_all(&[&dns, &network]);
}

/// Both addons run at v1.0, and the channel offers v2.0 of the network addon. Its v3.0 crashes.
fn cluster_with_an_upgrade_due() -> Kubelets {
    let case = Kubelets::private();
    case.behave(|pod| match image(pod).ends_with("v3.0") {
        true => crashing("containerStatuses", "node", "unknown datastore type"),
        false => ready(),
    });
    offer(&case, "v1.0");
    case.apply(&["--wait"]);
    offer(&case, "v2.0");
    case
}

fn edit_corefile(case: &Case) {
    case.api.patch(&corefile(case), "kubectl-edit", json!({"data": {"Corefile": "forward . 10.0.0.2\n"}}));
}

/// The stuck upgrade of `examples/demo.rs`, which explains it.
fn readme(page: &str) {
    let mut case = Case::private(Options::default());
    let example = root().join("channels/example");
    for file in files_below(&example) {
        case.write(file.strip_prefix(&example).unwrap().to_str().unwrap(), read(&file));
    }
    case.url = "channel.yaml".into();
    case.write("channel.yaml", read(example.join("previous.yaml")));
    case.run(&["apply", "channel", "channel.yaml", "--yes"]).succeeds();
    case.write("channel.yaml", read(example.join("channel.yaml")));

    let daemon_set = reference("apps/v1", "DaemonSet", "kube-system", "network-node");
    let to_the_past = json!([
        {"op": "replace", "path": "/spec/template/spec/initContainers/3/image", "value": "old"},
        {"op": "replace", "path": "/metadata/managedFields", "value": [{}]},
    ]);
    case.api.patch(&daemon_set, "kubectl", to_the_past);
    let plain_apply = ["apply", "--server-side", "--force-conflicts", "--field-manager=kops", "-f", "network/1.0.yaml"];
    let kubectl = Call::of(programs::find("kubectl"), &plain_apply);
    kubectl.env("KUBECONFIG", case.kubeconfig()).in_dir(case.dir()).run().succeeds();

    let mut budget = case.api.live(&reference("policy/v1", "PodDisruptionBudget", "kube-system", "network-node"));
    let owners = budget["metadata"]["managedFields"].as_array_mut().unwrap();
    owners.push(merged(&owners[0], json!({"operation": "Update", "apiVersion": "policy/v1beta1"})));
    owners[0]["fieldsV1"]["f:spec"].as_object_mut().unwrap().remove("f:minAvailable");
    case.cluster.plant("/registry/poddisruptionbudgets/kube-system/network-node", &budget);

    Reader::new(&case, page).follow();
}

fn install(page: &str) {
    Reader::new(&Case::new(), page).follow();
}

fn migrating(page: &str) {
    let (case, downloads) = (cluster_with_an_upgrade_due(), Server::start(|_| Reply::ok("\x7fELF")));
    Reader::new(&case, page).filling("https://downloads.example.org", downloads.url.clone()).follow_with(|heading| {
        if heading == "Replace one node, and check" {
            case.add_node(
                "i-0123456789abcdef0",
                json!({"node-role.kubernetes.io/control-plane": "", "channels/set-up": ""}),
            );
        }
    });
}

fn service(page: &str) {
    let case = Case::new();
    offer(&case, "v1.0");
    let service = case.serve(&[]);
    service.wait_ready();
    service.wait_passes(2);
    Reader::new(&case, page).filling("http://127.0.0.1:3986", service.url.clone()).follow();
}

fn reviewing(page: &str) {
    let case = cluster_with_an_upgrade_due();
    edit_corefile(&case);
    Reader::new(&case, page).follow_with(|heading| match heading {
        "Find the cause" => {
            case.apply(&["--addon", DNS, "--reapply"]);
            upgrade_to_a_crashing_release(&case);
        }
        "Try the release again" => case.behave(|_| ready()),
        _ => {}
    });
}

fn upgrade_to_a_crashing_release(case: &Kubelets) {
    offer(case, "v3.0");
    case.apply(&[]);
    case.until_a_pod_crashes();
    let daemon_set = reference("apps/v1", "DaemonSet", &case.ns, "network-node");
    until("the controller counts the pod", || case.api.live(&daemon_set)["status"]["updatedNumberScheduled"] == 1);
}

fn steering(page: &str) {
    let case = cluster_with_an_upgrade_due();
    Reader::new(&case, page).filling("NODE", "linux-1".into()).follow_with(|heading| {
        if heading == "Undo edits" {
            edit_corefile(&case);
        }
    });
    assert!(case.record_of("kube-system", NETWORK).is_none());
}

fn policy(page: &str) {
    Reader::new(&cluster_with_an_upgrade_due(), page).follow();
}

fn writing_addons(page: &str) {
    let case = Case::private(Options::default());
    let registry = Registry::public();
    // oras speaks plain HTTP to this name without being told to.
    let host = registry.host.replace("127.0.0.1", "localhost");
    Reader::new(&case, page)
        .with_program("oras", programs::find("oras"))
        .with_program("helm", programs::find("helm"))
        .filling("registry.example.org", host)
        .follow_with(|heading| {
            if heading == "Take an addon over from Helm" {
                install_chart(&case);
            }
        });
    assert_eq!(case.api.live(&reference("v1", "ConfigMap", "kube-system", "metrics"))["data"]["port"], "9100");
}

fn install_chart(case: &Case) {
    case.write("chart/Chart.yaml", "apiVersion: v2\nname: metrics\nversion: 1.0.0\n");
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: metrics, namespace: '{{ .Release.Namespace }}'}\ndata: {port: '9100'}\n";
    case.write("chart/templates/settings.yaml", template);
    let helm = Call::of(programs::find("helm"), &["install", "metrics", "./chart", "--namespace=kube-system"]);
    helm.env("KUBECONFIG", case.kubeconfig()).in_dir(case.dir()).run().succeeds();
}

fn git(page: &str) {
    let case = Kubelets::private();
    case.behave(|_| ready());
    Reader::new(&case, page)
        .with_program("kustomize", programs::find("kustomize"))
        .with_program("helm", programs::find("helm"))
        .filling("git commit", "git -c user.name=test -c user.email=test@example.org commit".into())
        .filling("--wait", "--wait --settle=0".into())
        .follow();
    assert_eq!(case.api.live(&reference("apps/v1", "Deployment", "kube-system", "metrics"))["spec"]["replicas"], 2);
}

fn signing(page: &str) {
    let case = Case::new();
    case.write(&format!("addons/{}.yaml", case.name), case.config_map("settings", "one").to_string());
    case.run(&["build", "addons"]).succeeds();
    Reader::new(&case, page).with_program("cosign", programs::pinned("cosign", "3.0.4")).follow();
}
