//! Amazon S3, and the stores that speak its protocol.

use std::collections::HashMap;
use std::error::Error as _;

use aws_config::meta::region::RegionProviderChain;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::config::retry::RetryConfig;
use aws_sdk_s3::config::timeout::TimeoutConfig;
use aws_sdk_s3::config::{Builder, Credentials, Region};
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::operation::get_object::{GetObjectError, GetObjectOutput};
use aws_types::service_config::ServiceConfigKey;
use tokio::sync::Mutex;

use super::reply::{Body, CONNECT_TIMEOUT, Failure, Reply, STALL_TIMEOUT};
use crate::error::with_causes;
use crate::settings::{variable, with_scheme};

const DEFAULT_REGION: &str = "us-east-1";

type GetError = SdkError<GetObjectError, HttpResponse>;

#[derive(Default)]
pub(super) struct S3 {
    client: Mutex<Option<Client>>,
    /// The buckets that turned out to be in another region than ours.
    regions: Mutex<HashMap<String, Region>>,
}

impl S3 {
    pub async fn get(&self, scheme: &str, bucket: &str, key: &str, etag: Option<&str>) -> Result<Reply, Failure> {
        if scheme != "s3" && variable("S3_ENDPOINT").is_none() {
            return Err(Failure::config(format!("the scheme {scheme} needs S3_ENDPOINT"))
                .with_hint("Set it to the store's address, with S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY"));
        }
        let client = self.client().await?;
        let request = |region: Option<Region>| {
            let request = client.get_object().bucket(bucket).key(key).set_if_none_match(etag.map(Into::into));
            request.customize().config_override(Builder::new().region(region)).send()
        };
        let region = self.regions.lock().await.get(bucket).or(client.config().region()).cloned();
        let mut outcome = request(region.clone()).await;
        if let Some(actual) = outcome.as_ref().err().and_then(region_in).filter(|named| Some(named) != region.as_ref())
        {
            self.regions.lock().await.insert(bucket.into(), actual.clone());
            outcome = request(Some(actual)).await;
        }
        match outcome {
            Ok(output) => download(output).await,
            Err(error) if status(&error) == Some(304) => Ok(Reply::Unchanged),
            Err(error) => {
                // The SDK reads credential files once, and somebody may be about to mend them.
                if matches!(status(&error), None | Some(400 | 403)) {
                    *self.client.lock().await = None;
                }
                Err(explain(&error, bucket))
            }
        }
    }

    async fn client(&self) -> Result<Client, Failure> {
        let mut cached = self.client.lock().await;
        if let Some(client) = &*cached {
            return Ok(client.clone());
        }
        let builder = match variable("S3_ENDPOINT") {
            Some(endpoint) => compatible_store(&endpoint)?,
            None => amazon().await,
        };
        let timeouts = TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).read_timeout(STALL_TIMEOUT).build();
        let config = builder.retry_config(RetryConfig::disabled()).timeout_config(timeouts).build();
        Ok(cached.insert(Client::from_conf(config)).clone())
    }
}

fn compatible_store(endpoint: &str) -> Result<Builder, Failure> {
    let required = |name: &str| {
        variable(name).ok_or_else(|| {
            Failure::config(format!("there are no credentials: S3_ENDPOINT is set, but {name} is not"))
                .with_hint("Set S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY")
        })
    };
    let (id, secret) = (required("S3_ACCESS_KEY_ID")?, required("S3_SECRET_ACCESS_KEY")?);
    Ok(Builder::new()
        .behavior_version(BehaviorVersion::latest())
        .endpoint_url(with_scheme(endpoint, "https"))
        .force_path_style(true)
        .region(Region::new(variable("S3_REGION").unwrap_or_else(|| DEFAULT_REGION.into())))
        .credentials_provider(Credentials::new(id, secret, None, None, "S3_ACCESS_KEY_ID")))
}

async fn amazon() -> Builder {
    let chosen = variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION")).map(Region::new);
    let region = RegionProviderChain::first_try(chosen).or_default_provider().region().await;
    let region = region.filter(|region| !region.as_ref().is_empty()).unwrap_or(Region::from_static(DEFAULT_REGION));
    addressed(&aws_config::defaults(BehaviorVersion::latest()).region(region).load().await)
}

/// Dual-stack addresses are what IPv6-only nodes can reach, but they exist only at Amazon.
fn addressed(shared: &SdkConfig) -> Builder {
    let key = ServiceConfigKey::builder().service_id("S3").env("AWS_ENDPOINT_URL").profile("endpoint_url").build();
    let for_s3 = shared.service_config().zip(key.ok()).and_then(|(services, key)| services.load_config(key));
    let endpoint = [for_s3, shared.endpoint_url().map(Into::into)].into_iter().flatten().find(|url| !url.is_empty());
    let mut builder = Builder::from(shared)
        .use_dual_stack(endpoint.is_none() && shared.use_dual_stack().unwrap_or(true))
        .force_path_style(endpoint.is_some());
    builder.set_endpoint_url(endpoint.as_deref().map(|url| with_scheme(url, "https")));
    builder
}

async fn download(mut output: GetObjectOutput) -> Result<Reply, Failure> {
    let mut body = Body::expecting(output.content_length.and_then(|length| length.try_into().ok()))?;
    let cut_off = |error| Failure::passing(format!("the download was cut off: {}", with_causes(&error)));
    while let Some(chunk) = output.body.try_next().await.map_err(cut_off)? {
        body.push(&chunk)?;
    }
    Ok(body.finish(output.e_tag))
}

fn status(error: &GetError) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

/// The name becomes part of a host name, so only a plain one is believed.
fn region_in(error: &GetError) -> Option<Region> {
    let name = error.raw_response()?.headers().get("x-amz-bucket-region")?;
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    is_plain.then(|| Region::new(name.to_owned()))
}

fn explain(error: &GetError, bucket: &str) -> Failure {
    let Some(status) = status(error) else { return unanswered(error) };
    match (error.code().unwrap_or_default(), status) {
        ("NoSuchBucket", _) => Failure::lasting(format!("the bucket {bucket} does not exist"))
            .with_hint("Check the bucket's name and the endpoint"),
        ("NoSuchKey", _) | ("", 404) => Failure::lasting(format!("the bucket {bucket} has no such key"))
            .with_hint("Check the path, and that the file was uploaded"),
        (code @ ("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "InvalidToken" | "ExpiredToken"), _) => {
            Failure::lasting(format!("the store does not accept the credentials ({code})"))
                .with_hint("Check the access key and its secret, or renew the session")
        }
        ("AccessDenied", _) | ("", 403) => {
            Failure::lasting(format!("access is denied ({})", error.message().unwrap_or("403"))).with_hint(
                "Allow s3:GetObject, and kms:Decrypt for an encrypted bucket; without s3:ListBucket a missing key \
                 is denied too",
            )
        }
        ("RequestTimeout", _) => Failure::passing("the store answered RequestTimeout"),
        (code, _) => {
            let why = format!("the store answered {status} {code} {}", error.message().unwrap_or_default());
            Failure::with_status(status, why)
        }
    }
}

fn unanswered(error: &GetError) -> Failure {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    match causes.find_map(|cause| cause.downcast_ref::<CredentialsError>()) {
        Some(CredentialsError::CredentialsNotLoaded(_)) => Failure::config("there are no AWS credentials").with_hint(
            "Give the machine an instance role, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        ),
        Some(cause) => Failure::passing(format!("the AWS credentials cannot be loaded: {}", with_causes(cause)))
            .with_hint("Check the profile or role; an SSO session may need `aws sso login`"),
        None => Failure::passing(with_causes(error))
            .with_hint("Check the endpoint, the network, and HTTPS_PROXY and NO_PROXY"),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use aws_sdk_s3::presigning::PresigningConfig;

    use super::*;

    /// Presigning shows where a request would go, and sends nothing.
    async fn address(endpoint: &str, bucket: &str) -> String {
        let shared = SdkConfig::builder().region(Region::new("eu-west-1")).endpoint_url(endpoint).build();
        let credentials = Credentials::new("id", "secret", None, None, "test");
        let config = addressed(&shared).behavior_version(BehaviorVersion::latest()).credentials_provider(credentials);
        let request = Client::from_conf(config.build()).get_object().bucket(bucket).key("a b+%");
        let signed = request.presigned(PresigningConfig::expires_in(Duration::from_secs(1)).unwrap()).await.unwrap();
        signed.uri().split('?').next().unwrap().into()
    }

    #[tokio::test]
    async fn amazon_is_dual_stack_and_dots_stay_out_of_the_host_name() {
        assert_eq!(address("", "state").await, "https://state.s3.dualstack.eu-west-1.amazonaws.com/a%20b%2B%25");
        assert_eq!(address("", "my.state").await, "https://s3.dualstack.eu-west-1.amazonaws.com/my.state/a%20b%2B%25");
    }

    #[tokio::test]
    async fn another_endpoint_is_path_style_and_https_by_default() {
        assert_eq!(address("localhost:9000", "state").await, "https://localhost:9000/state/a%20b%2B%25");
    }
}
