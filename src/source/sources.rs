//! Picks the store for a location, retries transient failures, and caches channels by their ETag.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{Mutex, OnceCell};

use super::http::Http;
use super::reply::{ReadFailure, StoreReply, check_size};
use super::{Location, VerifyKey, disk, web};
use crate::channel::Place;
use crate::error::Error;
use crate::manifest::MAX_FILE_BYTES;

/// For one file, retries included.
const DEADLINE: Duration = Duration::from_secs(120);

const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(150)).with_max_times(3).with_jitter();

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
trait AnySource: Send + Sync {
    fn get<'a>(&'a self, location: &'a str) -> BoxFuture<'a, Result<StoreReply, ReadFailure>>;
}

impl<S: Source> AnySource for S {
    fn get<'a>(&'a self, location: &'a str) -> BoxFuture<'a, Result<StoreReply, ReadFailure>> {
        Box::pin(async move {
            let contents = self.read(location).await?;
            check_size(contents.len(), MAX_FILE_BYTES)?;
            Ok(StoreReply::File { contents: contents.into(), etag: None })
        })
    }
}

/// All the stores. Clones share their clients and their cache.
#[derive(Clone, Default)]
pub(crate) struct Sources {
    custom: HashMap<String, Arc<dyn AnySource>>,
    /// The key for channels that have no key of their own.
    pub verify_key: Option<VerifyKey>,
    /// Whether to disregard the keys that the cluster keeps.
    pub allows_unsigned: bool,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    stores: Mutex<Arc<Stores>>,
    cache: Mutex<HashMap<Location, File>>,
}

/// Each is set up when it is first needed, so a cloud's credentials are loaded only if that cloud is read.
#[derive(Default)]
struct Stores {
    web: OnceCell<Http>,
    #[cfg(feature = "s3")]
    s3: OnceCell<super::s3::S3>,
    #[cfg(feature = "gcs")]
    gcs: OnceCell<super::gcs::Gcs>,
    #[cfg(feature = "azure")]
    azure: OnceCell<super::azure::Azure>,
    #[cfg(feature = "swift")]
    swift: OnceCell<super::swift::Swift>,
    #[cfg(feature = "oci")]
    oci: OnceCell<super::oci::Oci>,
}

#[derive(Clone)]
pub(super) struct File {
    pub contents: Bytes,
    /// For a file in a registry, the digest of its artifact.
    pub etag: Option<String>,
}

impl Sources {
    /// Has `source` read every location with this scheme.
    pub fn with(mut self, scheme: &str, source: impl Source) -> Self {
        self.custom.insert(scheme.trim_end_matches([':', '/']).to_ascii_lowercase(), Arc::new(source));
        self
    }

    pub async fn read(&self, location: &Location) -> Result<Bytes, Error> {
        let file = self.read_if_changed(location, None).await;
        file.map(|file| file.contents).map_err(|failure| failure.into_error(location))
    }

    /// Reads `location` and caches it under `name`. It is downloaded again only if it has changed.
    pub(super) async fn read_cached(&self, name: &Location, location: &Location) -> Result<File, ReadFailure> {
        let cached = self.shared.cache.lock().await.get(name).cloned();
        let file = self.read_if_changed(location, cached).await?;
        let mut cache = self.shared.cache.lock().await;
        match file.etag {
            Some(_) => cache.insert(name.clone(), file.clone()),
            None => cache.remove(name),
        };
        Ok(file)
    }

    async fn read_if_changed(&self, location: &Location, cached: Option<File>) -> Result<File, ReadFailure> {
        let stores = self.shared.stores.lock().await.clone();
        let etag = cached.as_ref().and_then(|file| file.etag.as_deref());
        let attempts = || self.get(&stores, location, etag);
        let attempts = attempts.retry(RETRIES).sleep(tokio::time::sleep).when(|failure| failure.is_transient);
        // Boxed, because the cloud SDKs' futures are large and deeply nested. Otherwise every caller's future would be
        // large too, and proving it `Send` could exceed the compiler's recursion limit.
        let reply = tokio::time::timeout(DEADLINE, attempts.boxed()).await;
        let failure = match (reply, cached) {
            (Ok(Ok(StoreReply::File { contents, etag })), _) => return Ok(File { contents, etag }),
            (Ok(Ok(StoreReply::Unchanged)), Some(file)) => return Ok(file),
            (Ok(Ok(StoreReply::Unchanged)), None) => {
                ReadFailure::permanent("the server answered 304 Not Modified to a request that was not conditional")
            }
            (Ok(Err(failure)), _) => failure,
            (Err(_), _) => ReadFailure::transient(format!("it did not arrive within {} s", DEADLINE.as_secs())),
        };
        // The clients read credentials and CA certificates only once. Drop them, so that the next read picks up any
        // fix.
        if !failure.is_missing {
            *self.shared.stores.lock().await = Arc::default();
        }
        Err(failure)
    }

    async fn get(&self, stores: &Stores, location: &Location, etag: Option<&str>) -> Result<StoreReply, ReadFailure> {
        if let Some(source) = self.custom.get(location.scheme()) {
            return source.get(location.expose()).await;
        }
        let mut first_failure = None;
        for place in location.places() {
            match stores.get(location.scheme(), place, etag).await {
                Err(failure) if !failure.is_transient => _ = first_failure.get_or_insert(failure),
                outcome => return outcome,
            }
        }
        Err(first_failure.unwrap_or_else(|| ReadFailure::config("it names no file")))
    }
}

impl Stores {
    async fn get(&self, scheme: &str, place: Place<'_>, etag: Option<&str>) -> Result<StoreReply, ReadFailure> {
        match (scheme, place) {
            (_, Place::Disk(path)) => disk::get(&path, etag).await,
            (_, Place::Web(url)) => {
                web::get(self.web.get_or_try_init(async || Http::from_environment()).await?, url, etag).await
            }
            (_, Place::Bucket { bucket, key }) if bucket.is_empty() || key.is_empty() => {
                Err(ReadFailure::config("it needs both a bucket and a key").with_hint("Write SCHEME://BUCKET/KEY"))
            }
            _ if LIKE_S3.contains(&scheme) && crate::settings::variable("S3_ENDPOINT").is_none() => {
                Err(ReadFailure::config(format!("the scheme {scheme} needs S3_ENDPOINT"))
                    .with_hint("Set it to the store's address, with S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY"))
            }
            #[cfg(feature = "s3")]
            (_, Place::Bucket { bucket, key }) if scheme == "s3" || LIKE_S3.contains(&scheme) => {
                self.s3.get_or_try_init(super::s3::S3::new).await?.get(bucket, &key, etag).await
            }
            #[cfg(feature = "gcs")]
            ("gs", Place::Bucket { bucket, key }) => {
                self.gcs.get_or_try_init(super::gcs::Gcs::new).await?.get(bucket, &key, etag).await
            }
            #[cfg(feature = "azure")]
            ("azureblob", Place::Bucket { bucket, key }) => {
                self.azure.get_or_try_init(async || super::azure::Azure::new()).await?.get(bucket, &key, etag).await
            }
            #[cfg(feature = "swift")]
            ("swift", Place::Bucket { bucket, key }) => {
                self.swift.get_or_try_init(super::swift::Swift::new).await?.get(bucket, &key, etag).await
            }
            #[cfg(feature = "oci")]
            (_, Place::Artifact { reference, file }) => {
                self.oci.get_or_try_init(async || super::oci::Oci::new()).await?.get(reference, &file, etag).await
            }
            _ => Err(unsupported(scheme)),
        }
    }
}

/// The schemes of other clouds' stores that speak S3's protocol.
const LIKE_S3: [&str; 4] = ["do", "hos", "scw", "linode"];

fn unsupported(scheme: &str) -> ReadFailure {
    let feature = match scheme {
        _ if LIKE_S3.contains(&scheme) => "s3",
        "gs" => "gcs",
        "azureblob" => "azure",
        "s3" | "swift" | "oci" => scheme,
        _ => {
            return ReadFailure::config(format!("the scheme {scheme} is unknown"))
                .with_hint("Use a path, or file, http, https, s3, do, hos, scw, linode, gs, azureblob, swift or oci");
        }
    };
    ReadFailure::config(format!("this build cannot read the scheme {scheme}"))
        .with_hint(format!("Build it with the Cargo feature `{feature}`"))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    /// Fails twice in one way, and then answers with the location that it was given.
    struct Shaky(io::ErrorKind, AtomicUsize);

    impl Source for Shaky {
        async fn read(&self, location: &str) -> io::Result<Vec<u8>> {
            if self.1.fetch_add(1, Ordering::Relaxed) < 2 {
                return Err(io::Error::new(self.0, format!("no {location} today")));
            }
            Ok(location.into())
        }
    }

    async fn read(failure: io::ErrorKind) -> Result<Bytes, Error> {
        let sources = Sources::default().with("swift", Shaky(failure, AtomicUsize::new(0)));
        sources.read(&Location::parse("swift://user:hunter2@box/a/channel.yaml")?.join("../b.yaml")?).await
    }

    #[tokio::test]
    async fn an_own_source_gets_the_whole_url_and_is_retried_by_its_error_kind() {
        assert_eq!(read(io::ErrorKind::ConnectionReset).await.unwrap(), "swift://user:hunter2@box/b.yaml");
        let error = read(io::ErrorKind::NotFound).await.unwrap_err();
        assert_eq!(error.message(), "cannot read swift://box/b.yaml: no swift://box/b.yaml today");
        assert!(!error.is_retryable());
    }
}
