//! The notify protocol and signals, with the test in systemd's place.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use super::{Gate, maps};
use crate::lab::{Call, Case, Fault, Service, until};

struct Manager(UnixDatagram);

impl Manager {
    fn start(case: &Case, call: Call) -> (Self, Service) {
        let path = case.dir().join("notify");
        let socket = UnixDatagram::bind(&path).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        (Self(socket), call.env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", "600000").serve())
    }

    #[track_caller]
    fn wait_for(&self, words: &str) {
        let mut buffer = [0; 4096];
        until(&format!("systemd hears {words:?}"), || {
            let length = self.0.recv(&mut buffer).unwrap();
            String::from_utf8_lossy(&buffer[..length]).contains(words)
        });
    }
}

#[test]
fn ready_and_the_watchdog_do_not_wait_for_the_api_server() {
    let case = Case::new();
    case.publish_all(&[]);
    let proxy = case.proxy(|_| Some(Fault::Hang));
    let (systemd, service) = Manager::start(&case, case.serve_call(&[]).env("KUBECONFIG", &proxy.kubeconfig));

    for words in ["READY=1", "WATCHDOG=1", "WATCHDOG=1", "WATCHDOG=1"] {
        systemd.wait_for(words);
    }

    assert_eq!([service.get("/healthz").0, service.get("/readyz").0], [200, 503]);
}

#[test]
fn an_abstract_socket_hears_too() {
    let case = Case::new();
    let name = case.dir().display().to_string();
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    let _service = case.serve_call(&[]).env("NOTIFY_SOCKET", format!("@{name}")).serve();
    Manager(socket).wait_for("READY=1");
}

#[test]
fn status_carries_the_last_outcome() {
    let case = Case::new();
    let (systemd, mut service) = Manager::start(&case, case.serve_call(&[]));
    systemd.wait_for("channel.yaml");
    case.publish(maps(&case, 1, "one").1);
    systemd.wait_for("STATUS=ok: 1 updated");
    systemd.wait_for("STATUS=ok: 1 current");
    service.signal("TERM");
    systemd.wait_for("STOPPING=1");
}

#[test]
fn sighup_starts_a_pass() {
    let case = Case::new();
    case.publish_all(&[]);
    let mut service = case.serve(&["--interval=1h"]);
    service.wait_ready();
    let addon = case.publish(maps(&case, 1, "one").1);

    service.signal("HUP");

    until("the release is recorded", || case.is_recorded(&addon));
}

#[test]
fn the_first_signal_finishes_the_write_in_flight_and_frees_the_lock() {
    for (command, code) in [(Case::serve_call as fn(&Case, &[&str]) -> Call, 0), (Case::apply_call, 1)] {
        let case = Case::new();
        let (objects, addon) = maps(&case, 20, "one");
        case.publish(addon);
        let gate = Gate::at(&case, "map-02");
        let mut node =
            command(&case, &["--concurrency=1", "--listen=127.0.0.1:0"]).env("KUBECONFIG", gate.kubeconfig()).start();
        gate.wait();
        assert_ne!(case.lock_holder(), "");

        node.signal("TERM").wait_for("stopping");
        assert!(node.is_running());
        gate.open();

        node.wait().exits(code);
        assert!(case.api.exists(&objects[2]) && !objects.iter().all(|object| case.api.exists(object)));
        assert_eq!((case.lock_holder(), case.record(), case.events("Failed")), (String::new(), None, Vec::new()));
    }
}

#[test]
fn the_second_signal_aborts() {
    let case = Case::new();
    case.publish(maps(&case, 1, "one").1);
    let gate = Gate::at(&case, "map-00");
    let mut service = case.serve_call(&[]).env("KUBECONFIG", gate.kubeconfig()).serve();
    gate.wait();
    service.signal("INT").wait_for("stopping");
    service.signal("INT").wait().fails().says("second signal");
}
