//! Builds a client from a kubeconfig, by the same rules as client-go.

mod connection;
mod file;
mod plugin;
mod search;
mod transport;
mod user;

pub use search::Kubeconfig;
