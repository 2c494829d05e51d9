//! Tokens from Microsoft Entra, looked for in the order of the Azure SDK's `DefaultAzureCredential`.

use reqsign_azure_storage::{
    AzureCliCredentialProvider, ClientCertificateCredentialProvider, ClientSecretCredentialProvider, Credential,
    WorkloadIdentityCredentialProvider,
};
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, Error, ProvideCredential, Result};
use serde_json::Value;
use url::Url;

use crate::net::secret_header;
use crate::settings::{first_variable, is_on, variable};
use crate::source::http::{get, with_header};
use crate::source::reqsign::describe;

const PUBLIC_AUTHORITY: &str = "login.microsoftonline.com";
const METADATA_SERVICE: &str = "http://169.254.169.254/metadata/identity/oauth2/token";

/// Replaces reqsign's own chain, which skips a failing provider silently and so cannot say why there is no token.
#[derive(Debug)]
pub(super) struct AzureIdentity;

impl ProvideCredential for AzureIdentity {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> Result<Option<Credential>> {
        // Each of these answers `None` unless its variables are set.
        if let Some(token) = ClientSecretCredentialProvider::new().provide_credential(context).await? {
            return Ok(Some(token));
        }
        // reqsign would send the signed assertion to Azure's public cloud, whatever `AZURE_AUTHORITY_HOST` says.
        let is_other_cloud = variable("AZURE_AUTHORITY_HOST").is_some_and(|url| !url.contains(PUBLIC_AUTHORITY));
        if is_other_cloud && variable("AZURE_CLIENT_CERTIFICATE_PATH").is_some() {
            return Err(Error::config_invalid("a client certificate cannot be used with this AZURE_AUTHORITY_HOST"));
        }
        if let Some(token) = ClientCertificateCredentialProvider::new().provide_credential(context).await? {
            return Ok(Some(token));
        }
        if let Some(token) = WorkloadIdentityCredentialProvider::new().provide_credential(context).await? {
            return Ok(Some(token));
        }
        let command_line = AzureCliCredentialProvider::new();
        if is_on("AZURE_USE_AZURE_CLI") {
            return command_line.provide_credential(context).await;
        }
        match managed_identity(context).await {
            Ok(token) => Ok(Some(token)),
            Err(first) => command_line.provide_credential(context).await.map_err(|second| {
                Error::credential_invalid(format!("managed identity: {}; az: {}", describe(&first), describe(&second)))
            }),
        }
    }
}

/// Asks for a managed identity's token. reqsign uses an API version that only virtual machines accept, while this one
/// also works in App Service and Container Apps.
async fn managed_identity(context: &Context) -> Result<Credential> {
    let endpoint = first_variable(&["IDENTITY_ENDPOINT", "AZURE_MSI_ENDPOINT", "AZURE_IDENTITY_ENDPOINT"]);
    let choices =
        [("msi_res_id", "AZURE_MSI_RESOURCE_ID"), ("object_id", "AZURE_OBJECT_ID"), ("client_id", "AZURE_CLIENT_ID")];
    let mut query = vec![("api-version", "2019-08-01".into()), ("resource", "https://storage.azure.com".into())];
    query.extend(choices.into_iter().find_map(|(parameter, name)| Some((parameter, variable(name)?))));
    let url = Url::parse_with_params(endpoint.as_deref().unwrap_or(METADATA_SERVICE), query).ok();
    let request =
        url.and_then(|url| get(url.as_str()).ok()).ok_or_else(|| Error::config_invalid("its endpoint is no URL"))?;
    let mut request = with_header(request, "metadata", "true");
    if let Some(secret) = variable("IDENTITY_HEADER").as_deref().and_then(secret_header) {
        request.headers_mut().insert("x-identity-header", secret);
    }

    let response = context.http_send(request).await?;
    let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let no_token = || Error::credential_invalid(format!("it answered {}, without a token", response.status()));
    let token = answer["access_token"].as_str().ok_or_else(no_token)?;
    let expiry = answer["expires_on"].as_i64().or_else(|| answer["expires_on"].as_str()?.parse().ok());
    Ok(Credential::with_bearer_token(token, expiry.and_then(|seconds| Timestamp::from_second(seconds).ok())))
}
