//! Amazon S3, and the stores that speak its protocol.

mod config;
mod connector;

use std::collections::HashMap;
use std::error::Error as _;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::config::{Builder, Region};
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::operation::get_object::{GetObjectError, GetObjectOutput};
use tokio::sync::Mutex;

use crate::error::with_causes;
use crate::source::http::decoded;
use crate::source::reply::{ReadFailure, StoreReply};

type GetError = SdkError<GetObjectError, HttpResponse>;

pub(super) struct S3 {
    client: Client,
    /// The buckets that turned out to be in another region than ours.
    regions: Mutex<HashMap<String, Region>>,
}

impl S3 {
    pub async fn new() -> Result<Self, ReadFailure> {
        Ok(Self { client: Client::from_conf(config::load().await?), regions: Mutex::default() })
    }

    pub async fn get(&self, bucket: &str, key: &str, etag: Option<&str>) -> Result<StoreReply, ReadFailure> {
        let request = |region: Option<Region>| {
            let request = self.client.get_object().bucket(bucket).key(key).set_if_none_match(etag.map(Into::into));
            request.customize().config_override(Builder::new().region(region)).send()
        };
        let region = self.regions.lock().await.get(bucket).or(self.client.config().region()).cloned();
        let mut outcome = request(region.clone()).await;
        if let Err(error) = &outcome
            && let Some(actual) = self.region_of(bucket, error).await.filter(|named| Some(named) != region.as_ref())
        {
            self.regions.lock().await.insert(bucket.into(), actual.clone());
            outcome = request(Some(actual)).await;
        }
        match outcome {
            Ok(output) => download(output).await,
            Err(error) if status(&error) == Some(304) => Ok(StoreReply::Unchanged),
            Err(error) => Err(explain(&error, bucket)),
        }
    }

    /// Finds the bucket's region. Most error responses name it. For the newer regions only HeadBucket's response does,
    /// even if that is an error too.
    async fn region_of(&self, bucket: &str, error: &GetError) -> Option<Region> {
        let named = region_in(error.raw_response()?);
        if named.is_some() || !matches!(status(error), Some(301 | 307 | 400)) {
            return named;
        }
        match self.client.head_bucket().bucket(bucket).send().await {
            Ok(output) => plain_region(output.bucket_region()?),
            Err(error) => region_in(error.raw_response()?),
        }
    }
}

async fn download(output: GetObjectOutput) -> Result<StoreReply, ReadFailure> {
    // The body is in memory already. What can still fail is its checksum.
    let body = output.body.collect().await.map_err(|error| ReadFailure::transient(with_causes(&error)))?;
    Ok(StoreReply::File {
        contents: decoded(body.into_bytes(), output.content_encoding.as_deref())?,
        etag: output.e_tag,
    })
}

fn status(error: &GetError) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

fn region_in(response: &HttpResponse) -> Option<Region> {
    plain_region(response.headers().get("x-amz-bucket-region")?)
}

/// The region becomes part of a host name, so only letters, digits and dashes are accepted.
fn plain_region(name: &str) -> Option<Region> {
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    is_plain.then(|| Region::new(name.to_owned()))
}

fn explain(error: &GetError, bucket: &str) -> ReadFailure {
    let Some(status) = status(error) else { return unanswered(error) };
    match (error.code().unwrap_or_default(), status) {
        ("NoSuchBucket", _) => ReadFailure::permanent(format!("the bucket {bucket} does not exist"))
            .with_hint("Check the bucket's name and the endpoint"),
        ("NoSuchKey", _) | ("", 404) => ReadFailure::missing(format!("the bucket {bucket} has no such key"))
            .with_hint("Check the path, and that the file was uploaded"),
        (code @ ("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "InvalidToken" | "ExpiredToken"), _) => {
            ReadFailure::permanent(format!("the store does not accept the credentials ({code})"))
                .with_hint("Check the access key and its secret, or renew the session")
        }
        ("AccessDenied", _) | ("", 403) => {
            ReadFailure::permanent(format!("access is denied ({})", error.message().unwrap_or("403"))).with_hint(
                "Allow s3:GetObject, and kms:Decrypt for an encrypted bucket; without s3:ListBucket a missing key \
                 is denied too",
            )
        }
        ("RequestTimeout", _) => ReadFailure::transient("the store answered RequestTimeout"),
        (code, _) => {
            let why = format!("the store answered {status} {code} {}", error.message().unwrap_or_default());
            ReadFailure::with_status(status, why)
        }
    }
}

fn unanswered(error: &GetError) -> ReadFailure {
    let causes = || std::iter::successors(error.source(), |&cause| cause.source());
    match causes().find_map(|cause| cause.downcast_ref::<CredentialsError>()) {
        Some(CredentialsError::CredentialsNotLoaded(_)) => ReadFailure::config("there are no AWS credentials")
            .with_hint(
                "Give the machine an instance role, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            ),
        Some(cause) => {
            // What a `credential_process` printed may hold the credentials.
            let why = with_causes(cause);
            let why = why.split("Stderr:").next().unwrap_or_default();
            ReadFailure::transient(format!("the AWS credentials cannot be loaded: {why}"))
                .with_hint("Check the profile or role; an SSO session may need `aws sso login`")
        }
        None => match causes().find_map(|cause| cause.downcast_ref::<ReadFailure>()) {
            Some(own) => own.clone(),
            None => ReadFailure::transient(with_causes(error)).with_hint("Check the endpoint and the region"),
        },
    }
}
