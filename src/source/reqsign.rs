//! Connects `reqsign`, which handles Google's and Azure's credentials, to our HTTP client, files, programs, variables
//! and cryptography, so that our size limits and deadlines apply to it too.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use aws_lc_rs::{digest, hmac, rand};
use bytes::Bytes;
use http::{Request, Response};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{CommandExecute, CommandOutput, Context, Env, Error, FileRead, HttpSend, Result};
use reqsign_core::{Signer, SigningCredential};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::http::{Http, MAX_METADATA_BYTES};
use super::reply::ReadFailure;
use crate::program;
use crate::settings::variable;

const PROGRAM_DEADLINE: Duration = Duration::from_secs(60);
const LONGEST_TOKEN_SECONDS: u64 = 24 * 60 * 60;

pub(super) fn context(http: Http) -> Context {
    Context::new()
        .with_http_send(Sender(http))
        .with_file_read(SigningHost)
        .with_env(SigningHost)
        .with_command_execute(SigningHost)
        .with_crypto(SigningHost)
}

/// Signs `request` if there is a signer. `advice` is the hint to show if there are no usable credentials.
pub(super) async fn signed<K: SigningCredential>(
    signer: Option<&Signer<K>>,
    request: Request<Bytes>,
    advice: &str,
) -> std::result::Result<Request<Bytes>, ReadFailure> {
    let Some(signer) = signer else { return Ok(request) };
    let (mut head, body) = request.into_parts();
    let unusable = |error| ReadFailure::transient(format!("there are no usable credentials: {}", describe(&error)));
    signer.sign(&mut head, None).await.map_err(|error| unusable(error).with_hint(advice))?;
    Ok(Request::from_parts(head, body))
}

/// Describes `error` with only reqsign's own causes, because a parser's error may quote a credential.
pub(super) fn describe(error: &Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    let own = causes.filter_map(|cause| cause.downcast_ref::<Error>());
    own.flat_map(|cause| [vec![cause.to_string()], cause.context().to_vec()].concat()).collect::<Vec<_>>().join(": ")
}

struct Sender(Http);

impl std::fmt::Debug for Sender {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Sender")
    }
}

impl HttpSend for Sender {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let host = request.uri().host().unwrap_or_default().to_owned();
        let response = self.0.send(request, MAX_METADATA_BYTES).await;
        let response = response.map_err(|failure| Error::unexpected(format!("{host}: {failure}")))?;
        let mut answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        if response.status().is_success() {
            // Cap the lifetime, because reqsign panics if a token's expiry overflows its timestamps.
            if answer["expires_in"].as_u64().is_some_and(|seconds| seconds > LONGEST_TOKEN_SECONDS) {
                answer["expires_in"] = LONGEST_TOKEN_SECONDS.into();
                return Ok(response.map(|_| answer.to_string().into()));
            }
            return Ok(response);
        }
        // Keep only OAuth's error code. An error response may quote the rejected token, and reqsign puts the response
        // in its error.
        let code = answer["error"].as_str().filter(|code| code.bytes().all(|c| c.is_ascii_lowercase() || c == b'_'));
        Ok(response.map(|_| json!({"error": code}).to_string().into()))
    }
}

#[derive(Debug)]
struct SigningHost;

impl FileRead for SigningHost {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        let contents = super::disk::contents(path).await;
        contents.map(Vec::from).map_err(|failure| Error::config_invalid(format!("{path}: {failure}")))
    }
}

impl Env for SigningHost {
    fn var(&self, name: &str) -> Option<String> {
        variable(name)
    }

    fn vars(&self) -> HashMap<String, String> {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        names.filter_map(|name| variable(&name).map(|value| (name, value))).collect()
    }

    fn home_dir(&self) -> Option<PathBuf> {
        std::env::home_dir()
    }
}

impl CommandExecute for SigningHost {
    async fn command_execute<'a>(&'a self, name: &'a str, args: &'a [&'a str]) -> Result<CommandOutput> {
        let mut command = tokio::process::Command::new(name);
        let ran =
            program::run(command.args(args).stdin(Stdio::null()).stderr(Stdio::null()), b"", PROGRAM_DEADLINE).await;
        let Output { status, stdout, .. } =
            ran.map_err(|error| Error::config_invalid(format!("cannot run {name}: {error}")))?;
        Ok(CommandOutput { status: status.code().unwrap_or(-1), stdout, stderr: status.to_string().into() })
    }
}

fn array<const N: usize>(hash: impl AsRef<[u8]>) -> Result<[u8; N]> {
    hash.as_ref().try_into().map_err(|_| Error::unexpected("a hash has the wrong length"))
}

impl CryptoProvider for SigningHost {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }

    fn rsa_pkcs1v15_sha256_sign(&self, pem: &[u8], message: &[u8]) -> Result<Vec<u8>> {
        let key = match PrivateKeyDer::from_pem_slice(pem) {
            Ok(PrivateKeyDer::Pkcs8(der)) => RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok(),
            Ok(PrivateKeyDer::Pkcs1(der)) => RsaKeyPair::from_der(der.secret_pkcs1_der()).ok(),
            _ => None,
        };
        let key =
            key.ok_or_else(|| Error::credential_invalid("the private key is not an unencrypted RSA key in PEM"))?;
        let mut signature = vec![0; key.public_modulus_len()];
        let signed = key.sign(&RSA_PKCS1_SHA256, &rand::SystemRandom::new(), message, &mut signature);
        signed.map(|()| signature).map_err(|_| Error::credential_invalid("the private key cannot sign"))
    }

    fn fill_random(&self, bytes: &mut [u8]) -> Result<()> {
        rand::fill(bytes).map_err(|_| Error::unexpected("there is no randomness"))
    }
}
