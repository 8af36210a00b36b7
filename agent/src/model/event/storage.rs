//! The fields of the events about NFS and NVMe-oF.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::*;

/// Sent while a request has waited a second or more, once when that ends, and when the connection changes.
/// The subject's mounts are those that wait.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NfsQueue {
    /// Requests that are queued or unanswered.
    pub waiting: u32,
    /// How long the oldest has been seen waiting. It may be older than the agent.
    pub oldest_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connected: Option<bool>,
    /// Other requests were answered since the reading before.
    #[serde(default, skip_serializing_if = "is_false")]
    pub answering: bool,
    /// The server does not answer ARP, or IPv6's neighbour discovery.
    #[serde(default, skip_serializing_if = "is_false")]
    pub neighbour_silent: bool,
    /// Successful connects since the mount.
    pub connects: u64,
    /// The first few tasks that sleep in NFS.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocked: Vec<Owner>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_tasks: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trace {
    pub tracepoint: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errno: Option<Errno>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Listener {
    /// The transport's name as it was written to the portlist.
    pub protocol: String,
    pub local: Peer,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errno: Option<Errno>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NfsdThreads {
    pub threads: u32,
    /// For how long none has taken a request.
    pub blocked_ms: u64,
    /// The kernel function in which most of them sleep.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_in: Option<String>,
}

/// The subject's owner names the controller, and its peer the target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Controller {
    /// As sysfs says: `live`, `resetting`, `connecting`, `deleting` and so on; `new` during its first connection, and `gone` once it is removed.
    pub controller_state: String,
    pub subsystem: String,
    /// Its I/O waits at least this long for a lost target, and then fails. Left out if it waits for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fails_after_s: Option<u32>,
}
