//! Everything that can be observed or said. Each variant is a line's `type`, and holds its own fields.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Coverage {
    Attached,
    /// Its module is not loaded.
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
    /// The kernel function in which the first one sleeps.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogLine {
    pub text: String,
    /// The fault that this line alone shows. The diagnosis works it out from the text; it is not recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggests: Option<Cause>,
}
