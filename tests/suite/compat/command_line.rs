//! The ways in which kOps, and people, call the binary.

use std::fs;

use crate::lab::{Call, Case, free_port};

#[test]
fn takes_the_command_line_of_protokube() {
    let case = Case::new();
    let addon = case.publish(case.addon(&[&case.config_map("settings", "one")]));
    case.run(&["apply", "channel", &case.url, "--v=4", "--yes"]).succeeds();
    assert!(case.is_recorded(&addon));
}

#[test]
fn yes_takes_a_value_only_after_an_equals_sign() {
    let case = Case::new();
    for (number, (flag, applies)) in
        [("--yes=false", false), ("--yes=true", true), ("--yes", true)].into_iter().enumerate()
    {
        let addon = case.publish(case.addon(&[&case.config_map("settings", &number.to_string())]));
        case.run(&["apply", "channel", flag, &case.url]).succeeds();
        assert_eq!(case.is_recorded(&addon), applies, "{flag}");
    }
}

#[test]
fn the_flags_of_klog_are_accepted_anywhere_ignored_and_hidden() {
    let case = Case::new();
    case.publish_all(&[]);
    let lines = [
        "-v 2",
        "-v=2",
        "--v 2",
        "--logtostderr --alsologtostderr=false --add_dir_header --one_output --skip_headers --skip_log_headers=true",
        "--stderrthreshold=INFO --vmodule apply=3 --log_backtrace_at=apply.go:1",
        "--log_dir=logs --log_file=log.txt --log_file_max_size=10",
        "--config absent.yaml",
    ];
    for flags in lines.map(|line| line.split(' ').collect::<Vec<_>>()) {
        assert_eq!(case.apply(&flags).stdout, "No update required\n");
        case.call(&flags).args(&["get", "addons"]).run().succeeds();
    }
    assert!(!case.dir().join("logs").exists() && !case.dir().join("log.txt").exists());
    case.run(&["apply", "channel", "--help"]).succeeds().says("--yes").never_says("logtostderr").never_says("--config");
}

#[test]
fn a_wrong_call_exits_2() {
    for line in
        ["apply channel", "apply channel c.yaml --yess", "apply channel c.yaml --interval=soon", "get pods", "upgrade"]
    {
        let output = Call::new(&line.split(' ').collect::<Vec<_>>()).run().exits(2);
        assert!(output.stdout.is_empty() && !output.stderr.is_empty(), "{output}");
    }
}

#[test]
fn finds_the_cluster_as_kubectl_does() {
    let case = Case::new();
    let config = fs::read_to_string(case.kubeconfig()).unwrap();
    let get = || Call::new(&["get", "addons"]).env("HOME", case.dir());
    get().run().fails().says("kubeconfig");

    case.write(".kube/config", &config);
    get().run().succeeds();
    get().env("KUBECONFIG", "").run().succeeds();
    get().env("KUBECONFIG", case.dir().join("absent")).run().fails().says("absent");

    let nowhere =
        case.write(".kube/config", config.replace(&case.cluster.url, &format!("https://127.0.0.1:{}", free_port())));
    get().env("KUBECONFIG", case.kubeconfig()).run().succeeds();
    get()
        .env("KUBECONFIG", std::env::join_paths([case.dir().join("absent"), case.kubeconfig()]).unwrap())
        .run()
        .succeeds();
    get().env("KUBECONFIG", std::env::join_paths([case.kubeconfig(), nowhere.clone()]).unwrap()).run().succeeds();
    get().env("KUBECONFIG", &nowhere).args(&["--kubeconfig", case.kubeconfig().to_str().unwrap()]).run().succeeds();
}

#[test]
fn works_with_a_client_certificate_and_the_proxy_variables_of_a_node() {
    let case = Case::new();
    let addon = case.publish(case.addon(&[&case.config_map("settings", "one")]));
    let dead_proxy = format!("http://127.0.0.1:{}", free_port());
    let call = case.apply_call(&[]).env("KUBECONFIG", case.cluster.certificate_kubeconfig());
    call.envs([("https_proxy", &*dead_proxy), ("NO_PROXY", "localhost,127.0.0.1")]).run().succeeds();
    assert!(case.is_recorded(&addon));
}
