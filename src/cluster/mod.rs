//! I/O with the API server: requests, discovery, the lock, records and revisions.

mod api;
mod call;
mod connect;
mod discovery;
mod failure;
mod listing;
mod lock;
pub(crate) mod records;
pub(crate) mod revision;
pub(crate) mod revisions;
mod transport;
mod watch;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

pub(crate) use self::api::{Api, optional};
pub(crate) use self::call::{Call, escaped};
pub use self::connect::Kubeconfig;
pub(crate) use self::discovery::{Catalog, Resource};
pub(crate) use self::failure::{Class, Failure};
pub(crate) use self::listing::{Metadata, Writer};
pub(crate) use self::lock::Lock;
pub(crate) use self::watch::{Change, Watch};

/// Where the lock and the revisions are kept, and records by default.
pub(crate) const HOME: &str = "kube-system";

/// Set to "false", it keeps every prune off an object.
pub(crate) const PRUNE_ANNOTATION: &str = "channels/prune";

/// Runs `work` on each item, at most `limit` at once, and returns the results in the items' order.
pub(crate) fn each<T, F: Future>(
    limit: usize,
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> F,
) -> impl Future<Output = Vec<F::Output>> {
    // Collected here because an iterator's closures, held across an await, keep the future from being `Send`.
    let items: Vec<T> = items.into_iter().collect();
    async move {
        let mut results: Vec<Option<F::Output>> = items.iter().map(|_| None).collect();
        let (mut waiting, mut running) = (items.into_iter().enumerate(), FuturesUnordered::new());
        loop {
            while running.len() < limit.max(1)
                && let Some((index, item)) = waiting.next()
            {
                running.push(numbered(index, work(item)));
            }
            let Some((index, result)) = running.next().await else { break };
            results[index] = Some(result);
        }
        results.into_iter().flatten().collect()
    }
}

async fn numbered<F: Future>(index: usize, work: F) -> (usize, F::Output) {
    (index, work.await)
}
