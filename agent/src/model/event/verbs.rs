//! The fields of the events about QPs, verbs calls and the processes that make them.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::*;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QpCreated {
    pub qp_type: QpType,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QpTransition {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old_state: Option<QpState>,
    pub new_state: QpState,
    /// The process that asked, or the task in which the kernel did.
    pub asked_by: Owner,
    /// The transition was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errno: Option<Errno>,
    #[serde(flatten)]
    pub settings: QpSettings,
}

/// What a transition set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QpSettings {
    /// The path MTU, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
    /// The acknowledgement timeout is 4.096 µs times two to this power; 0 is for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_count: Option<u8>,
    /// 7 is for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rnr_retry: Option<u8>,
    /// The source GID's index, if the path has a global route header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gid_index: Option<u32>,
    /// The local address from which IP routing reaches the peer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route_from: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Completion {
    pub status: WcStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vendor_err: Option<u32>,
    /// How many there were. Left out where the hook sees only a sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The QP's owner had already asked for it to be drained, so flushes are expected.
    #[serde(default, skip_serializing_if = "is_false")]
    pub draining: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VerbsFailure {
    pub call: VerbsCall,
    pub errno: Errno,
    /// The size of the memory to register.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// What the process had pinned already.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locked_bytes: Option<u64>,
    /// Its RLIMIT_MEMLOCK, unless that is unlimited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum VerbsCall {
    CreateQp,
    /// Only where the transition cannot be read; otherwise `qp.state` has the error.
    ModifyQp,
    RegisterMemory,
    /// Registering a dma-buf, which is usually a GPU's memory.
    RegisterDmabuf,
    /// Creating an address handle.
    CreateAh,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Repeats {
    pub errno: Errno,
    /// How many failures had no line of their own, since the last such count.
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProcessState {
    pub process_state: ProcessCondition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProcessCondition {
    Running,
    /// By a signal or a debugger.
    Stopped,
    Ended,
}
