//! The one HTTP client. Every request goes through it, whether to the API server, a store or a cloud's token service,
//! so that proxies and certificates follow the same rules everywhere. The rules are Go's, as in kOps and kubectl.

mod client;
mod connector;
mod header;
mod proxy;
mod trust;

pub(crate) use client::{Client, Settings};
#[cfg(any(feature = "azure", feature = "swift"))]
pub(crate) use header::secret_header;
pub(crate) use header::{basic_authorization, bearer_authorization, mask_secrets, secrets_in, take_login};
pub(crate) use proxy::{Proxies, Proxy, is_loopback};
pub(crate) use trust::{Identity, Trust};
