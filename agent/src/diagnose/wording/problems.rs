//! What is wrong, in words. Most are clauses, which follow the name of the victim.

use super::phrases::{list_of, size};
use super::{Description, logs, mounts, probes, slowness};
use crate::diagnose::incidents::Incident;
use crate::diagnose::problem::{GidFamily, GidFault, Problem};
use crate::diagnose::signal::Signal;
use crate::model::*;

pub fn describe(problem: &Problem, signal: &Signal, incident: &Incident) -> Description {
    let subject = &signal.subject;
    let peer = subject.peer.unwrap_or_default();
    let host = subject.peer.map_or("its peer".to_owned(), |peer| peer.host().to_string());
    let port = subject.device.as_ref().map(Device::to_string).unwrap_or_default();
    let device =
        subject.device_name().map_or("an adapter".to_owned(), |name| format!("device {name}"));
    let clause = match problem {
        Problem::None => String::new(),
        Problem::Restored(saved) => {
            let is_clause = !saved.problem.ends_with('.');
            let description = Description::sentence(&saved.problem);
            return Description { is_clause, ..description }.advising(&saved.verdict.next_steps);
        }
        Problem::OneOf(problem, owners) => {
            let mut description = describe(problem, signal, incident);
            description.text += "; the port's counters do not say whose it is";
            if !owners.is_empty() {
                description.text +=
                    &format!(": one of {}", list_of(owners.iter().map(|it| format!("({it})"))));
            }
            return description;
        }

        Problem::Status(status) => status.meaning().into(),
        Problem::QpEvent(event) => event.meaning().into(),
        Problem::PeerStoppedAcknowledging => format!("{host} stopped acknowledging"),
        Problem::BrokenWithoutDisconnect => {
            format!("the connection with {peer} broke, with no disconnect")
        }
        Problem::NoKeepAlive => {
            format!("{host} stopped sending keep-alives, so its connections were closed")
        }
        Problem::FirstErrorUnseen => "its QP failed, and the first error was not seen".into(),
        Problem::RequestFailed => "a request failed".into(),
        Problem::EndlessRetries => {
            format!("packets to {host} are sent again and again, and nothing comes back")
        }
        Problem::PeerHasNoReceive => {
            format!("{host} has no receive posted, and the send is retried without end")
        }
        Problem::NoReceivePosted => {
            format!("it has no receive posted for what {host} keeps sending")
        }
        Problem::ReceiverIsStopped => {
            let text = format!(
                "it is stopped, by a signal or a debugger, so what {host} sends has to wait"
            );
            let pid = subject.pid().unwrap_or_default();
            return Description::clause(text)
                .advising([format!("kill -CONT {pid}, or let it go on in the debugger")]);
        }
        Problem::OnlyProgramIsSilent => {
            let text = format!(
                "{host} answers, and its end of this connection does not: its program may have ended"
            );
            return Description::clause(text).advising([
                format!("On {host}: rdmatrace status, to see whether its program still runs; if not, read its log"),
                "If it has ended, end this program too: its sends will never complete.".to_owned(),
            ]);
        }
        Problem::SendsAfterDisconnect => {
            let text = format!(
                "the program on {host} closed the connection or exited, and this one still sends to it"
            );
            return Description::clause(text).advising([
                format!("On {host}: see why its program ended. The host itself answered."),
                "End this program: its sends will never complete.".to_owned(),
            ]);
        }
        Problem::RetriesBesideTraffic => format!(
            "port {port} sends packets again and again beside other traffic, as when {host} is gone"
        ),
        Problem::PacketsRepeated => {
            format!("packets to or from {host} are lost, and have to be sent again")
        }
        Problem::KeepsBreaking(times) => {
            let text = format!(
                "the connection with {host} broke {times} times in a minute, and each time came back at once"
            );
            if signal.cause() == Cause::PacketLoss {
                text + ": the host is up, and the path loses packets"
            } else {
                text
            }
        }
        Problem::NothingCanBeSent => {
            let text =
                format!("port {port} can send nothing, because its switch has no room for packets");
            return Description::clause(text).advising([
                "ibqueryerrors --data, for the ports whose PortXmitWait rises",
                "Find the host or switch port that has stopped taking packets; all that send towards it wait.",
            ]);
        }

        Problem::QpNotCreated(errno) => format!("it could not create a QP: {}", errno.meaning()),
        Problem::QpNotModified(_, Errno::ETIMEDOUT) | Problem::AhNotCreated(Errno::ETIMEDOUT) => {
            format!("nobody answers for the address of {host}")
        }
        Problem::QpNotModified(_, Errno::ENETUNREACH) => {
            format!("there is no route to {host} from the chosen GID")
        }
        Problem::QpNotModified(Some(state), errno) => {
            format!("its QP could not move to {state}: {}", errno.meaning())
        }
        Problem::QpNotModified(None, errno) => {
            format!("it could not modify a QP: {}", errno.meaning())
        }
        Problem::AhNotCreated(errno) => {
            format!("it could not create an address handle for {host}: {}", errno.meaning())
        }
        Problem::OverMemlock { bytes, locked, limit } => {
            let [bytes, locked, limit] = [*bytes, *locked, *limit].map(size);
            format!("registering {bytes} with {locked} locked already passes its limit of {limit}")
        }
        Problem::NotRegistered { bytes, errno } => {
            format!("it could not register {} of memory: {}", size(*bytes), errno.meaning())
        }
        Problem::BadGid(fault, None) => gid_fault(fault),
        Problem::BadGid(fault, Some(better)) => {
            format!(
                "{}; index {} holds {}",
                gid_fault(fault),
                better.index,
                better.gid.to_canonical()
            )
        }
        Problem::RoutedThrough(routed) => {
            format!("it uses {device}, and {peer} is reached through {routed}")
        }

        Problem::Rejected(Some(RejectReason::TIMEOUT)) => {
            format!("{peer} gave up waiting for the connection to be set up")
        }
        Problem::Rejected(reason) => {
            format!(
                "{peer} rejected the connection: {}",
                reason.map_or("it gave no reason", RejectReason::meaning)
            )
        }
        Problem::NotConnected(CmEvent::ADDR_ERROR, Some(Errno::ETIMEDOUT)) => {
            format!("nobody answers for the address {host}")
        }
        Problem::NotConnected(CmEvent::ROUTE_ERROR, Some(Errno::EINVAL)) => {
            format!("the subnet manager knows no path to {host}, as when that host is off")
        }
        Problem::NotConnected(CmEvent::UNREACHABLE, _) => {
            format!("{peer} never answered the connection request")
        }
        Problem::NotConnected(event, _) => format!("cannot connect to {peer}: {}", event.meaning()),
        Problem::CallFailed(CmFunction::CreateQp, errno) => {
            format!("no QP could be made for {peer}: {}", errno.meaning())
        }
        Problem::CallFailed(_, errno) => format!("cannot connect to {peer}: {}", errno.meaning()),
        Problem::CannotListen(local) => {
            format!("it cannot listen on {local}, an address with no RDMA device")
        }
        Problem::PeerNoLongerResolves => {
            format!("{host} no longer answers on the local network (ARP)")
        }
        Problem::ServiceAcceptsNothing => {
            format!("the host of {peer} is alive, and its service accepts no connection")
        }
        Problem::NoDeviceForPeer { host_has_none: true } => {
            format!("there is no RDMA device for {peer}")
        }
        Problem::NoDeviceForPeer { .. } => {
            format!("{host} is reached by an interface that has no RDMA device")
        }
        Problem::NfsdLacksModule { port } => {
            format!(
                "nfsd cannot listen on RDMA port {port}, because the rpcrdma module did not load"
            )
        }
        Problem::NfsdLacksDevice { port } => {
            format!("nfsd listens on RDMA port {port}, with no device behind it")
        }

        Problem::OwnPortIsDown => "its port is not up".into(),
        Problem::HostHasNoDevice => "this host has no RDMA device".into(),
        Problem::ServerAliveAndSilent => {
            "its server is alive, and leaves requests unanswered".into()
        }
        Problem::ServerSilent => "its server does not answer, and RDMA reports no error".into(),
        Problem::SilentOnLossyPort => {
            format!(
                "its server does not answer, and port {port} is losing packets, which may or may not be the reason"
            )
        }
        Problem::NfsdBlocked => {
            let text = "all its threads are blocked, so every client of this host waits";
            return Description::clause(text).advising([
                "cat /proc/$(pgrep -xn nfsd)/stack, which shows what they wait for",
                "Look at the exported storage. Restarting nfsd does not help while its threads are blocked.",
            ]);
        }
        Problem::Slow(slowdown) => return slowness::of_mount(*slowdown, &port),
        Problem::NfsdSlow { activity, usual, usual_threads } => {
            return slowness::of_nfsd(activity, *usual, *usual_threads);
        }
        Problem::CannotReconnect => {
            "the connection to its server is down, and attempts to reconnect get no answer".into()
        }
        Problem::TargetClosed => {
            return Description::clause("its target closed the connection").advising([
                format!("On {host}: check that the target's port still offers the subsystem"),
                "If not, offer it again. The controller then reconnects by itself.".to_owned(),
            ]);
        }
        Problem::TargetSilent => "its target stopped answering, and did not disconnect".into(),
        Problem::SharesTcp(mounts) => {
            format!("it asked for RDMA, and shares the TCP connection of {}", list_of(mounts))
        }

        Problem::PortNotActive(PortState::DOWN) => format!("port {port} is down"),
        Problem::PortNotActive(_) if signal.cause() == Cause::PortDown => {
            format!("port {port} has a link, and its driver has not activated it")
        }
        Problem::PortNotActive(_) => {
            format!("port {port} has a link, and no subnet manager has activated it")
        }
        Problem::PortFlaps(downs) => {
            format!("port {port} has gone down {downs} times in two minutes")
        }
        Problem::ManagementQpInError => {
            let text = format!(
                "QP 1 of {port} is in error, so nothing can connect although the port is up"
            );
            return Description::clause(text)
                .citing("qp.listed", "QP 1, which sets up connections, reads ERR");
        }
        Problem::LinkCountersRise => format!("port {port} {}", link_fault(signal.cause())),
        Problem::DeviceFailed => format!("{device} failed"),
        Problem::DeviceUnresponsive => {
            let text = format!("{device} does not answer");
            return Description::clause(text)
                .citing("agent.coverage", "a read of its state has not returned");
        }
        Problem::DeviceRemoved => format!("{device} was removed"),
        Problem::KernelLine(sentence) => as_clause(sentence),

        Problem::Probed(sentence) => as_clause(sentence),
        Problem::Setup(problem) => return super::setup::describe(problem, signal, incident),
        Problem::Probe(problem) => return probes::describe(problem, signal, incident),
        Problem::Mount(problem) => {
            return mounts::describe(problem, signal, incident, |it| {
                describe(it, signal, incident).text
            });
        }
        Problem::Logged(run) => return logs::describe(run, incident),
    };
    Description::clause(clause)
}

fn as_clause(sentence: &str) -> String {
    let clause = sentence.trim_end_matches('.');
    clause.strip_prefix("The ").map_or(clause.to_owned(), |rest| format!("the {rest}"))
}

fn link_fault(cause: Cause) -> &'static str {
    match cause {
        Cause::LinkFlapping => "keeps losing its link for a moment",
        Cause::Congestion => "keeps discarding packets",
        Cause::PkeyMismatch => "keeps dropping packets of a partition that it is not in",
        _ => "keeps receiving damaged packets",
    }
}

fn gid_fault(fault: &GidFault) -> String {
    let family = |gid| match GidFamily::of(gid) {
        GidFamily::Ipv4 => "IPv4",
        GidFamily::LinkLocal => "link-local",
        GidFamily::Ipv6 => "IPv6",
    };
    match *fault {
        GidFault::NoIndex => "it gave no GID index, which RoCE needs".into(),
        GidFault::EmptyIndex(index) => format!("its GID index {index} is empty"),
        GidFault::EmptyRemote => {
            "the peer sent it an empty GID: the peer's GID index is wrong".into()
        }
        GidFault::OtherFamily { local: Gid { index, gid, .. }, remote } => format!(
            "its GID index {index} is {} ({gid}), and the peer's GID is {} ({remote})",
            family(gid),
            family(remote)
        ),
    }
}
