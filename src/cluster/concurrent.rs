//! Running requests concurrently, and sharing one answer among all that ask for it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

use futures::{FutureExt, StreamExt, stream};
use tokio::sync::OnceCell;

/// Runs `work` on each item, at most `limit` at once, and returns the results in the items' order.
pub(crate) fn each<T, F: Future>(
    limit: usize,
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> F,
) -> impl Future<Output = Vec<F::Output>> {
    // An iterator's closures, held across an await, would keep the caller's future from being `Send`.
    let items: Vec<_> = items.into_iter().enumerate().collect();
    // `buffered` keeps the order by itself, but starts nothing new while the oldest request is slow.
    let running = stream::iter(items).map(move |(index, item)| work(item).map(move |result| (index, result)));
    running.buffer_unordered(limit.max(1)).collect::<Vec<_>>().map(|mut results| {
        results.sort_unstable_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    })
}

/// Computes each value once, even if several tasks ask for it at the same time.
pub(crate) struct Cache<K, V>(Mutex<HashMap<K, Arc<OnceCell<V>>>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Cache<K, V> {
    pub async fn get(&self, key: K, make: impl Future<Output = V>) -> V {
        let cell = self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
        cell.get_or_init(|| make).await.clone()
    }

    pub fn forget(&self, key: &K) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(key);
    }
}
