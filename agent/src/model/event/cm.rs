//! The fields of the connection manager's events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::*;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CmNotice {
    pub event: CmEvent,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errno: Option<Errno>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reject_reason: Option<RejectReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local: Option<Peer>,
}

impl CmNotice {
    /// Splits an event's status: a rejection's is a reason when positive, any other is an error number.
    pub fn new(event: CmEvent, status: i32, local: Option<Peer>) -> Self {
        let rejected = event == CmEvent::REJECTED && status > 0;
        let reject_reason = rejected.then_some(RejectReason(status.unsigned_abs()));
        Self { event, errno: Errno::of_result(status), reject_reason, local }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CmCall {
    pub call: CmFunction,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errno: Option<Errno>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local: Option<Peer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CmFunction {
    Bind,
    Listen,
    ResolveAddr,
    CreateQp,
    Connect,
    Accept,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    pub reject_reason: RejectReason,
    /// The port that the peer asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local: Option<Peer>,
}
