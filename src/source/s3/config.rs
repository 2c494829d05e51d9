//! The endpoint, region, credentials and trust, from where kOps and the AWS SDK for Go take them.

use aws_config::imds::region::ImdsRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{self, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_sdk_s3::Config;
use aws_sdk_s3::config::retry::RetryConfig;
use aws_sdk_s3::config::timeout::TimeoutConfig;
use aws_sdk_s3::config::{Builder, Credentials, Region, ResponseChecksumValidation, SharedHttpClient};
use aws_types::os_shim_internal::{Env, Fs};
use aws_types::service_config::ServiceConfigKey;

use super::connector;
use crate::net::{Proxies, Trust};
use crate::settings::{first_variable, variable, with_scheme};
use crate::source::http::Http;
use crate::source::reply::ReadFailure;

const DEFAULT_REGION: &str = "us-east-1";

pub(super) async fn load() -> Result<Config, ReadFailure> {
    let trust = Trust::system_and("the CA bundle for AWS", ca_bundle().await).map_err(ReadFailure::config)?;
    let http = connector::client(Http::new(Proxies::from_environment(), trust)?);
    let builder = match variable("S3_ENDPOINT") {
        Some(endpoint) => compatible_store(&endpoint)?,
        None => amazon(http.clone()).await,
    };
    // The SDK's retries and timeouts are off, because `Sources` applies the same ones to every store.
    Ok(builder
        .http_client(http)
        .retry_config(RetryConfig::disabled())
        .timeout_config(TimeoutConfig::disabled())
        .build())
}

/// The SDK would treat an empty `AWS_PROFILE` as a profile's name, and does not read `AWS_DEFAULT_PROFILE`.
fn profile_name() -> String {
    first_variable(&["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]).unwrap_or("default".into())
}

/// The CA bundle from `AWS_CA_BUNDLE` or the profile's `ca_bundle`. The SDK for Rust reads neither.
async fn ca_bundle() -> Option<String> {
    if let Some(file) = variable("AWS_CA_BUNDLE") {
        return Some(file);
    }
    let profiles = profile::load(&Fs::real(), &Env::real(), &Default::default(), Some(profile_name().into())).await;
    profiles.ok()?.get("ca_bundle").filter(|file| !file.is_empty()).map(String::from)
}

fn compatible_store(endpoint: &str) -> Result<Builder, ReadFailure> {
    let required = |name: &str| {
        variable(name).ok_or_else(|| {
            ReadFailure::config(format!("there are no credentials: S3_ENDPOINT is set, but {name} is not"))
                .with_hint("Set S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY")
        })
    };
    let (id, secret) = (required("S3_ACCESS_KEY_ID")?, required("S3_SECRET_ACCESS_KEY")?);
    Ok(Builder::new()
        .behavior_version(BehaviorVersion::latest())
        .endpoint_url(with_scheme(endpoint, "https"))
        .force_path_style(true)
        // Linode, for one, refuses a request that asks for checksums.
        .response_checksum_validation(ResponseChecksumValidation::WhenRequired)
        .region(Region::new(variable("S3_REGION").unwrap_or_else(|| DEFAULT_REGION.into())))
        .credentials_provider(Credentials::new(id, secret, None, None, "S3_ACCESS_KEY_ID")))
}

async fn amazon(http: SharedHttpClient) -> Builder {
    let providers = ProviderConfig::without_region().with_http_client(http.clone());
    let chosen = first_variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]).map(Region::new);
    let regions = RegionProviderChain::first_try(chosen)
        .or_else(ProfileFileRegionProvider::builder().configure(&providers).profile_name(profile_name()).build())
        .or_else(ImdsRegionProvider::builder().configure(&providers).build());
    let region = regions.region().await.filter(|region| !region.as_ref().is_empty());
    let loader = aws_config::defaults(BehaviorVersion::latest()).http_client(http).profile_name(profile_name());
    addressed(&loader.region(region.unwrap_or(Region::from_static(DEFAULT_REGION))).load().await)
}

/// Chooses the endpoint. Dual-stack is the default because IPv6-only nodes need it, but a custom endpoint does not have
/// it.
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use aws_sdk_s3::Client;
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
