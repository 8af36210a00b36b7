//! What the diagnosis asks its sources to find out. The answers come back as observations.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Subject;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Read these QPs' live states, within the budget: `qp.listed` for each, or `qp.destroyed`.
    QueryQps { device: String, qps: Vec<u32> },
    /// List every device's CM ids, which costs no firmware command: `cm.listed` for each.
    ListConnections,
    /// List every CM id and, within the budget, every QP, since events may have been missed.
    Inventory,
    /// Read every device's ports and GIDs now: `device.state` if they changed.
    Refresh,
    /// The same for one device.
    RefreshDevice { device: String },
    /// Read what passes through the ports, and their pause frames: `port.traffic`.
    ReadTraffic,
    /// Look whether the subject's process still runs: `process.state`.
    CheckProcess(Box<Subject>),
    /// Probe the path to an incident's peer: `probe.result`.
    Probe { incident: String, device: Option<String>, peer: IpAddr },
}

impl Request {
    /// With up to this many devices, all are read every second. With more, only those are that have
    /// lately been busy or been asked about, if only by a `QueryQps` for no QP.
    pub(crate) const FEW_DEVICES: usize = 16;
}
