//! The fields of the events about devices and ports, and of the kernel's log lines.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Counters {
    pub counters: Vec<Counter>,
    pub interval_ms: u64,
    /// The packets meanwhile. Older recordings lack it, and show no difference between none and unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packets: Option<Packets>,
}

/// A port's packets. A direction is left out if it has no counter, or that could not be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Packets {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub received: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent: Option<u64>,
}

impl Counters {
    /// Whether a packet counter that is not listed is known to have stood still.
    pub(crate) fn counts_packets(&self) -> bool {
        self.packets.is_none_or(|packets| packets.received.is_some() && packets.sent.is_some())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceMoved {
    /// Left out if it went to another network namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Async {
    pub event: AsyncEvent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogLine {
    pub text: String,
    /// The fault that this line alone shows. The diagnosis works it out from the text; it is not recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggests: Option<Cause>,
}
