//! The lab itself, where a fault in it would make other tests pass for nothing.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::lab::fetch::{Package, install};
use crate::lab::programs::{self, Search};
use crate::lab::{Call, Case, Fault, Minio, Options, Process, scratch, script, until};

fn search(folder: &Path, kubernetes: Option<&str>) -> Search {
    let kubernetes = kubernetes.map(Into::into);
    Search { folders: vec![folder.into()], cache: folder.join("cache"), kubernetes, may_fetch: false }
}

#[test]
fn a_missing_program_says_how_to_get_it() {
    let problem = search(scratch().path(), None).find("etcd").unwrap_err();
    assert!(problem.contains("etcd is missing") && problem.contains("make test"), "{problem}");
}

#[test]
fn an_installed_program_serves_unless_another_version_is_asked_for() {
    let dir = scratch();
    script(dir.path(), "kube-apiserver", "echo Kubernetes v1.29.40");
    for (version, found) in [(None, true), (Some("1.29.40"), true), (Some("1.29.4"), false)] {
        assert_eq!(search(dir.path(), version).find("kube-apiserver").is_ok(), found, "{version:?}");
    }
}

#[test]
fn conda_is_asked_once_for_a_pinned_build_from_conda_forge_alone() {
    let dir = scratch();
    let conda = script(dir.path(), "conda", r#"mkdir "$8" && echo "$@" > "$8/asked""#);
    let package = Package { checksum: Some("abc".into()), ..Package::conda("tool", "1") };
    for _ in 0..2 {
        install(&package, dir.path(), &conda).unwrap();
    }
    let asked = fs::read_to_string(dir.path().join("tool-1/asked")).unwrap();
    assert!(asked.contains("--override-channels --channel conda-forge"), "{asked}");
    assert!(asked.ends_with(" tool=1[sha256=abc]\n"), "{asked}");
}

#[test]
fn a_debian_package_must_match_its_checksum() {
    let (dir, package) = (scratch(), Package::docker_registry());
    let problem = install(&package, dir.path(), &script(dir.path(), "apt-get", "echo tampered > a.deb")).unwrap_err();
    assert!(problem.contains("pinned checksum") && !package.is_in(dir.path()), "{problem}");
}

#[test]
fn children_and_folders_go_when_the_test_process_is_killed() {
    if let Ok(pipe) = std::env::var("HOLD_OPEN") {
        // The doomed copy of this test. Its child keeps a pipe open for as long as it lives.
        let dir = scratch();
        let _child = Process::spawn(Command::new("sleep").arg("300"), pipe.as_ref(), pipe.as_ref());
        fs::write(&pipe, format!("{}\n", dir.path().display())).unwrap();
        return until("the kill", || false);
    }
    let dir = scratch();
    let pipe = dir.path().join("pipe");
    Call::of("mkfifo", &["pipe"]).in_dir(dir.path()).run().succeeds();
    let this_test = ["--exact", "harness::children_and_folders_go_when_the_test_process_is_killed"];
    let mut doomed = Call::of(std::env::current_exe().unwrap(), &this_test).env("HOLD_OPEN", &pipe).start();
    let mut reader = Call::of("cat", &["pipe"]).in_dir(dir.path()).start();
    reader.wait_for("\n");
    let folder = reader.output().stdout;
    assert!(Path::new(folder.trim()).exists() && reader.is_running());

    doomed.signal("KILL");

    reader.wait().succeeds();
    until("the folder is removed", || !Path::new(folder.trim()).exists());
}

#[test]
fn the_proxy_injects_faults_and_the_audit_log_shows_what_got_through() {
    let case = Case::new();
    let proxy = case.proxy(|request| match request.path().rsplit('/').next() {
        Some("refused") => Some(Fault::Status(503)),
        Some("reset") => Some(Fault::Reset),
        Some("lost") => Some(Fault::LostReply),
        _ => None,
    });
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let collection = format!("{}/api/v1/namespaces/{}/configmaps", proxy.server.url, case.ns);
    let watch = client.get(format!("{collection}?watch=true&resourceVersion=0")).send().unwrap();

    let statuses = ["refused", "reset", "lost", "passed"].map(|name| {
        let request = client.patch(format!("{collection}/{name}?fieldManager=test"));
        let request = request.header("content-type", "application/apply-patch+yaml");
        request.body(case.config_map(name, "x").to_string()).send().ok().map(|reply| reply.status().as_u16())
    });

    assert_eq!(statuses, [Some(503), None, None, Some(201)]);
    let writes: Vec<_> = case.requests().into_iter().filter(|sent| sent.is_write()).map(|sent| sent.name).collect();
    assert_eq!(writes, ["lost", "passed"]);
    let event = BufReader::new(watch).lines().next().unwrap().unwrap();
    assert!(event.contains(r#""name":"lost""#), "{event}");
}

#[test]
fn a_case_leaves_nothing_cluster_wide_to_the_next() {
    let first = Case::new();
    let objects = [
        first.dead_webhook("secrets"),
        first.add_node("left-over", json!({})),
        first.crd_in("left.io", "Over", &["v1"]),
    ];
    first.api.create(&objects[0], "test");
    first.api.install_crd(&objects[2], "test");
    first.set_record("{}");
    let name = first.name.clone();
    drop(first);

    let next = Case::new();
    assert!(objects.iter().all(|object| next.api.get(object).is_none()));
    assert_eq!(next.record_of("kube-system", &name), None);
}

#[test]
#[should_panic = "not as a fresh install"]
fn a_planted_leftover_is_not_as_fresh() {
    let case = Case::new();
    let agent = case.workload("DaemonSet", "agent", json!({}));
    let mut stored = case.api.apply(&agent, "kops");
    stored["spec"]["minReadySeconds"] = 5.into();
    case.cluster.plant(&format!("/registry/daemonsets/{}/agent", case.ns), &stored);
    case.assert_fresh(&agent);
}

#[test]
fn a_private_cluster_runs_controllers_and_changes_its_authority() {
    let case = Case::private(Options { controllers: &["deployment", "replicaset"], ..Options::default() });
    case.api.create(&case.workload("Deployment", "web", json!({})), "test");
    until("a pod", || !case.api.list(&format!("/api/v1/namespaces/{}/pods", case.ns)).is_empty());
    let kubeconfig = case.cluster.certificate_kubeconfig();
    let list =
        || Call::of(programs::find("kubectl"), &["get", "--raw=/api/v1/pods"]).env("KUBECONFIG", &kubeconfig).run();
    list().succeeds().says("web-");

    case.cluster.replace_authority();
    list().fails().says("certificate");
    case.cluster.certificate_kubeconfig();
    list().succeeds().says("web-");
}

#[test]
fn minio_takes_signed_uploads_and_outlasts_a_restart() {
    let minio = Minio::private();
    minio.stop();
    minio.start();
    minio.put("state/a b+c%.yaml", "text");
    let unsigned = reqwest::blocking::Client::builder().no_proxy().build().unwrap().get(format!("{}/state", minio.url));
    assert_eq!(unsigned.send().unwrap().status(), 403);
}
