//! Many requests side by side.

use futures::{FutureExt, StreamExt, stream};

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
