//! What needs a real kubelet: the image as a static pod, and releases whose pods really crash.

use std::fs;

use serde_json::{Value, json};

use crate::disk;
use crate::guest::DEADLINE;
use crate::kops::{CHANNEL, KUBECONFIG, NODE_NAME, Node, dist};
use crate::lab::{Addon, Output, reference};
use crate::setup::Setup;

const IMAGE: &str = concat!("registry.example.org/channels:", env!("CARGO_PKG_VERSION"));

/// Sleeps until it is stopped. It stands for the pause image, for kOps' own and for an addon's.
const BUSYBOX: &str = "registry.example.org/busybox:1";

const MANIFESTS: &str = "/etc/kubernetes/manifests";

fn start_kubelet(node: &mut Node) {
    if node.scheduler.is_some() {
        return;
    }
    crate::say("  starting containerd and the kubelet");
    // Both need the present CA, which an earlier step may have replaced.
    node.case.cluster.restart_controllers();
    node.scheduler = Some(node.case.cluster.start_scheduler());
    node.write_kubeconfig("10013");
    let (guest, dir) = (&node.guest, node.case.dir());
    let image = r#"install -D "$1/busybox" image/bin/busybox; ln -s busybox image/bin/sh; ln -s busybox image/bin/sleep
        umoci init --layout layout; umoci new --image layout:1; umoci insert --image layout:1 image /
        umoci config --image layout:1 --config.env PATH=/bin --config.entrypoint sh --config.entrypoint=-c \
            --config.entrypoint 'trap "exit 0" TERM; sleep 2000000 & wait'
        tar -C layout -cf busybox.tar ."#;
    disk::shell(dir, image, &[guest.parts.to_str().unwrap()]);
    guest.upload(&dir.join("busybox.tar"), "/root/busybox.tar", "644");
    guest.upload(&dist("channels-*-linux-amd64.oci.tar"), "/root/channels.tar", "644");

    let runtime = "[plugins.'io.containerd.grpc.v1.cri']";
    let containerd = format!("version = 2\n{runtime}\nsandbox_image = '{BUSYBOX}'\ncni.bin_dir = '/usr/lib/cni'\n");
    guest.write("/etc/containerd/config.toml", "644", &containerd);
    let network = json!({"cniVersion": "0.4.0", "name": "none", "plugins": [{"type": "loopback"}]});
    guest.write("/etc/cni/net.d/none.conflist", "644", &network.to_string());
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "port": guest.kubelet_port,
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}}, "authorization": {"mode": "AlwaysAllow"},
        "staticPodPath": MANIFESTS, "cgroupDriver": "cgroupfs", "makeIPTablesUtilChains": false,
        "localStorageCapacityIsolation": false, "runtimeRequestTimeout": "10m",
    });
    guest.write("/etc/kubelet.json", "644", &config.to_string());
    let unit = format!(
        "[Service]\nRestart=always\nExecStart=/usr/local/bin/kubelet --config=/etc/kubelet.json --kubeconfig={KUBECONFIG} \
         --hostname-override={NODE_NAME} --node-ip=192.0.2.2 --housekeeping-interval=60s\n"
    );
    guest.write("/lib/systemd/system/kubelet.service", "644", &unit);
    guest.run(&format!(
        "systemctl disable --now protokube; systemctl start containerd; mkdir -p {MANIFESTS}
         for name in busybox channels; do ctr -n k8s.io images import --base-name registry.example.org/$name $name.tar; done
         systemctl start kubelet"
    ));
    let own = reference("v1", "Node", "", NODE_NAME);
    guest.until("the Node is ready", || is_ready(&node.case.api.live(&own)));
    // The controller that would take this taint away does not run here.
    node.case.api.patch(&own, "test", json!({"spec": {"taints": null}}));
}

fn is_ready(object: &Value) -> bool {
    object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|it| it["type"] == "Ready" && it["status"] == "True")
}

#[track_caller]
fn until_static_pod(node: &Node, name: &str, what: &str, check: impl Fn(&Value) -> bool) {
    let pod = reference("v1", "Pod", "kube-system", &format!("{name}-{NODE_NAME}"));
    node.guest.until(what, || check(&node.case.api.get(&pod).unwrap_or_default()));
}

fn runs(pod: &Value, image: &str) -> bool {
    pod["status"]["containerStatuses"][0]["image"] == image && pod["status"]["phase"] == "Running"
}

pub fn in_kops_pod(node: &mut Node) {
    start_kubelet(node);
    let container = json!({
        "name": "kops-channels", "image": BUSYBOX, "env": node.pod_variables(),
        "args": ["apply", "channel", "--v=4", "--yes", "--interval=1m0s", "--node-labels=a,b=c", format!("--node-name={NODE_NAME}"), CHANNEL],
        "securityContext": {"runAsUser": 10013, "readOnlyRootFilesystem": true},
        "readinessProbe": {"httpGet": {"host": "127.0.0.1", "port": 3986, "path": "/readyz"}, "timeoutSeconds": 5},
        "volumeMounts": [{"name": "kubeconfig", "mountPath": KUBECONFIG, "readOnly": true}],
    });
    // The script edits YAML, so the image has a line of its own.
    let fields: String =
        container.as_object().unwrap().iter().map(|(name, value)| format!("    {name}: {value}\n")).collect();
    let manifest = format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{name: kops-channels, namespace: kube-system, labels: {{k8s-app: kops-channels}}}}\nspec:\n  hostNetwork: true\n  \
         volumes: [{{name: kubeconfig, hostPath: {{path: {KUBECONFIG}}}}}]\n  containers:\n  -\n{fields}"
    );
    let path = format!("{MANIFESTS}/kops-channels.manifest");
    // This is the output for a cluster on its way from kOps 1.35, so it has the binary too.
    let (setup, addon) = (Setup::of(node, "1.35", &["--image", IMAGE]), node.publish_value("kOps' pod"));
    node.guest.run("systemctl stop kubelet");
    node.guest.write(&path, "400", &manifest);
    setup.set_up(node, "kubelet.service");
    // From kOps 1.36 on, protokube only serves DNS, and there is no `channels` beside it.
    node.guest.write("/opt/kops/bin/protokube", "755", "#!/bin/sh\ntouch /run/dns; exec sleep infinity\n");
    node.guest.run("rm /opt/kops/bin/channels; systemctl start protokube");
    node.guest.until_true("test -e /run/dns && systemctl stop protokube");
    node.until_recorded(&addon);
    until_static_pod(node, "kops-channels", "kOps' pod is ready with our image", |pod| {
        runs(pod, IMAGE) && is_ready(pod)
    });
    assert_eq!(node.case.api.live(&reference("v1", "Node", "", NODE_NAME))["metadata"]["labels"]["b"], "c");
    node.case.run(&["status", &node.case.url]).says(&format!("{NODE_NAME} is set up to run this program"));

    crate::say("  node setup writes the manifest again");
    node.guest.write(&path, "400", &manifest);
    node.guest.until_true(&format!("grep -F {IMAGE} {path}"));

    crate::say("  the way back");
    setup.take_out(node, "kubelet");
    node.guest.write(&path, "400", &manifest);
    until_static_pod(node, "kops-channels", "kOps' pod runs its own image", |pod| runs(pod, BUSYBOX));
    node.guest.run(&format!("rm {path}"));
}

pub fn static_pod(node: &mut Node) {
    start_kubelet(node);
    let mut pod =
        node.parsed(&fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/static-pod.yaml")).unwrap());
    let variables = pod["spec"]["containers"][0]["env"].as_array_mut().unwrap();
    variables.extend(node.pod_variables().into_iter().filter(|variable| variable["name"] != "KUBECONFIG"));
    let addon = node.publish_value("static pod");
    node.guest.write(&format!("{MANIFESTS}/channels.json"), "400", &pod.to_string());
    node.until_recorded(&addon);
    until_static_pod(node, "channels", "the pod is ready", |pod| runs(pod, IMAGE) && is_ready(pod));

    let config = node.guest.run(&format!("rm {MANIFESTS}/channels.json; mkdir image; tar -C image -xf channels.tar; cat $(grep -l Entrypoint image/blobs/*/*)"));
    assert!(config.contains(r#""User":"65532:65532""#), "{config}");
    let files = node
        .guest
        .run("for blob in image/blobs/*/*; do tar -tzf $blob 2> /dev/null || true; done | grep -v '/$' | sort");
    assert_eq!(files, "etc/ssl/certs/ca-certificates.crt\nusr/bin/channels");
    until_static_pod(node, "channels", "the pod is gone", Value::is_null);
}

/// A DaemonSet without probes, whose container runs `script` and then sleeps.
fn agent(node: &Node, script: &str) -> Addon {
    let command = ["sh", "-c", &format!("{script}; trap 'exit 0' TERM; sleep 2000000 & wait")];
    let container = json!({"name": "main", "image": BUSYBOX, "command": command, "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "runs", "mountPath": "/runs"}]});
    let pod = json!({"hostNetwork": true, "containers": [container], "volumes": [{"name": "runs", "emptyDir": {}}]});
    node.case.addon(&[&node.case.workload("DaemonSet", "agent", pod)])
}

/// The binary runs on the host here, since systemd is not the subject.
fn upgrade(node: &Node, addon: &Addon, timeout: &str) -> Output {
    node.case.publish(addon);
    node.case.apply_call(&["--rollback-on-failure", timeout]).start().wait_at_most(DEADLINE)
}

fn agent_pod(node: &Node) -> Value {
    node.case.api.list(&format!("/api/v1/namespaces/{}/pods", node.case.ns)).pop().unwrap_or_default()
}

pub fn crash_loop_is_reported(node: &mut Node) {
    start_kubelet(node);
    let case = &node.case;
    upgrade(node, &agent(node, "true"), "--timeout=5m").succeeds();
    let crashing = case.release(agent(node, "sleep 3; echo no route to the datastore; exit 1"));
    node.guest.until("a later pass warns", || case.apply(&[]).stderr.contains("no route to the datastore"));
    assert!(case.is_recorded(&crashing) && !case.events("Unhealthy").is_empty());

    // The kubelet goes on reporting it ready for moments.
    node.guest.until("it has crashed again", || {
        case.apply(&[]).says("does not work");
        agent_pod(node)["status"]["containerStatuses"][0]["restartCount"].as_i64() >= Some(3)
    });
    case.release(agent(node, "echo mended"));
    node.guest.until("the fix runs", || is_ready(&agent_pod(node)) && agent_pod(node).to_string().contains("mended"));
    case.apply(&[]).never_says("does not work");
}

pub fn crash_loop(node: &mut Node) {
    start_kubelet(node);
    let sound = agent(node, "true");
    upgrade(node, &sound, "--timeout=5m").succeeds();

    // Each start lasts long enough for the kubelet to report the pod ready.
    let crashing = agent(node, "sleep 3; echo no route to the datastore; exit 1");
    upgrade(node, &crashing, "--timeout=2m").fails().says("rolled back").says("no route to the datastore");
    assert!(node.case.is_recorded(&sound));
    node.guest.until("the earlier pod runs again", || {
        let pod = agent_pod(node);
        is_ready(&pod) && !pod["spec"].to_string().contains("datastore")
    });
}

pub fn slow_start(node: &mut Node) {
    start_kubelet(node);
    upgrade(node, &agent(node, "true"), "--timeout=5m").succeeds();
    let hesitant = agent(node, "echo >> /runs/count; [ $(busybox wc -l < /runs/count) -gt 3 ] || exit 1");
    upgrade(node, &hesitant, "--timeout=8m").succeeds();
    assert!(node.case.is_recorded(&hesitant));
    assert_eq!(agent_pod(node)["status"]["containerStatuses"][0]["restartCount"], 3);
}
