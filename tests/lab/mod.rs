//! Real servers on loopback, for the tests, the demo and the benchmark.
//!
//! ```ignore
//! let case = Case::new();
//! let settings = case.config_map("settings", "one");
//! case.converge(&[&settings]);                     // publish, apply, check the record
//! assert_eq!(case.api.live(&settings)["data"]["key"], "one");
//!
//! case.publish(case.addon(&[&settings]).with("manifestHash", "0".repeat(64)));
//! case.try_apply(&[]).fails().says("hash");
//! ```
//!
//! Everything blocks, every wait is bounded, and whatever goes wrong panics with the reason. Async code under test goes
//! in [`block_on`], and calls to the lab stay outside it.

#![allow(dead_code, unused_imports, reason = "each program that includes this module uses a part of it")]

mod api;
mod audit;
mod azurite;
mod case;
mod channel;
mod cluster;
pub mod fetch;
mod fleet;
mod http;
pub mod manual;
mod minio;
mod objects;
pub mod pins;
mod pki;
mod process;
pub mod programs;
mod proxy;
mod registry;
mod relay;
mod release;
mod run;
mod service;
mod shared;
mod tls;
mod wait;
mod webhook;
pub mod workloads;

pub use api::{Api, ApiError};
pub use audit::Sent;
pub use azurite::Azurite;
pub use case::Case;
pub use channel::{Addon, render, sha256};
pub use cluster::{Cluster, Options, kubeconfig};
pub use fleet::Fleet;
pub use http::{Reply, Request, Server};
pub use minio::Minio;
pub use objects::{addon_object, merged, reference, workload_body};
pub use pki::Authority;
pub use process::{Process, free_port, scratch, start_server};
pub use proxy::{Fault, Proxy};
pub use registry::Registry;
pub use relay::Relay;
pub use release::Release;
pub use run::{Call, Output, Running, binary, script};
pub use service::{Service, lease};
pub use shared::{Borrowed, Pool, forget_records};
pub use tls::TlsServer;
pub use wait::{block_on, until, until_some, within};
pub use webhook::Webhook;
