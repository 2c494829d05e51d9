//! Reads a registry's credentials from the file that `docker login` and `oras login` write, or from the credential
//! helper that the file names.
//!
//! The existing crate for this is not used, because it waits for a helper without a deadline.

use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use serde_json::Value;
use tokio::process::Command;

use super::reference::DOCKER_HUB;
use crate::manifest::decode;
use crate::program;
use crate::settings::variable;
use crate::source::disk;
use crate::source::reply::ReadFailure;

const HELPER_DEADLINE: Duration = Duration::from_secs(60);

/// Docker keeps the Hub's credentials under this name.
const HUB_KEY: &str = "https://index.docker.io/v1/";

#[cfg_attr(test, derive(Debug, PartialEq))]
pub(super) enum RegistryLogin {
    Password(String, String),
    /// An OAuth refresh token, which the registry's token service takes.
    IdentityToken(String),
    /// A token that the registry itself takes.
    RegistryToken(String),
}

pub(super) async fn login_for(registry: &str) -> Result<Option<RegistryLogin>, ReadFailure> {
    let folder = variable("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".docker")));
    let Some(path) = folder.map(|folder| folder.join("config.json")).filter(|path| path.exists()) else {
        return Ok(None);
    };
    let unusable = |why: &str| ReadFailure::config(format!("Docker's credentials file {}: {why}", path.display()));
    let contents = disk::contents(&path).await.map_err(|failure| unusable(&failure.to_string()))?;
    let text = decode(&contents).map_err(|flaw| unusable(&flaw.message))?;
    if text.trim().is_empty() {
        return Ok(None);
    }
    let config: Value = serde_json::from_str(&text).map_err(|error| unusable(&format!("it is not JSON: {error}")))?;

    let helper = entry_for(&config["credHelpers"], registry).and_then(Value::as_str).or(config["credsStore"].as_str());
    if let Some(helper) = helper.filter(|name| !name.is_empty())
        && let Some(login) = run_helper(helper, if registry == DOCKER_HUB { HUB_KEY } else { registry }).await?
    {
        return Ok(Some(login));
    }
    entry_for(&config["auths"], registry).map_or(Ok(None), login_in).map_err(unusable)
}

/// A key may be the bare host, or a URL with it.
fn entry_for<'a>(entries: &'a Value, registry: &str) -> Option<&'a Value> {
    let names_registry = |key: &str| {
        let host = key.split_once("://").map_or(key, |(_, rest)| rest).split('/').next().unwrap_or_default();
        host.eq_ignore_ascii_case(registry)
            || (registry == DOCKER_HUB && matches!(host, "docker.io" | "index.docker.io"))
    };
    entries
        .get(registry)
        .or_else(|| entries.as_object()?.iter().find(|(key, _)| names_registry(key)).map(|(_, entry)| entry))
}

fn login_in(entry: &Value) -> Result<Option<RegistryLogin>, &'static str> {
    let field = |name: &str| entry[name].as_str().filter(|text| !text.is_empty()).map(String::from);
    if let Some(token) = field("registrytoken") {
        return Ok(Some(RegistryLogin::RegistryToken(token)));
    }
    if let Some(token) = field("identitytoken") {
        return Ok(Some(RegistryLogin::IdentityToken(token)));
    }
    let Some(encoded) = field("auth") else {
        return Ok(field("username")
            .zip(field("password"))
            .map(|(user, password)| RegistryLogin::Password(user, password)));
    };
    let decoded = STANDARD_PAD_INDIFFERENT.decode(encoded.split_whitespace().collect::<String>()).ok();
    let decoded = decoded.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
    let (user, password) = decoded.split_once(':').ok_or("an `auth` is not USER:PASSWORD in base64")?;
    // `echo USER:PASSWORD | base64` encodes a line break too.
    Ok(Some(RegistryLogin::Password(user.into(), password.trim_end_matches(['\r', '\n']).into())))
}

/// <https://github.com/docker/docker-credential-helpers#development>
async fn run_helper(helper: &str, server: &str) -> Result<Option<RegistryLogin>, ReadFailure> {
    let name = format!("docker-credential-{helper}");
    let failed = |why: String| {
        ReadFailure::config(format!("the credential helper {name} {why}"))
            .with_hint(format!("Try `echo {server} | {name} get`, or take the helper out of Docker's config.json"))
    };
    let mut command = Command::new(&name);
    command.arg("get").stdin(Stdio::piped()).stderr(Stdio::null());
    let ran = program::run(&mut command, server.as_bytes(), HELPER_DEADLINE).await;
    let Output { status, stdout: output, .. } = ran.map_err(|error| failed(format!("cannot be run: {error}")))?;
    if !status.success() {
        let knows_none = String::from_utf8_lossy(&output).contains("credentials not found");
        return if knows_none { Ok(None) } else { Err(failed(format!("failed ({status})"))) };
    }
    let answer: Value = serde_json::from_slice(&output).map_err(|_| failed("printed no JSON".into()))?;
    Ok(match (answer["Username"].as_str().unwrap_or_default(), answer["Secret"].as_str().unwrap_or_default()) {
        (_, "") => None,
        ("<token>", token) => Some(RegistryLogin::IdentityToken(token.into())),
        (user, password) => Some(RegistryLogin::Password(user.into(), password.into())),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_entry_is_found_under_any_of_its_names_and_no_other() {
        let auths = json!({
            HUB_KEY: {"auth": "dTpwOnEK"},
            "https://r.test:5000/v2/": {"username": "u", "password": "p"},
            "r.test": {"auth": "dTo=", "identitytoken": "t"},
        });
        let login = |registry| entry_for(&auths, registry).map(|entry| login_in(entry).unwrap().unwrap());
        assert_eq!(login(DOCKER_HUB), Some(RegistryLogin::Password("u".into(), "p:q".into())));
        assert_eq!(login("r.test:5000"), Some(RegistryLogin::Password("u".into(), "p".into())));
        assert_eq!(login("r.test"), Some(RegistryLogin::IdentityToken("t".into())));
        assert_eq!(login("r.test.example.org"), None);
    }
}
