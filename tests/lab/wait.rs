//! Bounded waits.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Generous, since it only passes when a test fails and the machine may be busy.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `check` gives a value, or `limit` has passed.
pub fn within<T>(limit: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match check() {
            None if start.elapsed() < limit => sleep((start.elapsed() / 10).clamp(MIN_PAUSE, MAX_PAUSE)),
            outcome => return outcome,
        }
    }
}

const MIN_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(100);

#[track_caller]
pub fn until_some<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    let Some(value) = within(PATIENCE, check) else { panic!("waited {PATIENCE:?} in vain for: {what}") };
    value
}

#[track_caller]
pub fn until(what: &str, mut check: impl FnMut() -> bool) {
    until_some(what, || check().then_some(()));
}

/// Runs library code to its end. The lab's own calls block, and panic if made inside.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, future).await.expect("the future never finished") })
}
