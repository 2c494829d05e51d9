//! The integration tests, a module for each topic. One binary links once and starts one control plane.

#[path = "../lab/mod.rs"]
mod lab;

mod authoring;
mod cli;
mod clouds;
mod compat;
mod deleting;
mod faults;
mod harness;
mod inputs;
mod library;
mod order;
mod repair;
mod requests;
mod s3;
mod service;
mod stores;
