//! The integration tests, a module for each topic. One binary links once and starts one control plane.

#[path = "../lab/mod.rs"]
mod lab;

mod compat;
mod harness;
mod cli;
mod service;
