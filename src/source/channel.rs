//! [`Channel`], and reading channels and their manifests.

use std::fmt;

use bytes::Bytes;

use super::signature::{self, SIGNATURE_SUFFIXES};
use super::sources::File;
use super::{InlineAddon, Location, Sources, VerifyKey};
use crate::channel::{Addon, Fetched, Manifest, check_empty_is_meant, check_hash};
use crate::error::{Error, ErrorKind};
use crate::manifest::{self, Flaw, MIB, Object};
use crate::text::printable;

/// A larger manifest is parsed on a thread of its own, so that requests and the lock's renewal go on meanwhile.
const LARGE_MANIFEST: usize = MIB / 8;

/// A set of addons to apply. Its `Display` and `Debug` output leaves out passwords, URL queries and contents.
///
/// ```
/// use addon_channels::Channel;
///
/// let stored = Channel::url("https://user:secret@example.org/addons/channel.yaml");
/// assert_eq!(stored.to_string(), "https://example.org/addons/channel.yaml");
///
/// let built_in = Channel::manifest("team", "{apiVersion: v1, kind: Namespace, metadata: {name: team}}");
/// ```
#[derive(Clone)]
pub struct Channel {
    origin: Origin,
    verify_key: Option<VerifyKey>,
}

#[derive(Clone)]
enum Origin {
    Url(Location),
    Memory(InlineAddon),
}

impl From<InlineAddon> for Channel {
    fn from(addon: InlineAddon) -> Self {
        Self { origin: Origin::Memory(addon), verify_key: None }
    }
}

impl Channel {
    /// The channel file, or plain manifest, at a URL or a path.
    pub fn url(url: impl Into<String>) -> Self {
        Self::at(Location::unchecked(&url.into()))
    }

    pub(crate) fn at(location: Location) -> Self {
        Self { origin: Origin::Url(location), verify_key: None }
    }

    /// One addon called `name`, from YAML or JSON in memory. [`InlineAddon`] has more settings.
    pub fn manifest(name: impl Into<String>, contents: impl Into<Vec<u8>>) -> Self {
        InlineAddon::new(name, contents).into()
    }

    pub(crate) fn location(&self) -> Option<&Location> {
        match &self.origin {
            Origin::Url(location) => Some(location),
            Origin::Memory(_) => None,
        }
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        matches!(self.origin, Origin::Memory(_))
    }

    /// Refuses this channel unless `key` has signed it. See [`VerifyKey`].
    ///
    /// A manifest in memory comes from the program itself, and needs no signature.
    #[must_use]
    pub fn verify_key(self, key: VerifyKey) -> Self {
        Self { verify_key: Some(key), ..self }
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Origin::Url(location) => location.fmt(f),
            Origin::Memory(addon) => write!(f, "manifest {}", printable(&addon.name)),
        }
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Channel({self})")
    }
}

impl Sources {
    /// Reads and parses a channel. An unchanged one is not downloaded again.
    pub async fn fetch(&self, channel: &Channel) -> Result<Fetched, Error> {
        self.fetch_or_flaw(channel).await?.map_err(|flaw| flaw.into_error(&channel.to_string()))
    }

    /// As `fetch`, but tells the failures apart: the outer error is a failed read, and the inner one is an invalid
    /// file.
    pub async fn fetch_or_flaw(&self, channel: &Channel) -> Result<Result<Fetched, Flaw>, Error> {
        let location = match &channel.origin {
            Origin::Url(location) => location.clone().checked()?,
            Origin::Memory(addon) => return Ok(addon.parse(channel.to_string())),
        };
        let file = self.read_cached(&location, &location).await.map_err(|failure| failure.into_error(&location))?;
        let signed_by = match self.key_for(channel) {
            Some(key) => Some(self.verify(&location, &file, key).await?),
            None => None,
        };
        let mut fetched = match Fetched::parse(&location, &file.contents) {
            Ok(fetched) => fetched,
            flaw => return Ok(flaw),
        };
        for entry in &mut fetched.entries {
            entry.addon.signed_by.clone_from(&signed_by);
            if let Manifest::At(manifest) = &mut entry.addon.manifest {
                *manifest = manifest.pinned_like(&location, file.etag.as_deref());
            }
        }
        if signed_by.is_some() {
            signature::check_pins(&fetched)?;
        }
        Ok(Ok(fetched))
    }

    pub fn key_for<'a>(&'a self, channel: &'a Channel) -> Option<&'a VerifyKey> {
        channel.verify_key.as_ref().or(self.verify_key.as_ref())
    }

    /// Verifies the channel against the first signature file that can be read. Returns the key that signed.
    async fn verify(&self, channel: &Location, file: &File, key: &VerifyKey) -> Result<Bytes, Error> {
        let mut first_failure = None;
        for suffix in SIGNATURE_SUFFIXES {
            let name = channel.with_suffix(suffix);
            match self.read_cached(&name, &name.pinned_like(channel, file.etag.as_deref())).await {
                Ok(signature) => return key.verify(channel, &file.contents, &name, &signature.contents),
                Err(failure) if failure.is_transient => return Err(signature::unreadable(channel, failure, &name)),
                // Try the next suffix on any permanent failure, since some stores answer "access denied" for a missing
                // file.
                Err(failure) => _ = first_failure.get_or_insert_with(|| signature::unreadable(channel, failure, &name)),
            }
        }
        Err(first_failure.expect("there is a suffix"))
    }

    /// Reads an addon's manifest, checks it against its hash, and parses it.
    pub async fn manifest(&self, addon: &Addon, verify_hash: bool) -> Result<Vec<Object>, Error> {
        let file = addon.manifest.to_string();
        let contents = self.contents(&addon.manifest).await?;
        let is_large = contents.len() > LARGE_MANIFEST;
        let (hash, must_match) = (addon.hash.clone(), verify_hash || addon.signed_by.is_some());
        let parse = move || {
            if must_match {
                check_hash(&file, &contents, &hash)?;
            }
            let objects = manifest::parse(&file, &contents)?;
            if objects.is_empty() {
                check_empty_is_meant(&file, &contents, &hash)?;
            }
            Ok(objects)
        };
        if !is_large {
            return parse();
        }
        let parsed = tokio::task::spawn_blocking(parse).await;
        parsed
            .map_err(|error| Error::new(ErrorKind::Cancelled, format!("reading {} stopped: {error}", addon.manifest)))?
    }

    pub async fn contents(&self, manifest: &Manifest) -> Result<Bytes, Error> {
        match manifest {
            Manifest::At(location) => self.read(location).await,
            Manifest::Inline { contents, .. } => Ok(contents.clone()),
            Manifest::Unusable(error) => Err(error.clone()),
        }
    }
}
