//! What a caller names as the thing to apply.

use std::fmt;

use bytes::Bytes;

use super::{Location, Sources};
use crate::channel::{Addon, Fetched, Manifest, check_hash, check_upload, without_secrets};
use crate::error::{Error, ErrorKind};
use crate::manifest::{self, Flaw, MIB, Object};
use crate::text::printable;

/// Parsing more would keep the lock from being renewed, so it gets a thread of its own.
const LARGE_MANIFEST: usize = 2 * MIB;

/// A set of addons to apply. It displays without passwords, queries or contents.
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
pub struct Channel(Origin);

#[derive(Clone)]
enum Origin {
    Url(String),
    Memory { name: String, contents: Bytes },
}

impl Channel {
    /// The channel file, or plain manifest, at a URL or a path.
    pub fn url(url: impl Into<String>) -> Self {
        Self(Origin::Url(url.into()))
    }

    /// One addon called `name`, from YAML or JSON in memory. It is due whenever `contents` change.
    pub fn manifest(name: impl Into<String>, contents: impl Into<Vec<u8>>) -> Self {
        Self(Origin::Memory { name: name.into(), contents: contents.into().into() })
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Origin::Url(url) => f.write_str(&printable(&without_secrets(url))),
            Origin::Memory { name, .. } => write!(f, "manifest {}", printable(name)),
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

    /// Keeps a mistake in the file apart from a failure to read it.
    pub async fn fetch_or_flaw(&self, channel: &Channel) -> Result<Result<Fetched, Flaw>, Error> {
        Ok(match &channel.0 {
            Origin::Url(url) => {
                let location = Location::parse(url)?;
                Fetched::parse(&location, &self.read_cached(&location).await?)
            }
            Origin::Memory { name, contents } => Fetched::of_manifest(name, "", channel.to_string(), contents.clone()),
        })
    }

    /// Reads an addon's manifest, checks it against its hash, and parses it.
    pub async fn manifest(&self, addon: &Addon, verify_hash: bool) -> Result<Vec<Object>, Error> {
        let (file, contents) = (addon.manifest.to_string(), self.contents(&addon.manifest).await?);
        check_upload(&file, &contents, &addon.hash)?;
        let is_large = contents.len() > LARGE_MANIFEST;
        let hash = verify_hash.then(|| addon.hash.clone());
        let parse = move || {
            hash.map_or(Ok(()), |hash| check_hash(&file, &contents, &hash))?;
            manifest::parse(&file, &contents)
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
