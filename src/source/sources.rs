//! Picks the store for a location, retries what may pass, and remembers channels by their ETag.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use tokio::sync::Mutex;

use super::custom::AnySource;
use super::reply::{Failure, Reply};
use super::web::Web;
use super::{Location, Source, disk};
use crate::channel::Place;
use crate::error::Error;

/// For one file, retries included.
const DEADLINE: Duration = Duration::from_secs(120);

const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(150)).with_max_times(3).with_jitter();

/// Every store. Clones share their clients, each of which is built when it is first needed.
#[derive(Clone, Default)]
pub(crate) struct Sources {
    custom: HashMap<String, Arc<dyn AnySource>>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    web: Web,
    #[cfg(feature = "s3")]
    s3: super::s3::S3,
    #[cfg(any(feature = "gcs", feature = "azure"))]
    cloud: super::cloud::Cloud,
    /// The ETag and contents of each channel.
    remembered: Mutex<HashMap<Location, (String, Bytes)>>,
}

impl Sources {
    /// Has `source` read every location with this scheme.
    pub fn with(mut self, scheme: &str, source: impl Source) -> Self {
        self.custom.insert(scheme.trim_end_matches([':', '/']).to_ascii_lowercase(), Arc::new(source));
        self
    }

    pub async fn read(&self, location: &Location) -> Result<Bytes, Error> {
        self.read_unless_known(location, None).await.map(|(_, contents)| contents)
    }

    /// Like [`read`](Self::read), but keeps the file, and downloads it again only once it has changed.
    pub async fn read_cached(&self, location: &Location) -> Result<Bytes, Error> {
        let known = self.shared.remembered.lock().await.get(location).cloned();
        let (etag, contents) = self.read_unless_known(location, known).await?;
        let mut remembered = self.shared.remembered.lock().await;
        match etag {
            Some(etag) => remembered.insert(location.clone(), (etag, contents.clone())),
            None => remembered.remove(location),
        };
        Ok(contents)
    }

    async fn read_unless_known(
        &self,
        location: &Location,
        known: Option<(String, Bytes)>,
    ) -> Result<(Option<String>, Bytes), Error> {
        let etag = known.as_ref().map(|(etag, _)| etag.as_str());
        let attempts = (|| self.get(location, etag)).retry(RETRIES).sleep(tokio::time::sleep).when(|e| e.may_pass);
        // Boxed, because the clouds' futures are large and every caller's would hold them.
        let reply = tokio::time::timeout(DEADLINE, Box::pin(attempts)).await;
        let failure = match (reply, known) {
            (Ok(Ok(Reply::File { contents, etag })), _) => return Ok((etag, contents)),
            (Ok(Ok(Reply::Unchanged)), Some((etag, contents))) => return Ok((Some(etag), contents)),
            (Ok(Ok(Reply::Unchanged)), None) => Failure::lasting("the server answered 304 Not Modified unasked"),
            (Ok(Err(failure)), _) => failure,
            (Err(_), _) => Failure::passing(format!("it did not arrive within {} s", DEADLINE.as_secs())),
        };
        Err(failure.into_error(location))
    }

    async fn get(&self, location: &Location, etag: Option<&str>) -> Result<Reply, Failure> {
        if let Some(source) = self.custom.get(location.scheme()) {
            return source.get(location.expose()).await;
        }
        let mut first_failure = None;
        for place in location.places() {
            match self.get_place(location.scheme(), place, etag).await {
                Err(failure) if !failure.may_pass => _ = first_failure.get_or_insert(failure),
                outcome => return outcome,
            }
        }
        Err(first_failure.unwrap_or_else(|| Failure::config("it names no file")))
    }

    async fn get_place(&self, scheme: &str, place: Place<'_>, etag: Option<&str>) -> Result<Reply, Failure> {
        match (scheme, place) {
            (_, Place::Disk(path)) => disk::get(&path, etag).await,
            (_, Place::Web(url)) => self.shared.web.get(url, etag).await,
            (_, Place::Bucket { bucket, key }) if bucket.is_empty() || key.is_empty() => {
                Err(Failure::config("it needs both a bucket and a key").with_hint("Write SCHEME://BUCKET/KEY"))
            }
            #[cfg(feature = "s3")]
            ("s3" | "do" | "hos" | "scw" | "linode", Place::Bucket { bucket, key }) => {
                self.shared.s3.get(scheme, bucket, &key, etag).await
            }
            #[cfg(feature = "gcs")]
            ("gs", Place::Bucket { bucket, key }) => self.shared.cloud.get_gcs(bucket, &key, etag).await,
            #[cfg(feature = "azure")]
            ("azureblob", Place::Bucket { bucket, key }) => self.shared.cloud.get_azure(bucket, &key, etag).await,
            _ => Err(unsupported(scheme)),
        }
    }
}

fn unsupported(scheme: &str) -> Failure {
    let left_out = |feature: &str| {
        Failure::config(format!("this build cannot read the scheme {scheme}"))
            .with_hint(format!("Build it with the Cargo feature `{feature}`"))
    };
    match scheme {
        "s3" | "do" | "hos" | "scw" | "linode" => left_out("s3"),
        "gs" => left_out("gcs"),
        "azureblob" => left_out("azure"),
        "swift" => Failure::config("OpenStack Swift is not supported")
            .with_hint("Read the container through Swift's S3 API, with s3:// and S3_ENDPOINT, or over HTTPS"),
        _ => Failure::config(format!("the scheme {scheme} is unknown"))
            .with_hint("Use a path, or file, http, https, s3, do, hos, scw, linode, gs or azureblob"),
    }
}

#[cfg(test)]
mod tests {
    use std::io;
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
