//! The integration tests, a module for each topic. One binary links once and starts one control plane.

#[path = "../lab/mod.rs"]
mod lab;

mod cli;
mod compat;
mod deleting;
mod faults;
mod harness;
mod order;
mod repair;
mod requests;
mod service;
