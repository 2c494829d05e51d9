//! Bytes to objects: YAML as kubectl reads it, checked and normalised.

mod addresses;
mod authority;
mod deep_json;
mod definitions;
mod emit;
mod encoding;
mod flaw;
mod hooks;
mod images;
mod node;
mod normalise;
mod object;
mod parse;
mod references;
mod scalar;
mod sections;
mod syntax;
mod tree;
mod yaml;

pub(crate) use addresses::{addresses, share_an_address, without_addresses};
pub(crate) use authority::authority;
pub(crate) use deep_json::read_json;
pub(crate) use definitions::{Definition, unserved};
pub(crate) use emit::to_yaml;
pub(crate) use encoding::decode;
pub(crate) use flaw::{Flaw, MAX_FILE_BYTES, MAX_OBJECT_BYTES, MAX_OBJECTS, MIB, Position};
pub(crate) use hooks::Hook;
pub(crate) use images::{images_in, images_of};
pub(crate) use node::YamlNode;
pub(crate) use normalise::{LAST_APPLIED, TEMPLATE_GENERATION};
pub(crate) use object::Object;
pub(crate) use parse::{distinct, objects_in, parse};
pub(crate) use references::{configuration_of, references_of};
pub(crate) use yaml::documents;
