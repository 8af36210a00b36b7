//! What a probe found wrong.

use crate::model::Device;
use crate::model::probe::handshake::Refusal;
use crate::model::probe::{Aspect, Ends, Failure, Stage, Step};

#[derive(Clone, Debug)]
pub struct ProbeProblem {
    pub fault: ProbeFault,
    /// The stages that show it.
    pub stages: Vec<Stage>,
}

#[derive(Clone, Debug)]
pub enum ProbeFault {
    /// The failure says it all.
    Failed(Step, Failure),
    EndsDiffer(Aspect, Box<Ends>),
    PeerLostDuringProbe,
    ServeEnded,
    /// The named device fails or is off the route, and this one works.
    OtherDeviceWorks(Device),
    OtherDeviceIsRouted(Device),
    /// Raw verbs reach the peer. rdma_cm takes this other device, or none.
    OnlyRawVerbsWork(Option<Device>),
    LoopbackSilent,
    ServiceSilent,
    NullCallUnanswered,
    RouteTimedOut,
    ServeSilent,
    TransferLost(Step),
    DataLost(Step),
    HostSilent,
    AddressUnresolved,
    OwnCmSilent,
    PeerCmSilent,
    OnlyIpAnswers,
    NothingListens,
    BurstsLost(u32),
    /// Every stage passed, and the port sent packets again this often.
    Retransmitted(u64),
}

impl ProbeFault {
    /// The other stages that the conclusion rests on.
    pub fn controls(&self) -> &'static [Step] {
        use {ProbeFault::*, Step::*};
        match self {
            PeerLostDuringProbe | ServeEnded => &[Recheck],
            OtherDeviceWorks(_) | OtherDeviceIsRouted(_) | OnlyRawVerbsWork(_) => &[RoutedReject],
            ServiceSilent | ServeSilent | DataLost(_) | NothingListens => &[Reject],
            NullCallUnanswered => &[Reject, Service],
            Retransmitted(_) => &[Sweep, Latency],
            HostSilent | AddressUnresolved => &[Ip],
            OwnCmSilent | OnlyIpAnswers => &[Ip, OwnReject],
            PeerCmSilent => &[OwnReject, VerbsSend],
            _ => &[],
        }
    }

    /// Whether RDMA works in spite of it, or may.
    pub fn is_minor(&self) -> bool {
        match self {
            Self::OnlyRawVerbsWork(_) | Self::EndsDiffer(Aspect::Mtu, _) => true,
            Self::Failed(_, Failure::Garbled { .. } | Failure::Erratic { .. }) => true,
            Self::Failed(_, Failure::Refused { refusal }) => {
                !matches!(refusal, Refusal::Memlock | Refusal::NoDevice | Refusal::Failed)
            }
            _ => false,
        }
    }
}
