//! What rdmatrace concludes: a cause, how sure it is, the evidence, and what to do next.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cause, Subject, Time, is_false};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Error,
    Critical,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    Possible,
    Likely,
    Confirmed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Resolution {
    Recovered,
    /// The mount or process went away.
    Gone,
    /// A one-off fault, after a quiet minute.
    Expired,
    /// It became part of an incident that proved to be its cause.
    Merged,
}

macro_rules! display_as_in_json {
    ($($kind:ty),*) => {$(
        impl fmt::Display for $kind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

display_as_in_json!(
    Severity,
    Confidence,
    Resolution,
    super::Coverage,
    super::Transport,
    super::CmFunction
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub severity: Severity,
    pub message: String,
    #[serde(flatten)]
    pub verdict: Verdict,
    #[serde(flatten)]
    pub subject: Subject,
}

/// The cause that some signals support, and the others that give the same signals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hypothesis {
    pub cause: Cause,
    pub confidence: Confidence,
    pub alternatives: &'static [Cause],
}

impl Hypothesis {
    pub const fn possible(cause: Cause, alternatives: &'static [Cause]) -> Self {
        Self { cause, confidence: Confidence::Possible, alternatives }
    }

    pub const fn likely(cause: Cause, alternatives: &'static [Cause]) -> Self {
        Self { cause, confidence: Confidence::Likely, alternatives }
    }

    pub const fn confirmed(cause: Cause) -> Self {
        Self { cause, confidence: Confidence::Confirmed, alternatives: &[] }
    }

    /// The same, with no more confidence than `limit`.
    pub(crate) fn at_most(self, limit: Confidence) -> Self {
        Self { confidence: self.confidence.min(limit), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub cause: Cause,
    pub confidence: Confidence,
    pub alternatives: Vec<Cause>,
    pub evidence: Vec<Evidence>,
    pub next_steps: Vec<String>,
    #[serde(default, skip_serializing_if = "Counts::is_empty")]
    pub counts: Counts,
    /// A list was cut; `counts` has the totals.
    #[serde(default, skip_serializing_if = "is_false")]
    pub truncated: bool,
}

/// Something that was observed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    #[serde(rename = "type")]
    pub kind: String,
    pub message: String,
    /// A completion's status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<super::WcStatus>,
}

impl Evidence {
    pub fn new(time: Option<Time>, kind: &str, message: impl Into<String>) -> Self {
        Self { time, kind: kind.to_owned(), message: message.into(), status: None }
    }
}

/// Totals of what was folded into a finding. What was not counted is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qps: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owners: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affected_mounts: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flushes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_tasks: Option<u64>,
    /// How often the fault came back soon after it had healed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recurrences: Option<u64>,
}

impl Counts {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resolved {
    #[serde(flatten)]
    pub verdict: Verdict,
    pub duration_ms: u64,
    pub resolution: Resolution,
    /// The incident that a merged one became part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merged_into: Option<String>,
}
