//! The catalogue of causes: what each means, how severe it is, and what to do about it.

use super::remedies;
use crate::model::fact::Context;
use crate::model::{Cause, Counts, Finding, Hypothesis, Severity, Subject, Verdict};

const PROBE_PEER: &str = "rdmatrace probe {peer}";
const PROBE_SERVICE: &str = "rdmatrace probe {peer} --port {port}";
const PROBE_DATA: &str = "rdmatrace probe {peer}, with rdmatrace serve running there";

/// A cause's entry in the catalogue.
pub struct Article {
    pub family: &'static str,
    pub meaning: &'static str,
    pub reasons: &'static str,
    /// With `{peer}`, `{port}`, `{device}`, `{netdev}` and `{pid}` for what is known of the subject.
    pub checks: &'static [&'static str],
    pub remedy: &'static str,
    /// When something has failed from it, and no mount hangs.
    pub(crate) severity: Severity,
    pub(crate) lies_in: Location,
}

/// What a fault belongs to. All signs of a fault in one such place are one incident.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Location {
    Device,
    /// The peer's host.
    Peer,
    /// One address and port of the peer.
    Service,
    /// The job or module that meets it.
    Owner,
}

const fn family(family: &'static str) -> Article {
    Article {
        family,
        meaning: "",
        reasons: "",
        checks: &[],
        remedy: "",
        severity: Severity::Error,
        lies_in: Location::Owner,
    }
}

impl Finding {
    /// A finding with the catalogue's next steps, and no evidence yet.
    pub fn new(
        severity: Severity,
        hypothesis: Hypothesis,
        message: impl Into<String>,
        subject: Subject,
    ) -> Self {
        let verdict = Verdict {
            cause: hypothesis.cause,
            confidence: hypothesis.confidence,
            alternatives: hypothesis.alternatives.to_vec(),
            evidence: Vec::new(),
            next_steps: hypothesis.cause.next_steps(&subject),
            counts: Counts::default(),
            truncated: false,
        };
        Self { severity, message: message.into(), verdict, subject }
    }
}

impl Cause {
    /// The checks and then the remedy, as they fit `subject`.
    pub fn next_steps(self, subject: &Subject) -> Vec<String> {
        remedies::next_steps(self, subject, &Context::default())
    }

    /// The same without the probes, for a command that probes by itself.
    pub(crate) fn next_steps_after_probe(self, subject: &Subject) -> Vec<String> {
        let mut steps = self.next_steps(subject);
        steps.retain(|step| !step.starts_with("rdmatrace probe "));
        steps
    }

    pub fn article(self) -> Article {
        match self {
            Self::PeerUnreachable => Article {
                meaning: "The peer stopped acknowledging, or never answered.",
                reasons: "It crashed or rebooted; its program exited without disconnecting; its link is down; the path drops RDMA packets.",
                checks: &[PROBE_PEER],
                remedy: "If the probe fails, bring the peer or its link back. If it passes, read the program's log and dmesg on the peer. Kernel clients reconnect by themselves; most programs must be restarted.",
                lies_in: Location::Peer,
                ..family("Peer")
            },
            Self::PeerClosed => Article {
                meaning: "The peer ended a connection that was still in use.",
                reasons: "The service restarted, hit an error of its own, or dropped its oldest client to admit a new one.",
                checks: &["On {peer}: rdmatrace watch, and the service's log"],
                remedy: "Find out on the peer why it closed the connection.",
                lies_in: Location::Service,
                ..family("Peer")
            },
            Self::NoListener => Article {
                meaning: "The peer's RDMA stack answered, and nothing listens on that port.",
                reasons: "The service is down or still starting; it listens on TCP only; the port number is wrong.",
                checks: &["On {peer}: rdma resource show cm_id", PROBE_SERVICE],
                remedy: "Start the service's RDMA listener. For nfsd: set rdma=y in /etc/nfs.conf, or echo 'rdma 20049' > /proc/fs/nfsd/portlist.",
                lies_in: Location::Service,
                ..family("Peer")
            },
            Self::PeerRejected => Article {
                meaning: "The service on the peer refused the connection.",
                reasons: "It does not admit this host; it is out of resources; the two ends ask for different queue sizes or versions.",
                checks: &["On {peer}: the service's log, and dmesg"],
                remedy: "Fix what the reject reason or the peer's log names.",
                lies_in: Location::Service,
                ..family("Peer")
            },
            Self::ReceiverNotReady => Article {
                meaning: "Messages arrive where no receive buffer is posted.",
                reasons: "The receiving program is stuck, too slow, or posts its receives too late.",
                checks: &[
                    "On the receiver: rdmatrace status, then look at what that process is doing",
                ],
                remedy: "Post receives before the peer may send, or add flow control. With rnr_retry 7 the sender waits for ever and reports nothing.",
                ..family("Peer")
            },
            Self::ServerNotResponding => Article {
                meaning: "Requests go unanswered, and nothing shows RDMA at fault.",
                reasons: "The server's threads are busy or blocked; the exported file system is stuck; the server died after it acknowledged the request.",
                checks: &[PROBE_SERVICE, "On {peer}: ps -eo pid,stat,wchan:30,comm | grep ' D'"],
                remedy: "Look at the server's storage and threads, not at the fabric.",
                lies_in: Location::Service,
                ..family("Peer")
            },
            Self::ServerSlow => Article {
                meaning: "The server answers much more slowly than usual, and no packets are lost.",
                reasons: "Its storage is slow or busy; other clients load it; it has too few threads.",
                checks: &[
                    "rdmatrace probe {peer}: if that is slow too, it is the network",
                    "On {peer}: iostat -x 1, and rdmatrace watch",
                ],
                remedy: "Find what keeps the server's storage or threads busy.",
                severity: Severity::Warning,
                lies_in: Location::Service,
                ..family("Peer")
            },
            Self::AddrUnresolved => Article {
                meaning: "The peer's IP address could not be turned into an RDMA address.",
                reasons: "Nobody has that address; the host is off; the route to it leaves by an interface with no RDMA device.",
                checks: &["ip route get {peer}; ip neighbour show {peer}"],
                remedy: "Use the peer's address on the RDMA network, or fix the route.",
                lies_in: Location::Peer,
                ..family("Path")
            },
            Self::RouteUnresolved => Article {
                meaning: "No path to the peer was found.",
                reasons: "There is no IP route; on InfiniBand the subnet manager is down or knows no path.",
                checks: &["ip route get {peer}", "On InfiniBand: sminfo"],
                remedy: "Add the route, or restore the subnet manager.",
                lies_in: Location::Peer,
                ..family("Path")
            },
            Self::PathBlocked => Article {
                meaning: "The host answers, and RDMA does not.",
                reasons: "A firewall or switch drops UDP port 4791; the peer has no RDMA device on that address; priority or VLAN settings differ.",
                checks: &[
                    "On both hosts: rdmatrace doctor; with a soft device (rxe, siw), nft list ruleset too",
                ],
                remedy: "Let UDP port 4791 through in both directions.",
                lies_in: Location::Peer,
                ..family("Path")
            },
            Self::MtuMismatch => Article {
                meaning: "Small packets pass and large ones do not.",
                reasons: "The two ends or a switch between them have different MTUs.",
                checks: &[PROBE_DATA],
                remedy: "Set one MTU on both interfaces and on every switch between them.",
                ..family("Path")
            },
            Self::GidMismatch => Article {
                meaning: "A QP was given a source GID that cannot reach its peer.",
                reasons: "The GID index is missing, empty, or of another address family or RoCE version than the peer's.",
                checks: &["rdmatrace status --device {device}, which lists the GIDs"],
                remedy: "Choose the index of the RoCE v2 GID that holds this host's address (-g, -x, NCCL_IB_GID_INDEX, UCX_IB_GID_INDEX).",
                ..family("Path")
            },
            Self::PkeyMismatch => Article {
                meaning: "The port is not a member of the partition that it uses.",
                reasons: "The subnet manager's partitions omit this port; both ends are limited members.",
                checks: &["cat /sys/class/infiniband/{device}/ports/*/pkeys/* | sort -u"],
                remedy: "Add the port to the partition in the subnet manager's configuration.",
                ..family("Path")
            },
            Self::Congestion => Article {
                meaning: "The fabric drops or holds back this port's packets.",
                reasons: "Many senders share one receiver; PFC or ECN is missing on part of the path.",
                checks: &["rdma statistic show link {device}"],
                remedy: "Check flow control and ECN from end to end, or spread the load.",
                severity: Severity::Warning,
                ..family("Path")
            },
            Self::PacketLoss => Article {
                meaning: "The path loses packets, so requests are sent again and take long.",
                reasons: "A switch drops packets under load; a cable or transceiver damages them; the path's MTU is too small for the large ones.",
                checks: &[
                    "rdma statistic show link {device}, twice, and the drop counters of each switch on the path",
                    PROBE_DATA,
                ],
                remedy: "Find the port whose drop or error counters rise, and fix its cable, flow control or MTU.",
                severity: Severity::Warning,
                ..family("Path")
            },
            Self::PathSlow => Article {
                meaning: "Even an empty request takes long to reach the peer and come back.",
                reasons: "Packets queue in a switch; the route has changed; a rate limit delays them.",
                checks: &["traceroute {peer}, and the queue counters of each switch on the path"],
                remedy: "Find the hop at which the delay begins. The server is not at fault.",
                severity: Severity::Warning,
                ..family("Path")
            },
            Self::ClientBacklog => Article {
                meaning: "Requests wait on this host before they are sent, while replies come as fast as usual.",
                reasons: "The server grants fewer credits than before; the client has too few slots, or too little CPU time.",
                checks: &[
                    "cat /proc/sys/sunrpc/rdma_slot_table_entries",
                    "On {peer}: cat /proc/sys/sunrpc/svc_rdma/max_requests",
                ],
                remedy: "Raise the smaller of the two, which takes effect at the next mount; or mount with nconnect.",
                severity: Severity::Warning,
                ..family("Path")
            },
            Self::RemoteAccess => Article {
                meaning: "A read or write named remote memory that it may not touch.",
                reasons: "The rkey is wrong or stale; the range passes the region's end; the region lacks remote access rights.",
                checks: &[
                    "Compare the request's address, length and key with the peer's registration",
                ],
                remedy: "Fix the program, or the way its two ends exchange buffers. The fabric is not at fault.",
                ..family("Program")
            },
            Self::RemoteOperation => Article {
                meaning: "The peer could not carry out a request.",
                reasons: "Its receive buffer is too short or wrongly registered; its QP does not allow the operation; the path MTUs differ.",
                checks: &["On {peer}: rdmatrace watch --deep, for the responder's own status"],
                remedy: "Fix what the peer's completion names.",
                ..family("Program")
            },
            Self::LocalProtection => Article {
                meaning: "A request named local memory that is not registered for it.",
                reasons: "The lkey is wrong; the buffer passes the region's end; the region was deregistered while in use.",
                checks: &["Compare the request's buffers with their registration"],
                remedy: "Fix the program or driver that posted the request. The fabric is not at fault.",
                ..family("Program")
            },
            Self::MessageTooLong => Article {
                meaning: "A message did not fit its buffer.",
                reasons: "The receiver posts shorter buffers than the sender sends; the two ends are configured differently.",
                checks: &["Compare the message sizes on both ends"],
                remedy: "Post receive buffers as long as the longest message.",
                ..family("Program")
            },
            Self::CqOverrun => Article {
                meaning: "A completion queue filled up, which ends every QP that uses it.",
                reasons: "The queue is smaller than the work that can be outstanding; the program stopped polling.",
                checks: &["rdma resource show cq"],
                remedy: "Make the CQ as large as all of its queues together, and keep polling it.",
                ..family("Program")
            },
            Self::FlushOnly => Article {
                meaning: "Requests were discarded because their QP had already failed. That is only the aftermath: the first error is elsewhere.",
                reasons: "The peer disconnected or died; an earlier request failed; the port went down.",
                checks: &[
                    "Look for the first status other than 5, here and on {peer}",
                    "rdmatrace watch --deep, while it happens again",
                ],
                remedy: "Fix the first error. The discarded requests need no fix of their own.",
                severity: Severity::Warning,
                ..family("Program")
            },
            Self::GpuMemoryRegistration => Article {
                meaning: "Memory could not be registered because its pages cannot be pinned.",
                reasons: "It is GPU memory, and neither a peer-memory module nor dma-buf is in use; the address is not mapped.",
                checks: &["lsmod | grep -E 'nvidia_peermem|nv_peer_mem'"],
                remedy: "Load nvidia-peermem, or have the program register through dma-buf.",
                ..family("Program")
            },
            Self::InvalidRequest => Article {
                meaning: "The kernel refused a verbs call as invalid.",
                reasons: "A QP transition skips a state or lacks an attribute; a size is beyond what the device supports.",
                checks: &["ibv_devinfo -v -d {device}"],
                remedy: "Fix the program's arguments.",
                ..family("Program")
            },
            Self::PortDown => Article {
                meaning: "The port has no link.",
                reasons: "The cable or switch port failed; the interface was set down.",
                checks: &["rdma link show; ip link show {netdev}"],
                remedy: "Set the interface up, or fix the cable or the switch port.",
                ..family("Device")
            },
            Self::LinkFlapping => Article {
                meaning: "The port keeps losing and regaining its link.",
                reasons: "A bad cable or transceiver; a failing switch port; speed negotiation.",
                checks: &["rdmatrace doctor --device {device}"],
                remedy: "Reseat or replace the cable, or try another switch port.",
                ..family("Device")
            },
            Self::LinkErrors => Article {
                meaning: "The link corrupts packets.",
                reasons: "A bad, dirty or bent cable; a failing transceiver.",
                checks: &["rdmatrace doctor --device {device}"],
                remedy: "Clean, reseat or replace the cable.",
                severity: Severity::Warning,
                ..family("Device")
            },
            Self::NoSubnetManager => Article {
                meaning: "The InfiniBand link is up, and no subnet manager has activated the port.",
                reasons: "No subnet manager runs on this fabric, or it cannot reach the port.",
                checks: &["sminfo"],
                remedy: "Start one subnet manager: systemctl start opensm, or enable the switch's own.",
                ..family("Device")
            },
            Self::DeviceFatal => Article {
                meaning: "The adapter or its firmware failed.",
                reasons: "A firmware fault, overheating or a PCI error.",
                checks: &["dmesg | tail -50; devlink health show"],
                remedy: "Give the driver a minute to reset the adapter. If it does not, move work off the host and power-cycle it; reloading the driver ends every connection, and can hang under a mount. Then update the firmware.",
                severity: Severity::Critical,
                lies_in: Location::Device,
                ..family("Device")
            },
            Self::DeviceWarning => Article {
                meaning: "The adapter reports trouble, and still works.",
                reasons: "It is too hot; its slot gives too little power; its firmware met an error and went on.",
                checks: &["dmesg | tail -50; devlink health show"],
                remedy: "Check the cooling and the slot. If the firmware's errors come back, update it at the next maintenance.",
                severity: Severity::Warning,
                ..family("Device")
            },
            Self::DeviceRemoved => Article {
                meaning: "The RDMA device went away.",
                reasons: "The driver was unloaded or reset; the device was deleted or unplugged.",
                checks: &["rdma link show; dmesg | tail"],
                remedy: "Load the driver or add the device again. Kernel clients then reconnect by themselves.",
                lies_in: Location::Device,
                ..family("Device")
            },
            Self::ManagementQpError => Article {
                meaning: "QP 1 is in error: the port is up, and nothing can connect through it.",
                reasons: "A send failed on it while the link was down, and the driver did not restore it.",
                checks: &["rdma resource show qp link {device} lqpn 1"],
                remedy: "Stop what uses the device and unmount what you can, then reload its driver, or delete a soft device and add it again. Under a hung mount either can hang too, and then only a reboot helps.",
                ..family("Device")
            },
            Self::FirmwareMismatch => Article {
                meaning: "Adapters of one model run different firmware.",
                reasons: "One was replaced or missed an update; an update waits for a reset.",
                checks: &["grep . /sys/class/infiniband/*/{board_id,fw_ver}"],
                remedy: "Bring them to one version with the vendor's tool, then reset the adapters or reboot.",
                severity: Severity::Warning,
                ..family("Device")
            },
            Self::NoDevice => Article {
                meaning: "There is no RDMA device to use.",
                reasons: "The driver is not loaded; the address is on an interface without RDMA; a container was not given the device.",
                checks: &["rdmatrace doctor"],
                remedy: "Load the adapter's driver, or pass /dev/infiniband into the container.",
                ..family("Set-up")
            },
            Self::WrongDevice => Article {
                meaning: "A program uses a device that does not reach its peer.",
                reasons: "It took the first device in the list, which is virtual, unplugged or on another network.",
                checks: &["rdmatrace status"],
                remedy: "Name the right device to the program (-d, NCCL_IB_HCA, UCX_NET_DEVICES).",
                ..family("Set-up")
            },
            Self::ProviderMissing => Article {
                meaning: "The kernel has the device, and libibverbs has no provider for it.",
                reasons: "The provider package is not installed, or comes from another rdma-core.",
                checks: &["IBV_SHOW_WARNINGS=1 ibv_devices"],
                remedy: "Install ibverbs-providers (Debian) or libibverbs (RHEL), from the same source as the library.",
                ..family("Set-up")
            },
            Self::AbiMismatch => Article {
                meaning: "The provider library and the kernel driver speak different versions.",
                reasons: "The library is much older or newer than the kernel; a container mixes vendor and distribution parts.",
                checks: &["cat /sys/class/infiniband_verbs/*/abi_version"],
                remedy: "Install the rdma-core that matches the kernel's driver.",
                ..family("Set-up")
            },
            Self::ModuleMissing => Article {
                meaning: "A module that RDMA needs is absent or may not load.",
                reasons: "It is not installed, is blacklisted or overridden; a vendor OFED was installed without its NFS or NVMe package.",
                checks: &["rdmatrace doctor", "modprobe -v -n rpcrdma, or the module in question"],
                remedy: "Install the module (with MLNX_OFED: mlnx-nfsrdma), or remove its override from /etc/modprobe.d; then load it.",
                ..family("Set-up")
            },
            Self::ModuleMismatch => Article {
                meaning: "A module was built against another RDMA stack than the one that runs.",
                reasons: "A vendor OFED is mixed with the distribution's modules.",
                checks: &["rdmatrace doctor"],
                remedy: "Rebuild the module against the running stack, or use one stack throughout.",
                ..family("Set-up")
            },
            Self::MemlockLimit => Article {
                meaning: "Registering memory would pass the locked-memory limit.",
                reasons: "The default limit is small, and services, batch jobs and containers do not inherit a shell's.",
                checks: &["grep 'locked memory' /proc/{pid}/limits"],
                remedy: "Raise it: ulimit -l unlimited, LimitMEMLOCK=infinity in a unit, or --ulimit memlock=-1 for a container.",
                ..family("Set-up")
            },
            Self::MemoryPressure => Article {
                meaning: "The kernel could not allocate memory for RDMA.",
                reasons: "Memory is short, or too fragmented for a large contiguous block.",
                checks: &["cat /proc/buddyinfo"],
                remedy: "Raise vm.min_free_kbytes. For IPoIB, use datagram mode or a smaller MTU.",
                ..family("Set-up")
            },
            Self::ResourceLimit => Article {
                meaning: "The device or a cgroup has no more of something.",
                reasons: "QPs, CQs or regions leak; a queue is larger than the device allows; the rdma cgroup sets a limit.",
                checks: &["rdma resource show; ibv_devinfo -v -d {device} | grep max_"],
                remedy: "Find the owner that holds too many, or ask for less.",
                ..family("Set-up")
            },
            Self::TcpFallback => Article {
                meaning: "Traffic that was meant for RDMA goes over TCP.",
                reasons: "An NFSv4 mount shares an existing TCP connection to its server; a program found no usable device.",
                checks: &["rdmatrace status"],
                remedy: "For NFS, unmount every TCP mount of that server, then mount with RDMA first. Otherwise run rdmatrace doctor.",
                severity: Severity::Warning,
                ..family("Set-up")
            },
            Self::GpuDirectSlow => Article {
                meaning: "Traffic between an adapter and a GPU takes a detour through the CPU, which is slow or fails.",
                reasons: "ACS is on in a PCIe switch; the IOMMU translates the adapter's addresses.",
                checks: &["lspci -vv | grep ACSCtl; cat /proc/cmdline"],
                remedy: "Unless the host runs virtual machines, which need both: turn ACS off in the firmware's set-up, and boot with iommu=pt.",
                severity: Severity::Warning,
                ..family("Set-up")
            },
            Self::Unknown => Article {
                meaning: "An RDMA operation failed, and the evidence does not say why.",
                reasons: "The program logs no status or error number, or words it in a way that rdmatrace does not know.",
                checks: &[
                    "rdmatrace doctor; dmesg | tail -50",
                    "rdmatrace watch, while it happens again",
                ],
                remedy: "Look for an earlier error in this log and in the peer's.",
                severity: Severity::Warning,
                ..family("Unknown")
            },
            Self::Harmless => Article {
                meaning: "It looks alarming and is harmless.",
                reasons: "Clean disconnects and idle closes use the words of errors.",
                checks: &[],
                remedy: "Nothing needs doing.",
                severity: Severity::Info,
                ..family("Harmless")
            },
        }
    }
}
