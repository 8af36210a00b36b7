//! What an adapter's driver reports about its firmware.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FirmwareOpcode, FirmwareStatus};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FirmwareCommand {
    pub opcode: FirmwareOpcode,
    /// The variant of that command.
    pub op_mod: u16,
    /// Left out if the firmware never answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firmware_status: Option<FirmwareStatus>,
    /// Which of the firmware's checks failed. Only the vendor can look it up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub syndrome: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HealthReport {
    /// As `devlink health` names it: `fw`, `fw_fatal`, `tx`, `rx` and so on.
    pub reporter: String,
    pub text: String,
}
