//! The name of an artifact: `REGISTRY/REPOSITORY`, then `:TAG`, `@DIGEST` or both.

use crate::channel::is_sha256;
use crate::source::reply::ReadFailure;

pub(super) const DOCKER_HUB: &str = "registry-1.docker.io";

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Reference {
    /// The host, with any port.
    pub registry: String,
    pub repository: String,
    /// The digest if there is one, and otherwise the tag.
    pub version: String,
}

impl Reference {
    pub fn parse(text: &str) -> Result<Self, ReadFailure> {
        let invalid = |why: &str| {
            ReadFailure::config(why)
                .with_hint("Write oci://REGISTRY/REPOSITORY:TAG/FILE, or @sha256:DIGEST in place of :TAG")
        };
        let (registry, rest) = text.split_once('/').ok_or_else(|| invalid("it names no repository"))?;
        if registry.contains('@') {
            return Err(ReadFailure::config("a registry's URL cannot hold a password").with_hint("Use `docker login`"));
        }
        let (name, digest) = rest.split_once('@').map_or((rest, None), |(name, digest)| (name, Some(digest)));
        let (repository, tag) = name.split_once(':').map_or((name, None), |(name, tag)| (name, Some(tag)));
        let is_word = |text: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let version = match (digest, tag) {
            (Some(digest), _) if digest.strip_prefix("sha256:").is_some_and(is_sha256) => digest.to_ascii_lowercase(),
            (Some(_), _) => return Err(invalid("its digest is not sha256: and 64 hex digits")),
            (None, Some(tag)) if is_word(tag) => tag.into(),
            (None, Some(_)) => {
                return Err(invalid("a tag may have only letters, digits, dots, dashes and underscores"));
            }
            (None, None) => return Err(invalid("it has neither a tag nor a digest")),
        };
        if !repository.split('/').all(is_word) || repository.contains(|c: char| c.is_ascii_uppercase()) {
            return Err(invalid(
                "a repository's name may have only small letters, digits, dots, dashes and underscores",
            ));
        }
        let registry = registry.to_ascii_lowercase();
        if !matches!(&*registry, "docker.io" | "index.docker.io" | DOCKER_HUB) {
            return Ok(Self { registry, repository: repository.into(), version });
        }
        let library = if repository.contains('/') { "" } else { "library/" };
        Ok(Self { registry: DOCKER_HUB.into(), repository: format!("{library}{repository}"), version })
    }

    pub fn digest(&self) -> Option<&str> {
        self.version.contains(':').then_some(&self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_wins_over_a_tag_and_docker_hub_has_several_names() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (text, parts) in [
            ("R.test:5000/a/b:V1.0", ["r.test:5000", "a/b", "V1.0"]),
            (&format!("[::1]:5000/a:v1@{digest}"), ["[::1]:5000", "a", &digest]),
            ("docker.io/addons:v1", [DOCKER_HUB, "library/addons", "v1"]),
        ] {
            let Reference { registry, repository, version } = Reference::parse(text).unwrap();
            assert_eq!([registry, repository, version], parts);
        }
        for text in
            ["r.test", "r.test/a", "r.test/a:", "r.test/A:v1", "r.test/../a:v1", "r.test/a@sha256:1", "u:p@r.test/a:v1"]
        {
            assert!(Reference::parse(text).is_err(), "{text}");
        }
    }
}
