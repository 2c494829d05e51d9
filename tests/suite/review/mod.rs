//! What a person is told before, during and after an upgrade.

mod authors;
mod causes;
mod health;
mod hooks;
mod summary;
mod warnings;
