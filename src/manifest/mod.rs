//! Bytes to objects: YAML as kubectl reads it, checked and normalised.

mod addresses;
mod annotations;
mod authority;
mod emit;
mod encoding;
mod flaw;
mod hooks;
mod images;
mod json;
mod lenient;
mod limits;
mod node;
mod normalise;
mod object;
mod objects;
mod references;
mod scalar;
mod sections;
mod syntax;
mod tree;
mod yaml;

pub(crate) use addresses::{addresses, share_an_address, without_addresses};
pub(crate) use annotations::{LAST_APPLIED, TEMPLATE_GENERATION};
pub(crate) use authority::authority;
pub(crate) use emit::to_yaml;
pub(crate) use encoding::decode;
pub(crate) use flaw::{Flaw, Position};
pub(crate) use hooks::Hook;
pub(crate) use images::{images_in, images_of};
pub(crate) use json::read_json;
pub(crate) use limits::{MAX_FILE_BYTES, MAX_OBJECT_BYTES, MAX_OBJECTS, MIB};
pub(crate) use node::Node;
pub(crate) use object::Object;
pub(crate) use objects::{distinct, objects_in, parse};
pub(crate) use references::{configuration_of, needs_of};
pub(crate) use yaml::documents;
