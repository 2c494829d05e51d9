//! TLS settings: which server certificates are trusted, and the client certificate.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, InconsistentKeys, RootCertStore, SignatureScheme};
use rustls_native_certs::load_certs_from_paths;

use crate::settings::{read_file, variable};

/// Where the distributions keep their bundle of roots. The first that exists is read.
const SYSTEM_FILES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const SYSTEM_FOLDERS: &str = "/etc/ssl/certs:/etc/pki/tls/certs";

type Certificates = Vec<CertificateDer<'static>>;

#[derive(Clone, Debug)]
pub(crate) enum Trust {
    /// The system's roots, and these.
    System(Certificates),
    Only(Certificates),
    /// Only the roots in this file. It is read for each connection, since a CA can be rotated.
    File(PathBuf),
    Anyone,
}

impl Trust {
    pub fn system() -> Self {
        Self::System(Vec::new())
    }

    /// The system's roots, and those of the file that `setting` names.
    #[cfg(any(feature = "s3", feature = "swift"))]
    pub fn system_and(setting: &str, file: Option<String>) -> Result<Self, String> {
        let more = file.map(|file| certificates_at(Path::new(&file))).transpose();
        Ok(Self::System(more.map_err(|why| format!("{setting}: {why}"))?.unwrap_or_default()))
    }

    pub fn only(pem: &[u8]) -> Result<Self, String> {
        certificates(pem).map(Self::Only)
    }

    pub fn file(path: PathBuf) -> Result<Self, String> {
        certificates_at(&path).map(|_| Self::File(path))
    }

    /// A proxy's certificate may come from the same authority as the server's, or from a public one.
    pub(super) fn for_proxies(&self) -> Self {
        match self {
            Self::Only(roots) => Self::System(roots.clone()),
            Self::File(path) => Self::System(certificates_at(path).unwrap_or_default()),
            other => other.clone(),
        }
    }

    pub(super) fn into_config(
        self,
        identity: Option<Identity>,
        is_loopback: bool,
    ) -> Result<Arc<ClientConfig>, rustls::Error> {
        let provider = Arc::new(provider(is_loopback));
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Arc::new(Verifier { trust: self, roots: OnceLock::new(), algorithms });
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
        let mut config = match identity {
            Some(Identity(key)) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(Arc::new(config))
    }
}

/// Uses ring for loopback connections and aws-lc for all others. aws-lc spends about 50 ms gathering entropy for its
/// first random number, which is several times as long as a whole idle pass. ring does not, but it lacks post-quantum
/// key exchange, so it is used only where nobody can eavesdrop.
#[cfg(feature = "cli")]
#[expect(deprecated, reason = "for its lack of post-quantum key exchange")]
fn provider(is_loopback: bool) -> CryptoProvider {
    use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};

    let full = aws_lc_rs::default_provider();
    if !is_loopback {
        return full;
    }
    CryptoProvider {
        signature_verification_algorithms: full.signature_verification_algorithms,
        // ring would offer P-384 first, which costs both ends many times as much for each connection.
        kx_groups: vec![X25519, SECP256R1, SECP384R1],
        ..rustls::crypto::ring::default_provider()
    }
}

/// Only the binary is built with ring.
#[cfg(not(feature = "cli"))]
fn provider(_is_loopback: bool) -> CryptoProvider {
    aws_lc_rs::default_provider()
}

/// A client's certificate, with its key.
#[derive(Clone)]
pub(crate) struct Identity(Arc<CertifiedKey>);

impl Identity {
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, String> {
        let chain = certificates(chain).map_err(|why| format!("the client certificate: {why}"))?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "the client key is not an unencrypted key in PEM")?;
        // Fall back to aws-lc, because ring does not support P-521.
        let key = provider(true)
            .key_provider
            .load_private_key(key.clone_key())
            .or_else(|_| aws_lc_rs::sign::any_supported_type(&key))
            .map_err(|_| "the client key is not RSA of 2048 bits or more, ECDSA or Ed25519")?;
        let pair = CertifiedKey::new(chain, key);
        // Any other error means that rustls cannot read the certificate, as with X.509 version 1. The server can.
        if pair.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
            return Err("the client key does not belong to the client certificate".into());
        }
        Ok(Self(Arc::new(pair)))
    }
}

fn certificates(pem: &[u8]) -> Result<Certificates, String> {
    let found: Certificates = CertificateDer::pem_slice_iter(pem).flatten().collect();
    if found.is_empty() { Err("it holds no certificate in PEM".into()) } else { Ok(found) }
}

fn certificates_at(path: &Path) -> Result<Certificates, String> {
    let pem = read_file(path).map_err(|error| error.to_string());
    pem.and_then(|pem| certificates(&pem)).map_err(|why| format!("{}: {why}", path.display()))
}

/// As in Go and OpenSSL, `SSL_CERT_FILE` replaces only the bundle, and `SSL_CERT_DIR` only the folders.
fn system_roots() -> Certificates {
    let default_file = || SYSTEM_FILES.into_iter().find(|path| Path::new(path).exists()).map(String::from);
    let file = variable("SSL_CERT_FILE").or_else(default_file);
    let mut roots = load_certs_from_paths(file.as_deref().map(Path::new), None).certs;
    for folder in std::env::split_paths(variable("SSL_CERT_DIR").as_deref().unwrap_or(SYSTEM_FOLDERS)) {
        roots.extend(load_certs_from_paths(None, Some(&folder)).certs);
    }
    roots.sort_unstable_by(|a, b| a.cmp(b));
    roots.dedup();
    roots
}

#[derive(Debug)]
struct Roots {
    certificates: Certificates,
    anchors: RootCertStore,
}

impl Roots {
    fn new(certificates: Certificates) -> Self {
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(certificates.iter().cloned());
        Self { certificates, anchors }
    }
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    /// Loaded at the first handshake, since the system's take a while and many runs never need them.
    roots: OnceLock<Roots>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let roots = match &self.trust {
            Trust::Anyone => return Ok(ServerCertVerified::assertion()),
            Trust::System(more) => self.roots.get_or_init(|| Roots::new([system_roots(), more.clone()].concat())),
            Trust::Only(roots) => self.roots.get_or_init(|| Roots::new(roots.clone())),
            Trust::File(path) => &Roots::new(certificates_at(path).map_err(rustls::Error::General)?),
        };
        let parsed = ParsedCertificate::try_from(leaf)?;
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &roots.anchors, intermediates, now, algorithms) {
            // Go trusts a server whose own certificate is among the roots, such as one from `openssl req -x509`. webpki
            // rejects it as a CA or for an unknown issuer, but only after checking its dates, so those are valid here.
            Err(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::Other(_)))
                if roots.certificates.iter().any(|root| root == leaf) => {}
            Err(error) if error.to_string().contains("CaUsedAsEndEntity") => {
                let why = "invalid peer certificate: it has CA:TRUE, so it counts only if it is itself among the roots";
                return Err(rustls::Error::General(why.into()));
            }
            outcome => outcome?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.trust {
            Trust::Anyone => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls12_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.trust {
            Trust::Anyone => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed(is_ca: bool, last_year: i32) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["store.test".into()]).unwrap();
        params.is_ca = if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::NoCa };
        params.not_after = date_time_ymd(last_year, 1, 1);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().into()
    }

    fn is_trusted(leaf: &CertificateDer<'static>, root: &CertificateDer<'static>, name: &'static str) -> bool {
        let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
        let verifier = Verifier { trust: Trust::Only(vec![root.clone()]), roots: OnceLock::new(), algorithms };
        verifier.verify_server_cert(leaf, &[], &name.try_into().unwrap(), &[], UnixTime::now()).is_ok()
    }

    #[test]
    fn a_certificate_that_is_itself_trusted_still_needs_its_name_and_dates() {
        for is_ca in [true, false] {
            let (valid, expired) = (self_signed(is_ca, 4000), self_signed(is_ca, 2000));
            assert!(is_trusted(&valid, &valid, "store.test"));
            assert!(!is_trusted(&valid, &valid, "other.test"));
            assert!(!is_trusted(&expired, &expired, "store.test"));
            assert!(!is_trusted(&valid, &self_signed(is_ca, 4000), "store.test"));
        }
    }

    #[test]
    fn a_client_key_on_p521_is_taken() {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512).unwrap();
        let certificate = CertificateParams::default().self_signed(&key).unwrap().pem();
        assert!(Identity::from_pem(certificate.as_bytes(), key.serialize_pem().as_bytes()).is_ok());
    }

    #[test]
    fn a_key_must_belong_to_its_certificate() {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::default().self_signed(&key).unwrap().pem();
        let identity = |key: &KeyPair| Identity::from_pem(certificate.as_bytes(), key.serialize_pem().as_bytes());
        assert!(identity(&key).is_ok());
        assert!(identity(&KeyPair::generate().unwrap()).is_err_and(|why| why.contains("does not belong")));
    }
}
