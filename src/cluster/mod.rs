//! I/O with the API server. It knows nothing of addons.
//!
//! A [`Call`] is a read or a dry run as data, and [`Api`] sends it with bounds and retries. A [`Write`] needs a
//! [`Writer`], which only the [`Lock`] hands out. A request that fails gives a [`Failure`]. [`Discovery`] finds a
//! kind's place in the API, and [`Watch`] follows a collection.

mod api;
mod by_name;
mod call;
mod concurrent;
mod discovery;
mod failure;
mod kubeconfig;
mod listing;
mod lock;
mod names;
mod pods;
mod warnings;
mod watch;

pub(crate) use self::api::{Api, optional, retry_conflicts};
pub(crate) use self::call::{Call, Write, escaped};
pub(crate) use self::concurrent::{Cache, each};
pub(crate) use self::discovery::{Discovery, Resource};
pub(crate) use self::failure::{Class, Failure, ForbiddenBy};
pub use self::kubeconfig::Kubeconfig;
pub(crate) use self::listing::{Freshness, ManagedFieldsEntry, Metadata};
pub(crate) use self::lock::{Lock, Writer};
pub(crate) use self::names::{CONTROL_PLANE_LABEL, HOME, PRUNE_ANNOTATION, REQUEST_TIMEOUT, SECRETS, SET_UP_LABEL};
pub(crate) use self::pods::{OwnedPods, node_path, pod_path};
pub(crate) use self::watch::{Watch, WatchEvent};
