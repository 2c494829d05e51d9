//! Bytes to objects: YAML as kubectl reads it, checked and normalised.

mod emit;
mod encoding;
mod flaw;
mod json;
mod lenient;
mod node;
mod normalise;
mod object;
mod objects;
mod scalar;
mod sections;
mod syntax;
mod tree;
mod yaml;

pub(crate) use emit::to_yaml;
pub(crate) use encoding::decode;
pub(crate) use flaw::{Flaw, Position};
pub(crate) use json::read_json;
pub(crate) use node::Node;
pub(crate) use object::Object;
pub(crate) use objects::{objects_in, parse};
pub(crate) use yaml::documents;

pub(crate) const MIB: usize = 1 << 20;

/// The size of a channel or manifest file.
pub(crate) const MAX_FILE_BYTES: usize = 64 * MIB;

/// The objects of one file, and of one pass.
pub(crate) const MAX_OBJECTS: usize = 50_000;
