//! Where a storage account is, and the secret that the environment gives for it.

use reqsign_azure_storage::StaticCredentialProvider;

use crate::settings::{first_variable, variable, with_scheme};

const SUFFIX: &str = "core.windows.net";

/// The account that URLs of the old form, `azureblob://CONTAINER/KEY`, belong to.
pub(super) fn of_old_urls() -> Option<String> {
    variable("AZURE_STORAGE_ACCOUNT")
}

pub(super) fn endpoint(account: &str) -> String {
    let given =
        first_variable(&["AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"]).or_else(|| setting(account, "BlobEndpoint"));
    let usual = || format!("{account}.blob.{}", setting(account, "EndpointSuffix").as_deref().unwrap_or(SUFFIX));
    with_scheme(&given.unwrap_or_else(usual), "https")
}

/// A token, the account's key or a shared access signature, under the names that Azure's tools and libraries use.
pub(super) fn secret(account: &str) -> Option<StaticCredentialProvider> {
    let keys =
        ["AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCESS_KEY", "AZURE_STORAGE_MASTER_KEY"];
    if let Some(token) = variable("AZURE_STORAGE_TOKEN") {
        return Some(StaticCredentialProvider::new_bearer_token(token.trim()));
    }
    if let Some(key) = first_variable(&keys).or_else(|| setting(account, "AccountKey")) {
        return Some(StaticCredentialProvider::new_shared_key(account, key.trim()));
    }
    let signature = first_variable(&["AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY"]);
    let signature = signature.or_else(|| setting(account, "SharedAccessSignature"))?;
    Some(StaticCredentialProvider::new_sas_token(signature.trim().trim_start_matches('?')))
}

fn setting(account: &str, name: &str) -> Option<String> {
    in_connection_string(&variable("AZURE_STORAGE_CONNECTION_STRING")?, account, name).map(String::from)
}

/// A connection string that is for another account says nothing about this one.
fn in_connection_string<'a>(text: &'a str, account: &str, name: &str) -> Option<&'a str> {
    let value = |name: &str| {
        let mut pairs = text.split(';').filter_map(|pair| pair.trim().split_once('='));
        pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    };
    let is_for_account = match (value("AccountName"), value("BlobEndpoint")) {
        (Some(named), _) => named == account,
        (None, endpoint) => endpoint.is_some_and(|url| url.split(['/', '.']).any(|part| part == account)),
    };
    if is_for_account { value(name) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_string_counts_only_for_its_own_account() {
        let with_key = "DefaultEndpointsProtocol=https;AccountName=ours;accountkey=a2V5==;";
        assert_eq!(in_connection_string(with_key, "ours", "AccountKey"), Some("a2V5=="));
        assert_eq!(in_connection_string(with_key, "theirs", "AccountKey"), None);
        let with_signature = "BlobEndpoint=https://ours.blob.core.windows.net/;SharedAccessSignature=sv=1&sig=2";
        assert_eq!(in_connection_string(with_signature, "ours", "SharedAccessSignature"), Some("sv=1&sig=2"));
        assert_eq!(in_connection_string(with_signature, "theirs", "BlobEndpoint"), None);
    }
}
