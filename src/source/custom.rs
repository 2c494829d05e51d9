//! Custom stores, supplied by a program that uses this library.

use std::io;

use futures::future::BoxFuture;

use super::reply::{ReadFailure, StoreReply, check_size};
use crate::manifest::MAX_FILE_BYTES;

/// Reads the files of a URL scheme that this crate does not know, or reads a known one in another way.
///
/// ```
/// use std::io;
///
/// struct Embedded;
///
/// impl addon_channels::Source for Embedded {
///     async fn read(&self, location: &str) -> io::Result<Vec<u8>> {
///         match location {
///             "embedded://addons/channel.yaml" => Ok(b"kind: Addons".to_vec()),
///             _ => Err(io::ErrorKind::NotFound.into()),
///         }
///     }
/// }
/// ```
pub trait Source: Send + Sync + 'static {
    /// The whole file at `location`, a full URL. A manifest's relative path has been resolved against its channel.
    ///
    /// An error is retried if its [`io::ErrorKind`] is a timeout, an interruption, an early end, or a connection or
    /// network that failed. Its text is shown to users.
    fn read(&self, location: &str) -> impl Future<Output = io::Result<Vec<u8>>> + Send;
}

/// A dyn-compatible form of [`Source`].
pub(super) trait AnySource: Send + Sync {
    fn get<'a>(&'a self, location: &'a str) -> BoxFuture<'a, Result<StoreReply, ReadFailure>>;
}

impl<S: Source> AnySource for S {
    fn get<'a>(&'a self, location: &'a str) -> BoxFuture<'a, Result<StoreReply, ReadFailure>> {
        Box::pin(async move {
            let contents = self.read(location).await?;
            check_size(contents.len(), MAX_FILE_BYTES)
                .map(|()| StoreReply::File { contents: contents.into(), etag: None })
        })
    }
}
