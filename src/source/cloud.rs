//! Google Cloud Storage and Azure Blob Storage.

use std::collections::HashMap;
use std::sync::Arc;

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ClientConfigKey, GetOptions, ObjectStore, RetryConfig};
use tokio::sync::Mutex;

use super::reply::{Body, Failure, Reply};
use crate::error::with_causes;
use crate::settings::variable;

type Store = Arc<dyn ObjectStore>;

/// A client for each bucket or container.
#[derive(Default)]
pub(super) struct Cloud(Mutex<HashMap<String, Store>>);

impl Cloud {
    #[cfg(feature = "gcs")]
    pub async fn get_gcs(&self, bucket: &str, key: &str, etag: Option<&str>) -> Result<Reply, Failure> {
        use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};

        let build = || {
            let mut builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).with_retry(no_retries());
            // Google's own libraries read this, and then send no credentials.
            if let Some(host) = variable("STORAGE_EMULATOR_HOST") {
                let url = if host.contains("://") { host } else { format!("http://{host}") };
                builder = builder.with_base_url(url.trim_end_matches('/')).with_skip_signature(true);
                builder = builder.with_config(GoogleConfigKey::Client(ClientConfigKey::AllowHttp), "true");
            }
            Ok(Arc::new(builder.build()?) as Store)
        };
        let access =
            "Give the machine's service account, or that in GOOGLE_APPLICATION_CREDENTIALS, storage.objects.get";
        self.get(format!("gs/{bucket}"), build, key, etag, access).await
    }

    #[cfg(feature = "azure")]
    pub async fn get_azure(&self, host: &str, path: &str, etag: Option<&str>) -> Result<Reply, Failure> {
        use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};

        // Before kOps 1.36 the account came from this variable, and the URL began with the container.
        let (account, container, key) = match (variable("AZURE_STORAGE_ACCOUNT"), path.split_once('/')) {
            (Some(account), _) => (account, host, path),
            (None, Some((container, key))) => (host.into(), container, key),
            (None, None) => {
                return Err(Failure::config("it needs an account, a container and a key")
                    .with_hint("Write azureblob://ACCOUNT/CONTAINER/KEY, or set AZURE_STORAGE_ACCOUNT"));
            }
        };
        let build = || {
            let mut builder = MicrosoftAzureBuilder::from_env().with_retry(no_retries());
            // The name that Azure's command line uses.
            if let Some(key) = variable("AZURE_STORAGE_KEY") {
                builder = builder.with_access_key(key);
            }
            if builder.get_config_value(&AzureConfigKey::Endpoint).is_some_and(|url| url.starts_with("http://")) {
                builder = builder.with_config(AzureConfigKey::Client(ClientConfigKey::AllowHttp), "true");
            }
            Ok(Arc::new(builder.with_account(&account).with_container_name(container).build()?) as Store)
        };
        let access = "Give the machine's identity the role Storage Blob Data Reader, or set AZURE_STORAGE_KEY";
        self.get(format!("azureblob/{account}/{container}"), build, key, etag, access).await
    }

    /// `access` is the advice for a denial.
    async fn get(
        &self,
        name: String,
        build: impl FnOnce() -> object_store::Result<Store>,
        key: &str,
        etag: Option<&str>,
        access: &str,
    ) -> Result<Reply, Failure> {
        let path = Path::parse(key).map_err(|error| Failure::config(error.to_string()))?;
        // Only a client that worked is kept, so that mended credentials are read.
        let known = self.0.lock().await.get(&name).cloned();
        let store = known.map_or_else(build, Ok).map_err(|error| Failure::config(with_causes(&error)))?;
        let reply = download(&*store, &path, etag, access).await;
        let mut stores = self.0.lock().await;
        _ = if reply.is_ok() { stores.insert(name, store) } else { stores.remove(&name) };
        reply
    }
}

/// There is one retry policy, for all stores.
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

async fn download(store: &dyn ObjectStore, path: &Path, etag: Option<&str>, access: &str) -> Result<Reply, Failure> {
    let options = GetOptions { if_none_match: etag.map(Into::into), ..GetOptions::default() };
    let file = match store.get_opts(path, options).await {
        Ok(file) => file,
        Err(object_store::Error::NotModified { .. }) => return Ok(Reply::Unchanged),
        Err(error) => return Err(explain(&error, access)),
    };
    let (etag, mut body) = (file.meta.e_tag.clone(), Body::expecting(Some(file.meta.size))?);
    let mut chunks = file.into_stream();
    let cut_off = |error| Failure::passing(format!("the download was cut off: {}", with_causes(&error)));
    while let Some(chunk) = chunks.try_next().await.map_err(cut_off)? {
        body.push(&chunk)?;
    }
    Ok(body.finish(etag))
}

fn explain(error: &object_store::Error, access: &str) -> Failure {
    use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};

    let why = with_causes(error);
    match error {
        NotFound { .. } if why.contains("NoSuchBucket") || why.contains("ContainerNotFound") => {
            Failure::lasting("the bucket or container does not exist").with_hint("Check its name")
        }
        NotFound { .. } => {
            Failure::lasting("there is no such key").with_hint("Check the path, and that the file was uploaded")
        }
        PermissionDenied { .. } => Failure::lasting("access is denied").with_hint(access),
        Unauthenticated { .. } => Failure::lasting("the store does not accept the credentials").with_hint(access),
        _ if why.contains("token request") => {
            Failure::passing(format!("there are no usable credentials: {why}")).with_hint(access)
        }
        _ => Failure::passing(why),
    }
}
