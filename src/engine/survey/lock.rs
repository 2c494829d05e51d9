//! Taking the lock.

use serde_json::Value;
use tokio::sync::Mutex;

use crate::cluster::{Call, Lock, Writer};
use crate::engine::model::Context;
use crate::engine::rules::kinds::ADMISSION;
use crate::error::Error;
use crate::json::{items, text};
use crate::report::Event;
use crate::text::listed;

/// The right to change addons. It comes with a context that remembers nothing: while we waited, the last holder may
/// have done the work, or the channel may have moved on.
pub(crate) struct Locked {
    pub cx: Context,
    pub writer: Writer,
    /// For the one write that follows the loss of the lock, which tells the next holder so.
    pub unfenced: Writer,
    /// Held while Nodes are marked for an update.
    pub marking: Mutex<()>,
}

impl Locked {
    /// Waits for the lock, does `work`, and frees the lock. Whatever the caller has read before may be outdated by
    /// then.
    pub async fn run<T>(cx: &Context, work: impl AsyncFnOnce(&Self) -> Result<T, Error>) -> Result<T, Error> {
        let lock = Lock::acquire(&cx.api, |holder| cx.emit(Event::WaitingForLock { holder })).await?;
        if let Some(reason) = lock.unavailable() {
            cx.warn(format!("going on without the lock, so other nodes may apply at the same time: {reason}"));
        }
        if lock.is_slow() {
            let suspects = listed(webhooks_on_leases(cx).await, 5);
            let cause = if suspects.is_empty() { "the API server" } else { &format!("the webhook {suspects}") };
            cx.warn(format!("a write to the lock takes seconds, so this pass will be slow: see to {cause}"));
        }
        let writer = lock.writer(&cx.api);
        let (unfenced, marking) = (Lock::waive(&cx.api), Mutex::default());
        let outcome = Box::pin(work(&Self { cx: cx.renewed(writer.api().clone()), writer, unfenced, marking })).await;
        lock.release().await;
        outcome
    }
}

/// The names of the admission webhooks that are asked about Leases, as far as they can be listed.
async fn webhooks_on_leases(cx: &Context) -> Vec<String> {
    let covers_leases = |webhook: &&Value| {
        let mut resources = items(&webhook["rules"]).flat_map(|rule| items(&rule["resources"]));
        resources.any(|resource| ["leases", "*", "*/*"].contains(&text(resource)))
    };
    let names = |configuration: &Value| {
        Some(items(&configuration["webhooks"]).filter(covers_leases).map(|it| text(&it["name"]).to_owned()).collect())
    };
    let mut found: Vec<Vec<_>> = Vec::new();
    for plural in ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"] {
        let listing = Call::get(&format!("/apis/{ADMISSION}/v1/{plural}"));
        found.extend(cx.api.list_objects(listing, names).await.unwrap_or_default().0);
    }
    found.concat()
}
