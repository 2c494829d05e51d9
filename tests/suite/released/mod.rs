//! What release 0.1.0 offered, which every later release has to keep. Later ones may add to it, so each test checks
//! that something is still there, and none that nothing else is.

mod flags;
mod json;
mod library;
mod service;
mod state;
