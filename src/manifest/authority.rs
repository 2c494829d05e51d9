//! A new certificate authority, as the content of a Secret.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, KeyPair, KeyUsagePurpose, RsaKeySize,
};
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};

/// The body of a TLS Secret with a new self-signed CA, as kOps makes it.
pub(crate) fn authority(name: &str) -> Result<Value, rcgen::Error> {
    let key = KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, RsaKeySize::_2048)?;
    let mut params = CertificateParams::new([name.to_owned()])?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let now = OffsetDateTime::now_utc();
    params.not_before = now - Duration::hours(48);
    params.not_after = now + Duration::days(3650);
    let certificate = BASE64_STANDARD.encode(params.self_signed(&key)?.pem());
    let key = BASE64_STANDARD.encode(key.serialize_pem());
    Ok(json!({"type": "kubernetes.io/tls", "data": {"tls.crt": certificate, "tls.key": key}}))
}
