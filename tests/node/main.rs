//! `make test-node`: the shipped files on a guest with a real systemd, containerd and kubelet.
//!
//! The steps share one guest and run in order. Arguments pick steps by a part of their names.

mod disk;
mod guest;
mod kops;
#[path = "../lab/mod.rs"]
mod lab;
mod pods;
mod service;
mod setup;

use std::sync::LazyLock;
use std::time::Instant;

use kops::Node;

type Step = (&'static str, fn(&mut Node));

const STEPS: [Step; 8] = [
    ("service", service::all),
    ("setup: under protokube", setup::under_protokube),
    ("setup: as a service", setup::as_a_service),
    ("setup: in kOps' pod", pods::in_kops_pod),
    ("static pod", pods::static_pod),
    ("crash loop is reported by default", pods::crash_loop_is_reported),
    ("crash loop is rolled back", pods::crash_loop),
    ("slow start is not", pods::slow_start),
];

fn say(news: &str) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    println!("[{:4} s] {news}", START.elapsed().as_secs());
}

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    let is_wanted = |(name, _): &Step| wanted.is_empty() || wanted.iter().any(|part| name.contains(part));
    let steps: Vec<_> = STEPS.into_iter().filter(is_wanted).collect();
    assert!(!steps.is_empty(), "no step has one of {wanted:?} in its name");
    say("Booting");
    let mut node = Node::start();
    for (name, step) in &steps {
        say(name);
        step(&mut node);
    }
    say(&format!("{} of {} steps were run, and passed", steps.len(), STEPS.len()));
}
