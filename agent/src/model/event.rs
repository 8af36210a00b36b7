//! Everything that can be observed or said. Each variant is a line's `type`, and holds its own fields.

mod agent;
mod cm;
mod device;
mod storage;
mod verbs;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

pub use self::agent::*;
pub use self::cm::*;
pub use self::device::*;
pub use self::storage::*;
pub use self::verbs::*;
use super::probe::Confirmation;
use super::recording::{Blame, ClockOffset, Conclusion, Matched, OpenIncident, Segment};
use super::*;

/// What a source saw.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    #[serde(flatten)]
    pub at: Moment,
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(flatten)]
    pub event: Event,
}

macro_rules! events {
    ($($(#[$doc:meta])* $name:literal $variant:ident $(($body:ty))?,)*) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(tag = "type")]
        pub enum Event {
            $($(#[$doc])* #[serde(rename = $name)] $variant $(($body))?,)*
        }

        impl Event {
            /// Every `type`.
            pub const TYPES: &[&str] = &[$($name),*];

            /// Reads the fields of an event of that `type`. The derived reader would copy them all first.
            pub fn with_fields<'de, D: Deserializer<'de>>(kind: &str, fields: D) -> Result<Self, D::Error> {
                match kind {
                    $($name => Ok(Self::$variant $((<$body>::deserialize(fields)?))?),)*
                    _ => Err(serde::de::Error::unknown_variant(kind, Self::TYPES)),
                }
            }

            /// The line's `type`.
            pub fn kind(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $name,)*
                }
            }
        }
    };
}

events! {
    /// The first line, written once the hooks are attached.
    "agent.start" AgentStart(AgentStart),
    /// Hooks and sources whose state changed; the first such line lists every hook.
    "agent.coverage" AgentCoverage(CoverageReport),
    /// The addresses, GIDs and LIDs by which other hosts know this one. `watch` prints it when they change, and every hour.
    "agent.addresses" AgentAddresses(AddressList),
    /// Something was dropped, or a table reached its bound.
    "agent.loss" AgentLoss(Loss),
    /// The last line, with a summary.
    "agent.stop" AgentStop(AgentStop),
    /// Time passed. Only recordings hold these.
    "agent.tick" Tick,
    /// The first line of a recording's segment.
    "recording.segment" RecordingSegment(Segment),
    /// An incident that is open when a segment begins. Only recordings hold these.
    "recording.incident" RecordingIncident(Box<OpenIncident>),
    /// How one host's clock compares with another's, in a merged replay.
    "merge.clock" MergeClock(ClockOffset),
    /// Both ends of a connection are among the merged recordings.
    "merge.connection" MergeConnection(Matched),
    /// Several of the merged hosts blame one peer.
    "merge.blame" MergeBlame(Blame),
    /// What the recording of a blamed host shows for that time, in a merged replay.
    "merge.conclusion" MergeConclusion(Conclusion),
    /// A device was found, or its ports changed.
    "device.state" DeviceState(DeviceInfo),
    /// A device's removal has begun. It ends when every user has let go.
    "device.leaving" DeviceLeaving,
    /// A device went away.
    "device.removed" DeviceRemoved,
    /// A device was renamed, or moved to another network namespace.
    "device.moved" DeviceMoved(DeviceMoved),
    /// Every device has been listed once, with its CM ids and its first QPs.
    "device.census" DeviceCensus,
    /// Counters of a port that rose, sent only when one that can mean trouble is among them.
    "port.counters" PortCounters(Counters),
    /// What passed through a port. Read for `top`, `status` and the metrics, and while a mount is slow.
    "port.traffic" PortTraffic(Box<PortTraffic>),
    /// An asynchronous event of a device, port, QP, CQ or SRQ.
    "async.event" Async(Async),
    /// A QP was created.
    "qp.created" QpCreated(QpCreated),
    /// A QP was asked to change its state.
    "qp.state" QpState(QpTransition),
    /// A QP was destroyed, or a query found it gone.
    "qp.destroyed" QpDestroyed,
    /// A QP's live state, from the inventory or a query.
    "qp.listed" QpListed(QpInfo),
    /// A work request failed.
    "completion.error" CompletionError(Completion),
    /// A verbs call failed.
    "verbs.failure" VerbsFailure(VerbsFailure),
    /// A call failed more often than is listed, with the same owner and error.
    "call.repeated" CallRepeated(Repeats),
    /// An mlx5 adapter's firmware refused a command, or never answered. Healthy programs cause some.
    "firmware.command" FirmwareCommand(FirmwareCommand),
    /// An adapter's driver reported a problem through devlink.
    "device.health" DeviceHealth(HealthReport),
    /// The connection manager told a consumer something.
    "cm.event" CmEvent(CmNotice),
    /// A consumer called the connection manager.
    "cm.call" CmCall(CmCall),
    /// This host rejected a connection.
    "cm.refused" CmRefused(Refusal),
    /// An rdma_cm id, from the inventory.
    "cm.listed" CmListed(CmInfo),
    /// A network mount was found.
    "mount.added" MountAdded(MountInfo),
    /// A network mount went away.
    "mount.removed" MountRemoved,
    /// The requests that an NFS/RDMA server owes an answer.
    "nfs.queue" NfsQueue(NfsQueue),
    /// What an NFS/RDMA mount finished in the last few seconds, if anything.
    "nfs.activity" NfsActivity(Box<NfsActivity>),
    /// A tracepoint of the NFS client's transport.
    "nfs.transport" NfsTransport(Trace),
    /// nfsd tried to listen.
    "nfsd.listener" NfsdListener(Listener),
    /// Every thread of this host's NFS server is blocked. Sent once a second while that lasts.
    "nfsd.threads" NfsdThreads(NfsdThreads),
    /// What this host's NFS server did in the last few seconds, if anything.
    "nfsd.activity" NfsdActivity(NfsdActivity),
    /// An error tracepoint of nfsd's transport.
    "nfsd.error" NfsdError(Trace),
    /// An NVMe-oF controller's state changed.
    "nvme.controller" NvmeController(Controller),
    /// A process has closed its last QP, or posts no receives, and this is its state.
    "process.state" ProcessState(ProcessState),
    /// A kernel log line about RDMA.
    "kernel.log" KernelLog(LogLine),
    /// What a probe of an incident's peer found.
    "probe.result" ProbeResult(Confirmation),
    /// A fault was found.
    "incident.opened" IncidentOpened(Verdict),
    /// Its cause, confidence, severity or victims changed.
    "incident.updated" IncidentUpdated(Verdict),
    /// It is over.
    "incident.resolved" IncidentResolved(Resolved),
}

impl Event {
    /// The verdict of an incident's line.
    pub fn verdict(&self) -> Option<&Verdict> {
        match self {
            Self::IncidentOpened(verdict) | Self::IncidentUpdated(verdict) => Some(verdict),
            Self::IncidentResolved(resolved) => Some(&resolved.verdict),
            _ => None,
        }
    }
}
