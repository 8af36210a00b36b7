//! The fields of the events about the agent itself.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AgentStart {
    pub version: String,
    pub kernel: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    /// How long a request may wait before that is a stall.
    pub stall_after_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AddressList {
    pub addresses: Vec<OwnAddress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OwnAddress {
    /// As another host's lines name it.
    pub peer: Peer,
    pub device: Device,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AgentStop {
    pub duration_ms: u64,
    pub observations: u64,
    pub incidents: u64,
    pub still_open: u64,
    /// Records read from the kernel's ring.
    pub records: u64,
    /// Records that the kernel programs tried to submit: those read plus those lost.
    pub submitted: u64,
    pub lost: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CoverageReport {
    pub hooks: Vec<HookStatus>,
    /// Hooks were attached this long after their module loaded; the inventory makes up for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap_ms: Option<u64>,
}

impl CoverageReport {
    /// The report of one source.
    pub fn of(name: &str, coverage: Coverage, reason: Option<String>) -> Self {
        let hook = HookStatus {
            name: name.to_owned(),
            coverage,
            reason,
            module: None,
            hot: false,
            pins: false,
        };
        Self { hooks: vec![hook], gap_ms: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HookStatus {
    pub name: String,
    pub coverage: Coverage,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// It runs on the healthy data path.
    #[serde(default, skip_serializing_if = "is_false")]
    pub hot: bool,
    /// It keeps its module from being unloaded.
    #[serde(default, skip_serializing_if = "is_false")]
    pub pins: bool,
}

impl HookStatus {
    /// What follows the module's name in the reason of a hook that waits for one.
    pub(crate) const NOT_LOADED: &str = " is not loaded";

    /// It need not be the hook's own module.
    pub(crate) fn awaited_module(&self) -> Option<&str> {
        self.reason.as_deref()?.strip_suffix(Self::NOT_LOADED)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Coverage {
    Attached,
    /// Its module is not loaded, or that module's layout is not learnt yet.
    Waiting,
    /// This kernel does not have it.
    Absent,
    Failed,
    /// It was let go, on request or because its time was up.
    Released,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Loss {
    /// What dropped them: `ring`, `output`, a table's name and so on.
    pub source: String,
    pub lost: u64,
}
