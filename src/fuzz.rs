//! The functions that the targets in `fuzz/` call. Each feeds a parser, and panics if the property in its comment does
//! not hold.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use semver::Version;

use crate::channel::{Fetched, Location, Manifest, Range, Selector, dependency_errors, server_version};
use crate::manifest::{Object, decode, documents, parse, read_json, to_yaml};
use crate::ownership::FieldSet;
use crate::state::revision;

/// Any YAML that parses can be written out, and then parses to the same value.
pub fn yaml(data: &[u8]) {
    for object in parse("fuzz", data).unwrap_or_default() {
        assert_eq!(Object::from_value(object.value()).unwrap().json(), object.json(), "normalising twice differs");
    }
    let Ok(text) = decode(data) else { return };
    for value in documents(&text).flatten().map(|document| document.to_value()) {
        let written = to_yaml(&value);
        let decoded = decode(written.as_bytes()).unwrap();
        let read: Vec<_> = documents(&decoded).map(|document| document.unwrap().to_value()).collect();
        assert_eq!(read, [value], "{written}");
    }
}

/// A remote channel never leads to a local file, or to a prune without a selector.
pub fn channel(data: &[u8]) {
    for url in ["s3://bucket/addons/channel.yaml", "https://example.org/addons/channel.yaml"] {
        let Ok(channel) = Fetched::parse(&Location::parse(url).unwrap(), &Bytes::copy_from_slice(data)) else { return };
        let addons = channel.select(&Version::new(1, 30, 0)).addons;
        _ = dependency_errors(&addons, |_| false);
        for addon in addons {
            if let Manifest::At(location) = &addon.manifest {
                assert!(!location.is_local() && !location.places().is_empty(), "{location}");
            }
            for rule in addon.prune {
                let selects_all = Selector::parse(&rule.label_selector).unwrap() == Selector::parse("").unwrap();
                assert!(!selects_all || rule.field_selector.contains('='));
            }
        }
    }
}

/// A range contains a version exactly when one of its `||` alternatives does.
pub fn range(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let version = server_version(&text).unwrap_or(Version::new(1, 30, 0));
    let Ok(range) = Range::parse(&text) else { return };
    let words: Vec<_> = text.split_ascii_whitespace().collect();
    let mut alternatives = words.split(|word| *word == "||").map(|words| Range::parse(&words.join(" ")).unwrap());
    assert_eq!(range.contains(&version), alternatives.any(|alternative| alternative.contains(&version)));
}

/// A field set reads back as it was printed.
pub fn field_set(data: &[u8]) {
    let Some(set) = read_json(data).ok().as_ref().and_then(FieldSet::from_json) else { return };
    assert_eq!(FieldSet::from_json(&set.to_json()), Some(set));
}

/// A revision is unchanged by encoding and decoding it again. The input is also tried gzipped, because few random
/// inputs would pass gzip's checksum.
pub fn revision(data: &[u8]) {
    let mut packer = GzEncoder::new(Vec::new(), Compression::none());
    packer.write_all(data).unwrap();
    for stored in [data, &packer.finish().unwrap()] {
        let Ok(first) = revision::decode(stored) else { continue };
        let second = revision::decode(&revision::encode(&first).unwrap()).unwrap();
        assert!(first.objects.iter().map(Object::json).eq(second.objects.iter().map(Object::json)));
        assert_eq!((first.prune, first.rolling_update), (second.prune, second.rolling_update));
    }
}
