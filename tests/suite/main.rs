//! The integration tests, a module for each topic. One binary links once and starts one control plane.

#[path = "../lab/mod.rs"]
mod lab;

mod authoring;
mod clouds;
mod compat;
mod harness;
mod cli;
mod compat;
mod deleting;
mod faults;
mod harness;
mod order;
mod repair;
mod requests;
mod service;
mod inputs;
mod s3;
mod stores;
