//! What the commands print and how they exit. What they do to a cluster is tested with each subject.

use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::lab::{Call, Case, Fault, Output, binary, merged, scratch};

/// Runs a shell command on a pseudo-terminal; both streams come back as standard output.
fn on_terminal(case: &Case, command: &str) -> Output {
    let command = command.replace("channels ", &format!("{} ", binary().display()));
    let script = Call::of("script", &["-qec", &format!("stty cols 200; {command}"), "/dev/null"]);
    script.env("KUBECONFIG", case.kubeconfig()).env("TERM", "xterm").env("PAGER", "").in_dir(case.dir()).run()
}

#[test]
fn version_completions_and_man_pages() {
    assert_eq!(
        Call::new(&["--version"]).run().succeeds().stdout,
        concat!("channels ", env!("CARGO_PKG_VERSION"), "\n")
    );
    for shell in ["bash", "zsh", "fish"] {
        Call::new(&["completion", shell]).run().succeeds().says("rollback-on-failure").never_says("logtostderr");
    }
    let dir = scratch();
    Call::new(&["man", "new/man1"]).in_dir(dir.path()).run().succeeds();
    for page in ["channels", "channels-serve", "channels-apply-channel"] {
        let text = std::fs::read_to_string(dir.path().join(format!("new/man1/{page}.1"))).unwrap();
        assert!(text.contains("Example"), "{page}");
    }
    assert!(!dir.path().join("new/man1/channels-man.1").exists());
}

#[test]
fn help_names_variables_but_not_their_values() {
    let help = Call::new(&["serve", "--help"]).env("CHANNELS_CHANNELS", "https://user:hunter2@example.org").run();
    help.succeeds().says("CHANNELS_CHANNELS").says("[default: 1m]").never_says("hunter2").never_says("--cloud");
}

#[test]
fn a_closed_pipe_is_no_failure_and_a_full_disk_is() {
    let run = |stdout: Stdio| {
        Command::new(binary()).args(["completion", "bash"]).env_clear().stdout(stdout).output().unwrap()
    };
    let closed = run(std::os::fd::OwnedFd::from(UnixStream::pair().unwrap().0).into());
    assert!(closed.status.success() && closed.stderr.is_empty(), "{closed:?}");
    let full = run(std::fs::File::create("/dev/full").unwrap().into());
    assert!(full.status.code() == Some(1) && full.stderr.starts_with(b"error: cannot write"), "{full:?}");
}

#[test]
fn a_variable_sets_a_flag_of_apply_channel_but_confirms_no_other_command() {
    let case = Case::new();
    let addon = case.publish(case.addon(&[&case.config_map("settings", "one")]));
    let run = |args| case.call(args).env("CHANNELS_YES", "true").run().succeeds();
    let [declined, plain] = [vec!["apply", "channel", &case.url, "--yes=false"], vec!["apply", "channel", &case.url]];
    let remove = ["remove", &case.name];
    run(&declined).says("Must specify --yes");
    run(&plain).says("Updated");
    run(&remove).says("Must specify --yes");
    assert!(case.is_recorded(&addon));
    case.apply_call(&[]).env("CHANNELS_WAIT", "perhaps").run().exits(2).says("true or false");
}

#[test]
fn a_run_that_cannot_take_the_lock_does_not_ask_for_yes() {
    let case = Case::new();
    case.publish(case.addon(&[&case.config_map("settings", "one")]));
    let proxy = case.proxy(|request| request.path().contains("/leases").then_some(Fault::Status(400)));
    case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().fails().says("Lease").never_says("Must specify");
}

#[test]
fn json_is_printed_even_without_a_cluster() {
    for (command, code) in [(&["apply", "channel", "a.yaml"][..], 1), (&["get", "addons"], 1), (&["diff", "a.yaml"], 2)]
    {
        let report = Call::new(command).args(&["-o", "json", "--kubeconfig=absent"]).run().exits(code).json();
        assert!(report["addons"] == json!([]) && report["errors"][0].as_str().unwrap().contains("absent"), "{report}");
    }
}

#[test]
fn repairs_prunes_and_spared_objects_are_told_on_standard_error() {
    let case = Case::new();
    for (name, writer) in [("kept", "kubectl-client-side-apply"), ("dropped", "kops"), ("foreign", "operator")] {
        case.api.create(&case.config_map(name, "one"), writer);
    }
    case.publish(case.addon(&[&case.config_map("kept", "two")]).pruning(&["ConfigMap"]));

    let output = case.apply(&[]);

    let ns = &case.ns;
    for words in [
        format!("repaired ConfigMap {ns}/kept\n  merged the entry of kubectl-client-side-apply"),
        format!("pruned ConfigMap {ns}/dropped\n"),
        format!("spared ConfigMap {ns}/foreign: "),
    ] {
        assert!(output.stderr.contains(&words), "no {words:?} in {output}");
    }
    assert!(!output.stdout.contains("ConfigMap"), "{output}");
}

#[test]
fn diff_has_three_exit_codes_and_colour_only_where_wanted() {
    let case = Case::new();
    let settings = case.config_map("settings", "one");
    case.converge(&[&settings]);
    assert_eq!(case.run(&["diff", &case.url]).succeeds().stdout, "");
    case.api.patch(&settings, "kubectl-edit", json!({"data": {"extra": "mine"}}));
    case.run(&["diff", &case.url]).succeeds().says("data.extra, from kubectl-edit");
    case.publish(case.addon(&[&case.config_map("settings", "two")]));

    case.run(&["diff", &case.url]).exits(1).says("\n+  key: two\n").never_says("\x1b");
    on_terminal(&case, "channels diff channel.yaml").exits(1).says("\x1b[32m+  key: two");
    on_terminal(&case, "NO_COLOR=1 channels diff channel.yaml").exits(1).says("+  key: two").never_says("\x1b[32m");
    assert_eq!(
        case.run(&["diff", &case.url, "-o=json"]).exits(1).json()["addons"][0]["objects"][0]["action"],
        "configured"
    );
    case.run(&["diff", &case.url, "absent.yaml"]).exits(2).says("+  key: two").says("absent.yaml");
}

#[test]
fn a_wait_shows_a_spinner_on_a_terminal_and_lines_elsewhere() {
    let case = Case::new();
    case.publish(case.addon(&[&case.workload("DaemonSet", "never-ready", json!({}))]));
    case.try_apply(&["--wait", "--timeout=500ms"]).fails().says("0 of 1 healthy").never_says("\x1b");
    on_terminal(&case, "channels apply channel channel.yaml --yes --wait --timeout=1s")
        .fails()
        .says("0 of 1 healthy")
        .says("\x1b[2K");
}

#[test]
fn steering_commands_show_first_and_say_what_they_did() {
    let case = Case::new();
    let [old, new] =
        ["one", "two"].map(|value| case.converge(&[&case.config_map("settings", value)]).hash()[..12].to_owned());
    let (name, object) = (&case.name, format!("ConfigMap {}/settings", case.ns));
    let run = |args: &[&str]| case.call(args).args(&[name]).run().succeeds();

    let plan =
        format!("\"{name}\" would go from release {new} to release {old}\n{object} would be configured: in data.key\n");
    assert_eq!(run(&["rollback"]).stdout, plan + "\nMust specify --yes to roll back\n");
    assert_eq!(run(&["rollback", "--yes"]).stdout, format!("{object} configured\nRolled back \"{name}\"\n"));
    case.apply(&[]).says("No update required").says("was rolled back");
    assert_eq!(run(&["hold", "-o", "json"]).json(), json!({"addons": [{"name": name, "held": true}]}));
    assert_eq!(run(&["unhold"]).stdout, format!("No longer holding \"{name}\"\n"));
    assert_eq!(case.run(&["get", "addons", "-o", "json"]).json()["addons"][0]["name"], *name);
    assert_eq!(run(&["remove"]).stdout, format!("{object} would be deleted\n\nMust specify --yes to remove\n"));
    assert_eq!(run(&["remove", "--yes"]).stdout, format!("{object} deleted\nRemoved \"{name}\"\n"));
    for command in ["rollback", "hold", "remove"] {
        case.run(&[command, "absent.example.org"]).fails().says("absent.example.org");
    }
}

#[test]
fn status_has_a_row_for_each_addon_and_a_paragraph_for_each_trouble() {
    let case = Case::new();
    case.run(&["status"]).succeeds().says("No managed addons found");
    let (name, settings) = (&*case.name, case.config_map("settings", "one"));
    let good = case.converge(&[&settings]);
    case.api.patch(&settings, "kubectl-edit", json!({"data": {"extra": "mine"}}));
    let bad = case.publish(case.addon(&[&case.config_map("Bad_Name", "x")]));
    case.try_apply(&[]).fails();

    let output = case.run(&["status"]).succeeds();

    assert_eq!(output.rows()[1], ["kube-system", name, "due", "healthy", &good.hash()[..12], &bad.hash()[..12], "-"]);
    output.says("  last failure, at 2").says("Z: ConfigMap").says("also has data.extra, from kubectl-edit");
    case.publish_all(&[]);
    case.run(&["status", &case.url]).succeeds().says(&format!("`channels remove {name}`"));
    assert_eq!(case.run(&["status", "-o", "json"]).succeeds().json()["addons"][0]["state"], "orphaned");
    case.run(&["status", "absent.yaml"]).fails().says("absent.yaml").never_says("orphaned");
}

#[test]
fn restart_shows_first_and_never_takes_an_empty_node_for_all() {
    let case = Case::new();
    let agent = case.workload("DaemonSet", "agent", json!({"nodeName": "first"}));
    case.converge(&[&agent]);
    case.add_node("first", json!({}));
    let (live, name) = (case.api.live(&agent), &case.name);
    let uid = &live["metadata"]["uid"];
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": uid, "controller": true});
    let pod = merged(&live["spec"]["template"], json!({"metadata": {"ownerReferences": [owner]}}));
    let pod = case.api.create(&case.object("v1", "Pod", "agent-1", pod), "controller");
    let restart = |flags| case.call(&["restart", name]).args(flags).run();

    restart(&["--node=", "--yes"]).exits(2);
    restart(&["--node=first"]).succeeds().says("agent-1 would be recreated").says("Must specify --yes to restart");
    assert!(case.api.exists(&pod));
    restart(&["--node=first", "--yes"]).succeeds().says(&format!("Restarted \"{name}\""));
    assert!(!case.api.exists(&pod));
}

#[test]
fn build_and_validate_need_no_cluster() {
    let dir = scratch();
    let run = |args| Call::new(args).in_dir(dir.path()).run();
    std::fs::write(dir.path().join("dns.yaml"), "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a, namespace: b}\n")
        .unwrap();
    run(&["build", "."]).succeeds().says("Wrote ./channel.yaml");
    assert_eq!(run(&["build", ".", "-o", "json"]).succeeds().json()["changed"], false);
    run(&["validate", "channel.yaml"]).succeeds().says("1 addon, 1 object, 0 errors");

    std::fs::write(dir.path().join("bad.yaml"), "apiVersion: v1\nkind: ConfigMap\n").unwrap();

    run(&["validate", "bad.yaml"]).fails().says("bad.yaml:1:1: error: ");
    assert_eq!(run(&["validate", "bad.yaml", "-o", "json"]).fails().json()["problems"][0]["line"], 1);
    run(&["build", "."]).fails().says("bad.yaml");
}
