//! What earlier releases offered and stored, which every later release has to keep. Later ones may add to it, so each
//! test checks that something is still there, and none that nothing else is.

mod flags;
mod journals;
mod json;
mod library;
mod notes;
mod restored;
mod service;
mod state;
