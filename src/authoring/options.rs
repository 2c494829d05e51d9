//! What a caller can ask of `validate` and `images`.

use semver::Version;

use crate::channel::server_version;
use crate::error::{Error, ErrorKind};

/// How to validate channels.
///
/// ```
/// # fn main() -> Result<(), addon_channels::Error> {
/// let options = addon_channels::ValidateOptions::new().kubernetes_version("1.34".parse()?).strict(true);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ValidateOptions {
    pub(super) kubernetes_version: Option<Version>,
    pub(super) strict: bool,
}

impl ValidateOptions {
    /// The defaults: no check of API versions, and warnings stay warnings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Checks that this Kubernetes serves the API version of each object that the channels would give it.
    pub fn kubernetes_version(mut self, version: KubernetesVersion) -> Self {
        self.kubernetes_version = Some(version.0);
        self
    }

    /// Turns every warning into an error.
    pub fn strict(mut self, strict: bool) -> Self {
        self.strict = strict;
        self
    }
}

/// A version such as `1.34`, which counts as 1.34.0, or `v1.34.3`.
///
/// ```
/// assert!("v1.34.3-eks-1".parse::<addon_channels::KubernetesVersion>().is_ok());
/// assert!("34".parse::<addon_channels::KubernetesVersion>().is_err());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubernetesVersion(pub(crate) Version);

impl std::str::FromStr for KubernetesVersion {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let version = server_version(&text.to_lowercase()).filter(|version| version.major == 1);
        version
            .map(Self)
            .ok_or_else(|| Error::new(ErrorKind::Config, "give a Kubernetes version such as 1.34 or v1.34.3"))
    }
}
