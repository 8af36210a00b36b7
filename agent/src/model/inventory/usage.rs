//! Who uses which transport: what `status` shows.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Transport;
use crate::model::{Owner, Peer, Subject, is_false};

/// What one owner has with one peer, or one of its listeners.
#[derive(Clone, Debug, Default, Serialize)]
pub struct User {
    #[serde(flatten)]
    pub subject: Subject,
    /// Unknown for a mount whose file system does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transport: Option<Transport>,
    #[serde(skip_serializing_if = "is_false")]
    pub listening: bool,
    /// Where it listens, or where its peer connected to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local: Option<Peer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fs_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qps: Option<u64>,
    /// How many of the QPs are in each state.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub qp_states: BTreeMap<String, u64>,
    /// The state of an NVMe controller, as sysfs gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller_state: Option<String>,
    /// TCP connections.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sockets: Option<u64>,
    /// The name of the process's user, or the number if `/etc/passwd` lacks it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Of the whole process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned_bytes: Option<u64>,
}

/// A process, with its TCP sockets.
#[derive(Clone, Debug)]
pub struct Program {
    pub owner: Owner,
    /// `None` if they may not be seen.
    pub sockets: Option<Vec<Socket>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Socket {
    pub local: Peer,
    /// A listener has none.
    pub peer: Option<Peer>,
}
