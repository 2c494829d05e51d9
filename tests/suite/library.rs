//! The library, used as an installer would.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use addon_channels::{
    Action, ApplyOptions, Channel, Engine, ErrorKind, Event, InlineAddon, Kubeconfig, Outcome, Source,
};
use serde_json::json;

use crate::lab::{Call, Case, binary, block_on, reference, render};

async fn engine(case: &Case) -> Engine {
    Engine::connect(&Kubeconfig::new().path(case.kubeconfig())).await.unwrap()
}

#[test]
fn the_example_installer_applies_a_channel() {
    let case = Case::new();
    let addon = case.publish(case.addon(&[&case.config_map("settings", "x")]));
    let installer = binary().with_file_name("examples").join("installer");
    assert!(installer.exists(), "build it first: cargo build --example installer");
    Call::of(installer, &[&case.url]).env("KUBECONFIG", case.kubeconfig()).run().succeeds().says("settings created");
    assert!(case.is_recorded(&addon));
}

#[test]
fn a_manifest_in_memory_goes_through_the_callers_own_client_on_any_task() {
    let case = Case::new();
    let settings = case.config_map("settings", "x");
    let (file, channels) = (
        kube::config::Kubeconfig::read_from(case.kubeconfig()).unwrap(),
        [Channel::manifest("own", render(&[&settings]))],
    );
    let report = block_on(async {
        let config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
        let engine = Engine::new(config.try_into().unwrap());
        tokio::spawn(async move { engine.apply(&channels, &ApplyOptions::new()).await }).await.unwrap()
    });
    assert_eq!((report.addons[0].outcome, report.addons[0].objects[0].action), (Outcome::Updated, Action::Created));
    assert!(case.api.exists(&settings));
}

#[test]
fn a_plan_writes_nothing() {
    let case = Case::new();
    case.publish(case.addon(&[&case.config_map("settings", "x")]));
    let writes = case.writes_during(|| {
        let plan = block_on(async { engine(&case).await.plan(&[Channel::url(&case.url)], &ApplyOptions::new()).await });
        assert_eq!(plan.addons[0].outcome, Outcome::Due);
    });
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn a_rollback_on_failure_implies_a_wait() {
    let case = Case::new();
    case.publish(case.addon(&[&case.workload("DaemonSet", "agent", json!({}))]));
    let report = block_on(async {
        let engine = engine(&case).await;
        let handle = engine.clone();
        let engine = engine.on_event(move |event| {
            if let Event::WaitingForHealth { .. } = event {
                handle.cancel();
            }
        });
        engine.apply(&[Channel::url(&case.url)], &ApplyOptions::new().rollback_on_failure(true)).await
    });
    assert_eq!(report.into_result().unwrap_err().kind(), ErrorKind::Cancelled);
    assert!(case.record().is_none());
}

#[test]
fn progress_comes_as_events_in_order() {
    let case = Case::new();
    case.publish(case.addon(&[&case.workload("DaemonSet", "agent", json!({})), &case.config_map("settings", "x")]));
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let observer = move |event: Event<'_>| {
        log.lock().unwrap().push(match event {
            Event::AddonStarted { .. } => "started".to_owned(),
            Event::ObjectFinished { report, .. } => report.object.name.clone(),
            Event::AddonFinished { report, .. } => report.outcome.to_string(),
            other => format!("{other:?}"),
        });
    };
    let report = block_on(async {
        engine(&case).await.on_event(observer).apply(&[Channel::url(&case.url)], &ApplyOptions::new()).await
    });
    assert!(report.is_success());
    assert_eq!(*seen.lock().unwrap(), ["started", "settings", "agent", "updated"]);
}

#[test]
fn cancelling_records_nothing_and_frees_the_lock() {
    let case = Case::new();
    let agent = case.workload("DaemonSet", "agent", json!({}));
    let addon = case.publish(case.addon(&[&case.config_map("settings", "x"), &agent]));
    let report = block_on(async {
        let handle = Arc::new(OnceLock::<Engine>::new());
        let cancels = handle.clone();
        let engine = engine(&case).await.on_event(move |event| {
            if matches!(event, Event::ObjectFinished { .. }) {
                cancels.get().unwrap().cancel();
            }
        });
        handle.get_or_init(|| engine).apply(&[Channel::url(&case.url)], &ApplyOptions::new()).await
    });

    assert_eq!(report.into_result().unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!((case.api.exists(&agent), case.record()), (false, None));
    let lease = case.api.live(&reference("coordination.k8s.io/v1", "Lease", "kube-system", "channels"));
    assert_eq!(lease["spec"]["holderIdentity"], "");
    case.release(addon);
}

struct Embedded(String);

impl Source for Embedded {
    async fn read(&self, location: &str) -> io::Result<Vec<u8>> {
        match location {
            "embedded://addons/channel.yaml" => {
                Ok("{kind: Addons, spec: {addons: [{name: own, manifest: own.yaml}]}}".into())
            }
            "embedded://addons/own.yaml" => Ok(self.0.clone().into()),
            "embedded://addons/slow.yaml" => Err(io::ErrorKind::TimedOut.into()),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }
}

#[test]
fn a_source_of_ones_own_is_read_and_errors_tell_whether_to_retry() {
    let case = Case::new();
    let (settings, invalid) = (case.config_map("settings", "x"), case.config_map("Not_Valid", "x"));
    let own = |file| Channel::url(format!("embedded://addons/{file}.yaml"));
    let channels = [own("channel"), own("slow"), own("missing"), Channel::manifest("invalid", render(&[&invalid]))];
    let report = block_on(async {
        let engine = engine(&case).await.with_source("embedded", Embedded(render(&[&settings])));
        engine.apply(&channels, &ApplyOptions::new()).await
    });

    assert!(case.api.exists(&settings));
    let failures: Vec<_> = report.failures().map(|error| (error.kind(), error.is_retryable(), error.addon())).collect();
    assert_eq!(
        failures,
        [
            (ErrorKind::Source, true, None),
            (ErrorKind::Source, false, None),
            (ErrorKind::Rejected, false, Some("invalid"))
        ]
    );
}

#[test]
fn an_installer_waits_for_the_server() {
    let case = Case::private(Default::default());
    case.cluster.stop_api_server();
    std::thread::scope(|scope| {
        block_on(async {
            let engine = engine(&case).await;
            let error = engine.wait_for_server(Duration::from_millis(300)).await.unwrap_err();
            assert!(error.is_retryable() && error.message().contains("refused"), "{error}");
            scope.spawn(|| case.cluster.start_api_server());
            engine.wait_for_server(Duration::from_secs(120)).await.unwrap();
            let channels = [Channel::manifest("own", render(&[&case.config_map("settings", "x")]))];
            _ = engine.apply(&channels, &ApplyOptions::new()).await.into_result().unwrap();
        });
    });
}

#[test]
fn addons_in_code_are_pruned_and_ordered() {
    let case = Case::new();
    let selector = format!("addon.kops.k8s.io/name={}", case.name);
    let addon = |object: &str| InlineAddon::new(&case.name, render(&[&case.config_map(object, "x")]));
    // Tokio's threads have 2 MiB of stack, and even a debug build has to leave half of that to its caller.
    let apply = |addon: InlineAddon| {
        let call = || block_on(async { engine(&case).await.apply(&[addon.into()], &ApplyOptions::new()).await });
        let small = std::thread::Builder::new().stack_size(1 << 20);
        std::thread::scope(|scope| small.spawn_scoped(scope, call).unwrap().join().unwrap())
    };
    assert!(apply(addon("old")).is_success());

    let report = json!(apply(addon("new").prune("", "ConfigMap", " ")));
    assert!(report["errors"][0].as_str().unwrap().contains("no labelSelector"), "{report}");
    assert_eq!(report["errorKinds"], json!(["invalid-file"]));
    let report = json!(apply(addon("new").depends_on("absent")));
    assert!(report["addons"][0]["error"].as_str().unwrap().contains("absent"), "{report}");
    assert!(report["addons"][0]["errorKind"].is_string(), "{report}");

    assert!(apply(addon("new").prune("", "ConfigMap", &selector)).is_success());
    assert!(!case.api.exists(&case.config_map("old", "")) && case.api.exists(&case.config_map("new", "")));
}

#[test]
fn a_child_is_cancelled_alone_or_with_its_engine() {
    let case = Case::new();
    block_on(async {
        let engine = engine(&case).await;
        let (one, other) = (engine.child(), engine.child());
        one.cancel();
        assert_eq!(one.installed().await.unwrap_err().kind(), ErrorKind::Cancelled);
        assert!(engine.installed().await.is_ok() && other.installed().await.is_ok());
        engine.cancel();
        assert_eq!(other.wait_for_server(Duration::MAX).await.unwrap_err().kind(), ErrorKind::Cancelled);
    });
}
