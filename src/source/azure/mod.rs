//! Azure Blob Storage.

mod account;
mod identity;

use bytes::Bytes;
use http::Response;
use reqsign_azure_storage::{Credential, RequestSigner};
use reqsign_core::{Context, Signer};

use self::identity::AzureIdentity;
use crate::settings::is_on;
use crate::source::http::{Http, get_changed, header, object_url, refused, with_header};
use crate::source::reply::{ReadFailure, StoreReply};
use crate::source::reqsign;

const ADVICE: &str = "Give the machine's identity the role Storage Blob Data Reader, or set AZURE_STORAGE_KEY";
const FORMS: &str = "Write azureblob://ACCOUNT/CONTAINER/KEY, or set AZURE_STORAGE_ACCOUNT";
const OLD_FORM: &str = "AZURE_STORAGE_ACCOUNT is set, so the URL must begin with the container. If it begins with the \
                        account, unset that variable";

pub(super) struct Azure {
    http: Http,
    context: Context,
    /// Its tokens are good for every account.
    identity: Signer<Credential>,
}

impl Azure {
    pub fn new() -> Result<Self, ReadFailure> {
        let http = Http::from_environment()?;
        let context = reqsign::context(http.clone());
        Ok(Self { http, identity: Signer::new(context.clone(), AzureIdentity, RequestSigner::new()), context })
    }

    pub async fn get(&self, host: &str, path: &str, etag: Option<&str>) -> Result<StoreReply, ReadFailure> {
        let new_form = path.split_once('/').filter(|(_, key)| !key.is_empty());
        // Before kOps 1.36 the account came from a variable, and the URL began with the container.
        let Some(account) = account::of_old_urls() else {
            let incomplete = || ReadFailure::config("it needs an account, a container and a key").with_hint(FORMS);
            let (container, key) = new_form.ok_or_else(incomplete)?;
            return self.get_blob(host, container, key, etag).await;
        };
        match (self.get_blob(&account, host, path, etag).await, new_form) {
            (Err(failure), Some(_)) if failure.is_transient || failure.is_missing => Err(failure),
            // The URL starts with the account, so it may be in the new form although the variable is still set.
            (Err(_), Some((container, key))) if host == account => self.get_blob(host, container, key, etag).await,
            (Err(failure), Some(_)) => Err(failure.with_further_hint(OLD_FORM)),
            (outcome, _) => outcome,
        }
    }

    async fn get_blob(
        &self,
        account: &str,
        container: &str,
        key: &str,
        etag: Option<&str>,
    ) -> Result<StoreReply, ReadFailure> {
        // The account becomes part of the host name that a token is sent to, so it must not be able to name another
        // host.
        if !account.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-') {
            return Err(
                ReadFailure::config(format!("{account:?} is not the name of a storage account")).with_hint(FORMS)
            );
        }
        let request = get_changed(&object_url(&account::endpoint(account), container, key), etag)?;
        let request = with_header(request, "x-ms-version", "2023-11-03");
        let by_secret = account::secret(account).map(|it| Signer::new(self.context.clone(), it, RequestSigner::new()));
        let signer =
            if is_on("AZURE_SKIP_SIGNATURE") { None } else { Some(by_secret.as_ref().unwrap_or(&self.identity)) };
        self.http.download(reqsign::signed(signer, request, ADVICE).await?, explain).await
    }
}

fn explain(response: &Response<Bytes>) -> ReadFailure {
    let says = |code| {
        header(response, "x-ms-error-code") == Some(code) || String::from_utf8_lossy(response.body()).contains(code)
    };
    match response.status().as_u16() {
        404 if says("ContainerNotFound") => {
            ReadFailure::permanent("the container does not exist").with_hint("Check its name")
        }
        404 => ReadFailure::no_such_key(),
        403 => ReadFailure::permanent("access is denied").with_hint(ADVICE),
        401 => ReadFailure::permanent("the store does not accept the credentials").with_hint(ADVICE),
        _ => refused(response.status()),
    }
}
