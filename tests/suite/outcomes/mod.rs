//! A command reports what came of its writes, with no flag and no policy.

mod configuration;
mod in_use;
mod nodes;
mod output;
mod rollback;
mod watch;

use serde_json::Value;

use crate::kubelet::{Kubelets, crashing, image, ready};

/// Pods crash if their image begins with `bad`.
fn cluster() -> Kubelets {
    let case = Kubelets::start();
    case.behave(by_image);
    case
}

fn by_image(pod: &Value) -> Value {
    if image(pod).starts_with("bad") { crashing("containerStatuses", "main", "no route") } else { ready() }
}
