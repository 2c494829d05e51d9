//! Where a file is: a URL or a plain path.

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;
use std::path::Path;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::error::{Error, ErrorKind};
use crate::text::printable;

/// A URL or a plain path. It displays as it was given, but without credentials and query. Text that may hold those
/// becomes a `Location` as soon as it is read, and only [`Location::expose`] gives it back.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    text: String,
    /// In lower case; empty for a plain path.
    scheme: String,
}

/// A location in the terms of the store that holds it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Place<'a> {
    Disk(Cow<'a, str>),
    Web(&'a str),
    Bucket {
        bucket: &'a str,
        key: Cow<'a, str>,
    },
    /// `reference` is such as `registry.example.org/addons:stable`.
    Artifact {
        reference: &'a str,
        file: Cow<'a, str>,
    },
}

impl Location {
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::unchecked(text).checked()
    }

    /// It can be shown, but has to be [checked](Self::checked) before it is read.
    pub fn unchecked(text: &str) -> Self {
        Self { text: text.into(), scheme: scheme_of(text).unwrap_or_default().to_ascii_lowercase() }
    }

    pub fn checked(self) -> Result<Self, Error> {
        let invalid = |why: &str| Error::new(ErrorKind::Config, format!("\"{self}\" is not a usable location: {why}"));
        // Reading it would send a part of the password to a host that is named like the user.
        if !self.is_local() && is_ambiguous(self.after_scheme()) {
            let hint =
                "In a password, write /, ?, # and @ as %2F, %3F, %23 and %40. In a path or query, write @ as %40";
            return Err(invalid("it is not clear whether its @ ends a password").with_hint(hint));
        }
        if self.is_web() {
            Url::parse(&self.text).map_err(|error| invalid(&error.to_string()))?;
        } else if self.after_scheme().is_empty() {
            return Err(invalid("it names no file"));
        }
        Ok(self)
    }

    pub fn of_path(path: &Path) -> Self {
        Self { text: path.to_string_lossy().into(), scheme: String::new() }
    }

    /// Resolves a manifest's reference against its channel.
    pub fn join(&self, reference: &str) -> Result<Self, Error> {
        let joined = if scheme_of(reference).is_some() {
            Self::parse(reference)?
        } else if self.is_web() {
            let url = |reference: &str| match Url::parse(&self.text).and_then(|base| base.join(reference)) {
                Ok(url) => Self::parse(url.as_str()),
                Err(_) => Self::parse(reference),
            };
            match url(reference) {
                // An `@` in a relative path ends no password.
                Err(_) if !reference.starts_with("//") => url(&reference.replace('@', "%40"))?,
                other => other?,
            }
        } else {
            Self { text: self.join_path(reference), scheme: self.scheme.clone() }
        };
        if joined.is_local() && !self.is_local() {
            return Err(Error::new(
                ErrorKind::InvalidFile,
                format!("a remote channel cannot name the local file {joined}"),
            )
            .with_hint("Put the manifest beside the channel, and give its relative path"));
        }
        Ok(joined)
    }

    pub fn scheme(&self) -> &str {
        if self.scheme.is_empty() { "file" } else { &self.scheme }
    }

    /// The whole text, secrets included: for stores, never for output.
    pub fn expose(&self) -> &str {
        &self.text
    }

    /// Makes the location independent of the working directory: a plain path becomes an absolute `file://` URL.
    pub fn absolute(&self) -> Self {
        let url = || Url::from_file_path(std::path::absolute(&self.text).ok()?).ok();
        match self.scheme.is_empty().then(url).flatten() {
            Some(url) => Self { text: url.into(), scheme: "file".into() },
            None => self.clone(),
        }
    }

    /// The places to try, the likelier first. A path with percent escapes has two readings, because kOps decodes `%20`
    /// and the cloud providers' own tools do not.
    pub fn places(&self) -> Vec<Place<'_>> {
        if self.is_web() {
            return vec![Place::Web(&self.text)];
        }
        let (root, path) = self.split();
        let path = if self.is_local() { path } else { path.trim_start_matches('/') };
        let decoded = percent_decode_str(path).decode_utf8().unwrap_or(path.into());
        let mut paths = if self.scheme.is_empty() { vec![path.into(), decoded] } else { vec![decoded, path.into()] };
        paths.dedup();
        let bucket = root.rsplit(['/', '@']).next().unwrap_or_default();
        let place = |key| match self.scheme() {
            "file" => Place::Disk(key),
            "oci" => Place::Artifact { reference: root.split_once("://").unwrap_or_default().1, file: key },
            _ => Place::Bucket { bucket, key },
        };
        paths.into_iter().map(place).collect()
    }

    /// This location with `suffix` added to the file name. A query is kept, since it may be what grants access.
    pub fn with_suffix(&self, suffix: &str) -> Self {
        let ends: &[char] = match self.scheme() {
            "file" => &[],
            "http" | "https" => &['?', '#'],
            _ => &['?'],
        };
        let end = self.text.find(ends).unwrap_or(self.text.len());
        Self { text: format!("{}{suffix}{}", &self.text[..end], &self.text[end..]), ..self.clone() }
    }

    /// If this file is in the same OCI artifact as `channel`, pins it to the `digest` that the channel was read at,
    /// because a tag can move between two reads. Any other location is returned unchanged.
    pub fn pinned_like(&self, channel: &Self, digest: Option<&str>) -> Self {
        let (root, path) = self.split();
        match digest {
            Some(digest) if self.scheme == "oci" && root == channel.split().0 && !root.contains('@') => {
                Self { text: format!("{root}@{digest}{path}"), ..self.clone() }
            }
            _ => self.clone(),
        }
    }

    /// This location with the user and password of `other`, if both are on one web server and only `other` has them.
    pub fn with_login_of(&self, other: &Self) -> Option<Self> {
        let (mut url, other) = (Url::parse(&self.text).ok()?, Url::parse(&other.text).ok()?);
        if !self.is_web() || url.origin() != other.origin() || !url.username().is_empty() || other.username().is_empty()
        {
            return None;
        }
        url.set_username(other.username()).and(url.set_password(other.password())).ok()?;
        Some(Self::unchecked(url.as_str()))
    }

    /// Whether it has a query, which may choose the file, as `?ref=prod` does.
    pub fn has_query(&self) -> bool {
        self.is_web() && self.text.contains('?')
    }

    pub fn is_local(&self) -> bool {
        self.scheme() == "file"
    }

    fn is_web(&self) -> bool {
        matches!(self.scheme(), "http" | "https")
    }

    fn after_scheme(&self) -> &str {
        if self.scheme.is_empty() {
            return &self.text;
        }
        let rest = &self.text[self.scheme.len() + 1..];
        rest.strip_prefix("//").unwrap_or(rest)
    }

    /// Splits the location into its root (the scheme, and the bucket or artifact) and its path. A remote path loses its
    /// query.
    fn split(&self) -> (&str, &str) {
        let rest = self.after_scheme();
        let path = match self.scheme.as_str() {
            "" => rest,
            "file" => rest.strip_prefix("localhost").filter(|path| path.starts_with('/')).unwrap_or(rest),
            "oci" => after_reference(rest).unwrap_or_default(),
            _ => rest.find('/').map_or("", |slash| &rest[slash..]),
        };
        let root = &self.text[..self.text.len() - path.len()];
        (root, if self.is_local() { path } else { path.split('?').next().unwrap_or_default() })
    }

    fn join_path(&self, reference: &str) -> String {
        let (root, path) = self.split();
        let folder = if reference.starts_with('/') { "" } else { path.rfind('/').map_or("", |slash| &path[..=slash]) };
        if self.is_local() {
            return format!("{root}{folder}{reference}");
        }
        // Object stores take keys literally, so `.` and `..` have to be resolved here.
        format!("{root}/{}", normalised(&format!("{folder}/{reference}")))
    }
}

/// A path without `.`, `..` and needless slashes.
pub(crate) fn normalised(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => _ = segments.pop(),
            _ => segments.push(segment),
        }
    }
    segments.join("/")
}

/// The file's path in an `oci://` location. It starts after the tag or digest, since a repository's name has slashes
/// too.
fn after_reference(location: &str) -> Option<&str> {
    let repository = &location[location.find('/')?..];
    let version = &repository[repository.find([':', '@'])?..];
    Some(&version[version.find('/')?..])
}

fn scheme_of(text: &str) -> Option<&str> {
    let (scheme, rest) = text.split_once(':')?;
    let is_scheme = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.'));
    let has_slashes = rest.starts_with("//") || (rest.starts_with('/') && scheme.eq_ignore_ascii_case("file"));
    (is_scheme && has_slashes).then_some(scheme)
}

/// The user, password, host and port at the start of `rest`, which is a URL without its scheme.
fn authority(rest: &str) -> &str {
    rest.split(['/', '?', '#']).next().unwrap_or_default()
}

/// The position of the last `@` that is not the start of a registry's digest.
fn last_at(rest: &str) -> Option<usize> {
    rest.rmatch_indices('@').map(|(at, _)| at).find(|at| !rest[*at..].starts_with("@sha256:"))
}

/// Whether `rest` can be read in two ways. `a:12/b@c/d` is a path on port 12 of the host `a`, or a path on the host `c`
/// for a user whose password has a slash.
fn is_ambiguous(rest: &str) -> bool {
    let authority = authority(rest);
    let host = authority.rsplit('@').next().unwrap_or_default();
    // No user is named like these.
    let is_surely_a_host =
        host.starts_with('[') || host.starts_with("localhost:") || host.parse::<SocketAddr>().is_ok();
    authority.contains(':') && !is_surely_a_host && last_at(rest).is_some_and(|at| at > authority.len())
}

/// A URL without its user, password and query. Any of them may be a token, so none is shown.
pub(crate) fn without_secrets(text: &str) -> Cow<'_, str> {
    let Some((scheme, rest)) = text.split_once("://").filter(|(scheme, _)| !scheme.eq_ignore_ascii_case("file")) else {
        return text.into();
    };
    let is_ambiguous = is_ambiguous(rest);
    let at = if is_ambiguous { last_at(rest) } else { authority(rest).rfind('@') };
    let shown = rest[at.map_or(0, |at| at + 1)..].split('?').next().unwrap_or_default();
    // What follows an `@` in a query is the rest of that query.
    let may_be_query = is_ambiguous && shown.contains(['=', '&']);
    // A list of URLs is split at commas, also at one in a password.
    let port = authority(shown).rsplit(']').next().and_then(|host| Some(host.split_once(':')?.1));
    let may_be_password = port.is_some_and(|port| port.contains(char::is_alphabetic));
    format!("{scheme}://{}", if may_be_query || may_be_password { "***" } else { shown }).into()
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&without_secrets(&self.text)))
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A form in which two spellings of one location compare equal. A relative path is made absolute, and credentials and
/// queries are removed, as they are in a record.
pub(crate) fn canonical(url: &str) -> Option<String> {
    Some(Location::parse(url).ok()?.absolute().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(base: &str, reference: &str) -> Result<String, Error> {
        Ok(Location::parse(base)?.join(reference)?.text)
    }

    #[test]
    fn references_resolve_against_their_channel() {
        for (base, reference, expected) in [
            ("channel.yaml", "a.yaml", "a.yaml"),
            ("../my #1/channel.yaml", "dns/a?.yaml", "../my #1/dns/a?.yaml"),
            ("addons/channel.yaml", "/etc/a.yaml", "/etc/a.yaml"),
            ("file:///addons/channel.yaml", "a.yaml", "file:///addons/a.yaml"),
            ("file:///addons/channel.yaml", "https://example.org/a", "https://example.org/a"),
            ("s3://my.bucket/a b/c+d/channel.yaml", "./../100%.yaml", "s3://my.bucket/a b/100%.yaml"),
            ("s3://bucket/a/channel.yaml", "/etc/a.yaml", "s3://bucket/etc/a.yaml"),
            ("s3://bucket/channel.yaml", "../../a.yaml", "s3://bucket/a.yaml"),
            ("azureblob://box/a/channel.yaml?sig=a/b", "a.yaml", "azureblob://box/a/a.yaml"),
            ("https://u:p@example.org/a/channel?sig=a/b", "b c.yaml", "https://u:p@example.org/a/b%20c.yaml"),
            ("oci://r.test:5000/a/b:v1/c/channel.yaml", "../../../d.yaml", "oci://r.test:5000/a/b:v1/d.yaml"),
            ("oci://r.test/a@sha256:0/channel.yaml", "/d/e:f.yaml", "oci://r.test/a@sha256:0/d/e:f.yaml"),
            ("https://u:p@example.org/a/channel", "//example.com/b", "https://example.com/b"),
        ] {
            assert_eq!(join(base, reference).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_remote_channel_cannot_name_a_local_file() {
        for base in ["https://example.org/channel.yaml", "s3://bucket/channel.yaml", "own://channel"] {
            for reference in ["file:///etc/a", "FILE:///etc/a", "file:/etc/a"] {
                assert!(join(base, reference).unwrap_err().message().contains("cannot name the local file"));
            }
        }
        for reference in ["file:a", "fi\tle:///etc/a", "file:\\etc\\a"] {
            assert!(join("https://example.org/channel.yaml", reference).is_err(), "{reference}");
        }
    }

    #[test]
    fn escapes_are_tried_both_ways() {
        let disk = |path: &'static str| Place::Disk(path.into());
        let key = |key: &'static str| Place::Bucket { bucket: "b", key: key.into() };
        for (text, places) in [
            ("a%20b", vec![disk("a%20b"), disk("a b")]),
            ("file://localhost/a%20b", vec![disk("/a b"), disk("/a%20b")]),
            ("s3://b/a%2Bb", vec![key("a+b"), key("a%2Bb")]),
            ("s3://b/a+b 100%", vec![key("a+b 100%")]),
        ] {
            assert_eq!(Location::parse(text).unwrap().places(), places);
        }
    }

    #[test]
    fn a_signature_is_beside_its_channel_and_in_the_same_artifact() {
        for (channel, signature) in [
            ("what?/channel.yaml", "what?/channel.yaml.sig"),
            ("https://example.org/channel.yaml?ref=main", "https://example.org/channel.yaml.sig?ref=main"),
            ("s3://bucket/#1/channel.yaml", "s3://bucket/#1/channel.yaml.sig"),
            ("oci://r.test/a:v1/channel.yaml", "oci://r.test/a:v1@sha256:1/channel.yaml.sig"),
            ("oci://r.test/a@sha256:1/channel.yaml", "oci://r.test/a@sha256:1/channel.yaml.sig"),
        ] {
            let channel = Location::parse(channel).unwrap();
            assert_eq!(channel.with_suffix(".sig").pinned_like(&channel, Some("sha256:1")).text, signature);
        }
        let (channel, other) =
            (Location::parse("oci://r.test/a:v1/a").unwrap(), Location::parse("oci://r.test/a:v2/a").unwrap());
        assert_eq!(other.pinned_like(&channel, Some("sha256:1")), other);
    }

    #[test]
    fn secrets_are_never_shown() {
        for text in [
            "https://user:hunter2@example.org/a",
            "https://hunter2@example.org/a",
            "https://user:a@hunter2@example.org/a",
            "https://user:a/b?c#hunter2@example.org/a",
            "https://user:12/hunter2@example.org/a",
            "https://user:#hunter2@example.org/a",
            "https://user:a@b/hunter2@example.org/a",
            "https://example.org/a?X-Amz-Signature=hunter2&mail=a@b",
        ] {
            assert_eq!(without_secrets(text), "https://example.org/a");
            assert!(!format!("{:?}", Location::parse(text)).contains("hunter2"));
        }
        for text in ["https://user:hunter2", "https://example.org:8443/a?mail=a@b&signature=hunter2"] {
            assert_eq!(without_secrets(text), "https://***");
        }
    }

    #[test]
    fn an_at_sign_is_refused_only_where_it_may_end_a_password() {
        for text in [
            "http://[::1]:80/a@b",
            "http://127.0.0.1:80/a@b",
            "https://example.org/charts@v1/channel.yaml",
            "oci://r.test:5000/a@sha256:1/channel.yaml",
            "s3://bucket/a@b/c",
            "file:///what?/a:1/b@c",
        ] {
            assert_eq!(Location::parse(text).map(|location| location.to_string()).as_deref(), Ok(text));
        }
        assert!(Location::parse("http://deploy:12/word@example.org/a").unwrap_err().message().contains("password"));
        assert_eq!(join("http://example.org:8080/a", "b@1.yaml").as_deref(), Ok("http://example.org:8080/b%401.yaml"));
    }
}
