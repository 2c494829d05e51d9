//! Storing the policy: in a Secret, since many addons may write ConfigMaps and a patch is applied as cluster admin.
//!
//! The Secret is named after the policy's digest and never changes. An annotation on `kube-system` says which digest
//! is in force, so one write replaces a policy, and a Secret that is missing can be told from no policy at all.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use super::records::{self, Changes};
use super::secrets::{get_secret, secret_path};
use crate::channel::sha256;
use crate::cluster::{Api, Call, Class, Failure, HOME, PRUNE_ANNOTATION, SECRETS, Write, Writer, optional};
use crate::error::{Error, ErrorKind};
use crate::ownership::BOOKKEEPER;
use crate::policy::Policy;

const FORMAT_VERSION: u64 = 1;
/// The annotation on `kube-system`, and the label and type of the Secret.
const MARK: &str = "channels/policy";
const KEY: &str = "policy.yaml";

/// The policy that the annotations of `kube-system` name. One that cannot be read never counts as empty.
pub(crate) async fn load(api: &Api, home: &BTreeMap<String, String>) -> Result<Policy, Error> {
    let first = read(api, home.get(MARK)).await;
    if first.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Signature)) {
        // Somebody may have replaced it since the annotations were read.
        return read(api, records::annotations(api, HOME).await?.get(MARK)).await;
    }
    first
}

/// If the policy has keys, the error is of the kind `Signature`: nothing can be verified without it.
async fn read(api: &Api, annotation: Option<&String>) -> Result<Policy, Error> {
    let Some(annotation) = annotation else { return Ok(Policy::default()) };
    let mark: Value = serde_json::from_str(annotation).unwrap_or_default();
    let policy = read_secret(api, &mark).await;
    policy.map_err(|error| if mark["hasKeys"] == true { error.with_kind(ErrorKind::Signature) } else { error })
}

async fn read_secret(api: &Api, mark: &Value) -> Result<Policy, Error> {
    let unreadable = |kind, why: &str| {
        Error::new(kind, format!("the stored policy cannot be read: {why}"))
            .with_hint("Store it again with `channels policy set`")
    };
    if let Some(version) = mark["version"].as_u64().filter(|version| *version > FORMAT_VERSION) {
        let why = format!("it has format version {version}, and this release reads {FORMAT_VERSION}");
        return Err(
            unreadable(ErrorKind::InvalidFile, &why).with_hint("Use the newer release of channels that wrote it")
        );
    }
    let Some(digest) = mark["digest"].as_str() else {
        return Err(unreadable(ErrorKind::InvalidFile, &format!("the annotation {MARK} of {HOME} is damaged")));
    };
    let name = secret_name(digest);
    let secret = optional(get_secret(api, &name).await);
    let secret = secret.map_err(|failure| failure.while_("reading the stored policy"))?;
    let secret = secret.ok_or_else(|| unreadable(ErrorKind::NotFound, &format!("the Secret {HOME}/{name} is gone")))?;
    let text = BASE64_STANDARD.decode(secret["data"][KEY].as_str().unwrap_or_default()).unwrap_or_default();
    if sha256(&text) != digest {
        return Err(unreadable(ErrorKind::InvalidFile, &format!("the Secret {HOME}/{name} has been changed")));
    }
    Policy::parse("the stored policy", text)
}

/// Puts `policy` in force, and deletes the Secrets of all others. An empty one leaves nothing behind.
pub(crate) async fn store(writer: &Writer, policy: &Policy) -> Result<(), Failure> {
    let digest = (!policy.is_empty()).then(|| sha256(policy.text().as_bytes()));
    if let Some(digest) = &digest {
        put(writer, &secret_name(digest), policy).await?;
    }
    let mark = digest
        .as_ref()
        .map(|digest| json!({"version": FORMAT_VERSION, "digest": digest, "hasKeys": policy.has_keys()}).to_string());
    records::update(writer, HOME, |_| Changes::default().annotation(MARK, mark.clone()).clone()).await?;
    for secret in writer.api().list_metadata(Call::get(SECRETS).query("labelSelector", MARK), Some).await? {
        if digest.as_ref().is_none_or(|digest| secret_name(digest) != secret.name) {
            writer.delete(&secret_path(&secret.name), &secret.uid).await?;
        }
    }
    Ok(())
}

async fn put(writer: &Writer, name: &str, policy: &Policy) -> Result<(), Failure> {
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "labels": {MARK: "true"}, "annotations": {PRUNE_ANNOTATION: "false"}},
        "type": MARK,
        "data": {KEY: BASE64_STANDARD.encode(policy.text())},
    });
    match writer.send(Write::create(SECRETS, &secret, BOOKKEEPER)).await {
        // This mends one that somebody has edited.
        Err(failure) if failure.class == Class::AlreadyExists => {
            writer.send(Write::replace(&secret_path(name), &secret, BOOKKEEPER)).await
        }
        other => other,
    }
}

fn secret_name(digest: &str) -> String {
    format!("channels-policy-{}", digest.get(..16).unwrap_or_default())
}
