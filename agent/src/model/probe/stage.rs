//! The probe's stages, and the ways in which one can fail.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::INFINIBAND;
use super::handshake::Refusal;
use crate::model::{CmNotice, Device, Errno, Peer, PortState, Subject, Time, WcStatus};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    /// The peer answers a ping, or refuses TCP on the unused port.
    Ip,
    Provider,
    /// A device was chosen for the peer.
    Device,
    Open,
    Port,
    Gid,
    Address,
    Route,
    /// The peer rejects a connection to the unused port.
    Reject,
    /// The same through the route's device, when the named one failed.
    RoutedReject,
    /// The same from this host to itself, when the peer was silent.
    OwnReject,
    Service,
    NfsNull,
    Memory,
    LoopbackConnect,
    LoopbackSend,
    LoopbackWrite,
    LoopbackRead,
    /// `serve` answers over TCP.
    Handshake,
    CmConnect,
    CmSend,
    CmWrite,
    CmRead,
    VerbsConnect,
    VerbsSend,
    VerbsWrite,
    VerbsRead,
    Sweep,
    Srq,
    Latency,
    Bandwidth,
    /// `serve` is still there after a failure.
    Recheck,
    /// The child releases what it holds. Listed only if that hangs.
    Release,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StageOutcome {
    Ok,
    Failed,
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stage {
    pub name: Step,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<Peer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Device>,
    /// `InfiniBand`, `RoCE` or `iWARP`, once the port is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transport: Option<String>,
    pub outcome: StageOutcome,
    pub message: String,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_us: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency: Option<Latency>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bandwidth_mbps: Option<f64>,
    /// The rate of this host's port, beside a bandwidth.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity_mbps: Option<u64>,
}

impl Stage {
    /// A stage that has not run.
    pub fn new(name: Step, peer: Option<Peer>, device: Option<Device>) -> Self {
        Self {
            name,
            peer,
            device,
            transport: None,
            outcome: StageOutcome::Skipped,
            message: "not reached".into(),
            time: None,
            duration_us: None,
            failure: None,
            latency: None,
            bandwidth_mbps: None,
            capacity_mbps: None,
        }
    }

    pub(crate) fn subject(&self) -> Subject {
        Subject { device: self.device.clone(), peer: self.peer, ..Subject::default() }
    }

    pub(crate) fn is_on_ethernet(&self) -> bool {
        self.transport.as_deref().is_some_and(|transport| transport != INFINIBAND)
    }

    pub fn ended(self, result: Result<String, Failure>) -> Self {
        match result {
            Ok(message) => Self { outcome: StageOutcome::Ok, message, ..self },
            Err(Failure::Untested { text }) => self.skipped(text),
            Err(failure) => Self {
                outcome: StageOutcome::Failed,
                message: failure.to_string(),
                failure: Some(failure),
                ..self
            },
        }
    }

    pub fn skipped(self, why: impl Into<String>) -> Self {
        Self { outcome: StageOutcome::Skipped, message: why.into(), failure: None, ..self }
    }

    pub fn timed(self, end: Time, span: Duration) -> Self {
        Self { time: Some(end), duration_us: span.as_micros().try_into().ok(), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Failure {
    /// The kernel has no RDMA device.
    NoDevice,
    /// The kernel has these devices, and libibverbs leaves them out.
    Unlisted {
        names: Vec<String>,
        lacking: Lacking,
    },
    /// The route to the peer does not leave by the device, or by any.
    OffRoute {
        text: String,
    },
    Port {
        state: PortState,
    },
    NoGid,
    Call {
        call: String,
        errno: Errno,
        /// The locked-memory limit, where that could be the reason.
        #[serde(skip_serializing_if = "Option::is_none")]
        limit_bytes: Option<u64>,
    },
    Cm(CmNotice),
    Completion {
        status: WcStatus,
        vendor_err: u32,
    },
    /// No answer within the stage's time.
    Silence,
    /// The peer ended the connection.
    Closed,
    /// The answer was not in the protocol.
    Garbled {
        text: String,
    },
    Refused {
        refusal: Refusal,
    },
    /// Data arrived changed.
    Corrupt,
    /// The larger size is lost every time, and the smaller passes.
    TooLarge {
        passes_bytes: u32,
        fails_bytes: u32,
        inbound: bool,
    },
    /// A transfer was lost, and passed when repeated.
    Erratic {
        bytes: u32,
    },
    /// The child overran the stage's time, and was killed.
    Overdue,
    /// The child could not even be killed.
    Stuck {
        pid: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        wchan: Option<String>,
    },
    /// No fault: the stage does not apply, and is skipped.
    Untested {
        text: String,
    },
}

/// Why libibverbs leaves a device out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Lacking {
    Module,
    DeviceNode,
    MatchingAbi,
    Provider,
}

impl Failure {
    pub fn untested(why: impl Into<String>) -> Self {
        Self::Untested { text: why.into() }
    }

    pub fn errno(&self) -> Option<Errno> {
        match self {
            Self::Call { errno, .. } => Some(*errno),
            Self::Cm(notice) => notice.errno,
            _ => None,
        }
    }

    /// Something was sent, and nothing came back.
    pub fn is_silence(&self) -> bool {
        let sends_nothing = matches!(self, Self::Call { call, .. } if call.starts_with("ibv_reg") || call.starts_with("ibv_create"));
        matches!(self, Self::Silence | Self::Completion { status: WcStatus::RETRY_EXC_ERR, .. })
            || (!sends_nothing
                && matches!(self.errno(), Some(Errno::ETIMEDOUT | Errno::EHOSTUNREACH)))
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused { refusal }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoDevice => f.write_str("the kernel has no RDMA device"),
            Self::Unlisted { names, lacking } => {
                let why = match lacking {
                    Lacking::Module => "the module ib_uverbs is not loaded",
                    Lacking::DeviceNode => "its node in /dev/infiniband is missing",
                    Lacking::MatchingAbi => "the provider does not speak the driver's ABI",
                    Lacking::Provider => "no provider claims it",
                };
                write!(f, "the kernel has {}, and libibverbs does not: {why}", names.join(", "))
            }
            Self::OffRoute { text } | Self::Garbled { text } | Self::Untested { text } => {
                f.write_str(text)
            }
            Self::Port { state } => write!(f, "the port is {}", state.explained()),
            Self::NoGid => f.write_str("the port has no GID for this address family"),
            Self::Call { call, errno, limit_bytes } => {
                write!(f, "{call} failed: {}", errno.explained())?;
                limit_bytes.map_or(Ok(()), |limit| {
                    write!(f, "; the locked-memory limit is {} KiB", limit / 1024)
                })
            }
            Self::Cm(notice) => match (notice.reject_reason, notice.errno) {
                (Some(reason), _) => write!(f, "{}: {}", notice.event, reason.explained()),
                (_, Some(errno)) => write!(f, "{}: {}", notice.event, errno.explained()),
                _ => f.write_str(&notice.event.explained()),
            },
            Self::Completion { status, vendor_err: 0 } => f.write_str(&status.explained()),
            Self::Completion { status, vendor_err } => {
                write!(f, "{}; vendor error {vendor_err:#x}", status.explained())
            }
            Self::Silence => f.write_str("no answer"),
            Self::Closed => f.write_str("the peer ended the connection"),
            Self::Refused { refusal } => write!(f, "rdmatrace serve refused: {refusal}"),
            Self::Corrupt => f.write_str("the data arrived changed"),
            Self::TooLarge { passes_bytes, fails_bytes, inbound } => write!(
                f,
                "{passes_bytes} bytes pass and {fails_bytes} vanish on the way {} the peer",
                if *inbound { "from" } else { "to" }
            ),
            Self::Erratic { bytes } => {
                write!(f, "{bytes} bytes were lost through every retry, and passed later")
            }
            Self::Overdue => f.write_str("the call did not return, and the probe was killed"),
            Self::Stuck { pid, wchan } => write!(
                f,
                "pid {pid} is stuck in {}, cannot be killed, and was left behind",
                wchan.as_deref().unwrap_or("the kernel")
            ),
        }
    }
}

/// Round trips of a small RDMA read, or at the stage `reject` of a connection request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    pub samples: usize,
    pub p50_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
}

impl Latency {
    /// By nearest rank; `None` without a sample.
    pub fn of(mut trips: Vec<Duration>) -> Option<Self> {
        trips.sort();
        let at = |percent: usize| {
            let rank = (trips.len() * percent).div_ceil(100).checked_sub(1)?;
            trips.get(rank)?.as_nanos().try_into().ok()
        };
        Some(Self {
            samples: trips.len(),
            p50_ns: at(50)?,
            p90_ns: at(90)?,
            p99_ns: at(99)?,
            max_ns: at(100)?,
        })
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [p50, p90, p99, max] = [self.p50_ns, self.p90_ns, self.p99_ns, self.max_ns]
            .map(|nanos| brief(Duration::from_nanos(nanos)));
        write!(f, "p50 {p50}, p90 {p90}, p99 {p99}, max {max} over {} reads", self.samples)
    }
}

/// A short time in the unit that suits it.
pub fn brief(span: Duration) -> String {
    let seconds = span.as_secs_f64();
    match span.as_micros() {
        0..1000 => format!("{:.1} us", seconds * 1e6),
        1000..1_000_000 => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{seconds:.1} s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_samples_by_nearest_rank() {
        let latency = Latency::of((1..=200).rev().map(Duration::from_nanos).collect());
        assert_eq!(
            latency,
            Some(Latency { samples: 200, p50_ns: 100, p90_ns: 180, p99_ns: 198, max_ns: 200 })
        );
        assert_eq!(Latency::of(vec![Duration::from_nanos(7)]).map(|one| one.p50_ns), Some(7));
        assert_eq!(Latency::of(Vec::new()), None);
    }
}
