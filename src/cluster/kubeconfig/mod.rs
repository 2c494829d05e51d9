//! From a kubeconfig to a client, as client-go gets there.

mod connection;
mod file;
mod plugin;
mod search;
mod transport;
mod user;

pub use search::Kubeconfig;
