//! The integration tests, a module for each topic. One binary links once and starts one control plane.

#[path = "../lab/mod.rs"]
mod lab;

mod agreement;
mod authoring;
mod cli;
mod clouds;
mod compat;
mod crashes;
mod data;
mod deleting;
mod depends_on;
mod diff;
mod drift;
mod faults;
mod growth;
mod harness;
mod hold;
mod inputs;
mod journal;
mod kubeconfig;
mod kubelet;
mod layers;
mod library;
mod manual;
mod oci;
mod order;
mod policy;
mod proxies;
mod refusals;
mod released;
mod remove;
mod repair;
mod requests;
mod restart;
mod review;
mod rollback;
mod rollout;
mod s3;
mod service;
mod signatures;
mod status;
mod stores;
mod swift;
mod text;
mod wait;
