//! Google Cloud Storage.

use std::path::PathBuf;

use bytes::Bytes;
use http::Response;
use reqsign_core::Signer;
use reqsign_google::{
    Credential, RequestSigner, ServiceAccountTokenCredentialProvider, StaticCredentialProvider,
    TokenCredentialProvider, VmMetadataCredentialProvider,
};
use serde_json::Value;

use super::http::{Http, get_changed, object_url, refused, with_header};
use super::reply::{ReadFailure, StoreReply};
use super::{disk, reqsign};
use crate::manifest::decode;
use crate::net::{Proxies, Trust};
use crate::settings::{first_variable, is_on, variable, with_scheme};

const ENDPOINT: &str = "https://storage.googleapis.com";

/// An IP address, as in Google's Go library, because the service may have to start before DNS works.
const METADATA_HOST: &str = "169.254.169.254";

const ADVICE: &str =
    "Give the machine's service account, or that in GOOGLE_APPLICATION_CREDENTIALS, storage.objects.get";

pub(super) struct Gcs {
    http: Http,
    endpoint: String,
    signer: Option<Signer<Credential>>,
}

impl Gcs {
    pub async fn new() -> Result<Self, ReadFailure> {
        let http = Http::from_environment()?;
        // Google's own libraries send no credentials to an emulator.
        if let Some(host) = variable("STORAGE_EMULATOR_HOST") {
            return Ok(Self { http, endpoint: with_scheme(&host, "http"), signer: None });
        }
        let endpoint = variable("GOOGLE_BASE_URL").map_or(ENDPOINT.into(), |url| with_scheme(&url, "https"));
        let signer = if is_on("GOOGLE_SKIP_SIGNATURE") { None } else { Some(signer(&http).await?) };
        Ok(Self { http, endpoint, signer })
    }

    pub async fn get(&self, bucket: &str, key: &str, etag: Option<&str>) -> Result<StoreReply, ReadFailure> {
        let request = get_changed(&object_url(&self.endpoint, bucket, key), etag)?;
        // Otherwise Google unpacks an object that is stored compressed, and sends it without its length.
        let request = with_header(request, "accept-encoding", "gzip");
        self.http.download(reqsign::signed(self.signer.as_ref(), request, ADVICE).await?, explain).await
    }
}

/// Credentials that are configured but broken are an error. Falling back to the next source would use a different
/// identity.
async fn signer(http: &Http) -> Result<Signer<Credential>, ReadFailure> {
    let context = reqsign::context(http.clone());
    let storage = RequestSigner::new("storage");
    if let Some(token) = variable("GOOGLE_BEARER_TOKEN") {
        return Ok(Signer::new(context, TokenCredentialProvider::new(token.trim()), storage));
    }
    let Some(file) = credentials_file().await? else {
        let host = first_variable(&["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"]);
        let machine = VmMetadataCredentialProvider::new().with_endpoint(host.as_deref().unwrap_or(METADATA_HOST));
        let machine = machine.with_scope("https://www.googleapis.com/auth/devstorage.read_only");
        return Ok(Signer::new(reqsign::context(Http::new(Proxies::Direct, Trust::system())?), machine, storage));
    };
    let provider = StaticCredentialProvider::new(file.to_string());
    let (Some("service_account"), Some(token_uri)) = (file["type"].as_str(), file["token_uri"].as_str()) else {
        return Ok(Signer::new(context, provider, storage));
    };
    let provider = ServiceAccountTokenCredentialProvider::from_provider(provider).with_token_uri(token_uri);
    Ok(Signer::new(context, provider.map_err(|error| ReadFailure::config(error.to_string()))?, storage))
}

/// A key, a user's login, or the settings of a federated or impersonated account.
async fn credentials_file() -> Result<Option<Value>, ReadFailure> {
    let names = ["GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH", "GOOGLE_APPLICATION_CREDENTIALS"];
    let (name, contents) = match (variable("GOOGLE_SERVICE_ACCOUNT_KEY"), first_variable(&names).or_else(gcloud_file)) {
        (Some(key), _) => ("GOOGLE_SERVICE_ACCOUNT_KEY".into(), key.into()),
        (None, Some(path)) => {
            let unreadable = |failure| ReadFailure::config(format!("Google's credentials file {path}: {failure}"));
            let contents = disk::contents(&path).await.map_err(unreadable)?;
            (path, contents)
        }
        (None, None) => return Ok(None),
    };
    let file = decode(&contents).ok().and_then(|text| serde_json::from_str(&text).ok()).filter(Value::is_object);
    file.map(Some).ok_or_else(|| ReadFailure::config(format!("Google's credentials in {name} are not a JSON object")))
}

/// What `gcloud auth application-default login` writes.
fn gcloud_file() -> Option<String> {
    let in_home = || Some(std::env::home_dir()?.join(".config/gcloud"));
    let folder = variable("CLOUDSDK_CONFIG").map(PathBuf::from).or_else(in_home)?;
    Some(folder.join("application_default_credentials.json")).filter(|path| path.exists())?.to_str().map(Into::into)
}

fn explain(response: &Response<Bytes>) -> ReadFailure {
    match response.status().as_u16() {
        404 if String::from_utf8_lossy(response.body()).contains("NoSuchBucket") => {
            ReadFailure::permanent("the bucket does not exist").with_hint("Check its name")
        }
        404 => ReadFailure::no_such_key(),
        403 => ReadFailure::permanent("access is denied").with_hint(ADVICE),
        401 => ReadFailure::permanent("the store does not accept the credentials").with_hint(ADVICE),
        _ => refused(response.status()),
    }
}
