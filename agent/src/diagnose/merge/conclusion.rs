//! One conclusion from both sides: what a blamed host's own recording shows for that time.

use super::host_log::{Fault, HostLog, Run};
use super::{Clocks, Links};
use crate::model::recording::{Conclusion, PeerState};
use crate::model::{Cause, Entry, Event, Peer, ProcessCondition, Severity, Subject, Time};

/// A host notices that its peer is gone up to this long afterwards: NFS times out after a minute.
const NOTICING_US: i64 = 150_000_000;
/// For clocks that could not be compared, and for a peer that notices its own fault later.
const SLACK_US: i64 = 15_000_000;

/// The first incident that blames a peer.
pub struct Complaint {
    pub host: String,
    /// On the common clock.
    pub began: Time,
    pub cause: Cause,
    pub subject: Subject,
}

struct Comparison<'a> {
    complaint: &'a Complaint,
    peer_host: &'a str,
    log: &'a HostLog,
    links: &'a Links,
    clocks: &'a Clocks,
}

/// The line, if the peer was recorded at that time.
pub fn line(complaint: &Complaint, time: Time, links: &Links, clocks: &Clocks) -> Option<Entry> {
    let peer = complaint.subject.peer?.host();
    let (peer_host, log) = links.log_of(peer).filter(|(host, _)| *host != complaint.host)?;
    let (peer_state, text) = Comparison { complaint, peer_host, log, links, clocks }.conclude()?;
    let Complaint { host, cause, began, .. } = complaint;
    let message =
        format!("Conclusion: {host} reported {cause} for {peer_host} at {:.0}. {text}", began.0);
    let conclusion = Conclusion { cause: *cause, peer_host: peer_host.to_owned(), peer_state };
    let event = Event::MergeConclusion(conclusion);
    Some(super::entry(time, Severity::Warning, message, Subject::of_peer(peer), event))
}

impl Comparison<'_> {
    fn conclude(&self) -> Option<(PeerState, String)> {
        let Self { peer_host, complaint, .. } = self;
        let mut runs: Vec<&Run> = self.log.runs.values().collect();
        runs.sort_by_key(|run| run.first);
        let is_reboot = |pair: &&[&Run]| {
            pair[0].boot_id.as_ref().zip(pair[1].boot_id.as_ref()).is_some_and(|(a, b)| a != b)
                && self.overlaps(pair[0].last, Some(pair[1].first))
        };
        if let Some([before, after]) = runs.windows(2).find(is_reboot) {
            let (down, up) = (self.time(before.last), self.time(after.first));
            let text = format!(
                "{peer_host} rebooted: it was last recorded at {down}, and again from {up}."
            );
            return Some((PeerState::Rebooted, text));
        }
        let faults = || self.log.faults.values().filter(|it| self.overlaps(it.began, it.ended));
        if let Some(Fault { cause, message, .. }) = faults().find(|it| self.is_own(it)) {
            let text =
                format!("The fault was on {peer_host}, which reported {cause}: \"{message}\"");
            return Some((PeerState::Faulty, text));
        }
        if let Some(found) = self.process() {
            return Some(found);
        }
        // An agent that runs on after that time was not cut short by the fault.
        let run = runs.iter().rfind(|run| self.since(run.first) <= 0)?;
        if self.since(run.last) < -NOTICING_US || (run.was_stopped && self.since(run.last) < 0) {
            return None;
        } else if self.since(run.last) < 0 {
            let text = format!(
                "The recording of {peer_host} breaks off at {}, as when a host crashes or loses power.",
                self.time(run.last)
            );
            return run.has_ticks.then_some((PeerState::Silent, text));
        }
        let text = match faults().find(|it| self.is_the_complainer(it.subject.peer)) {
            // Two hosts that blame each other get one line, from the side that noticed first.
            Some(other) if (self.since(other.began), *peer_host) < (0, &*complaint.host) => {
                return None;
            }
            Some(Fault { cause, .. }) => format!(
                "{peer_host} was running, and reported {cause} in return. That points to the path between them."
            ),
            None => format!("{peer_host} was running, and reported no fault of its own."),
        };
        Some((PeerState::Running, text))
    }

    /// Whether the fault is the peer's own, and of a kind that others would feel.
    fn is_own(&self, Fault { cause, subject, .. }: &Fault) -> bool {
        let is_receiver = *cause == Cause::ReceiverNotReady && self.is_the_complainer(subject.peer);
        cause.cuts_a_port_off()
            || is_receiver
            || (subject.peer.is_none() && subject.module() == Some("nfsd"))
    }

    /// The last process there that ended or was stopped, if a program complains and that may be its peer.
    fn process(&self) -> Option<(PeerState, String)> {
        self.complaint.subject.pid()?;
        let ((time, _), (subject, condition)) =
            self.log.processes.iter().rfind(|((time, _), (subject, _))| {
                self.overlaps(*time, Some(*time))
                    && (subject.peer.is_none() || self.is_the_complainer(subject.peer))
            })?;
        let (state, what) = match condition {
            ProcessCondition::Stopped => (PeerState::ProcessStopped, "was stopped"),
            _ => (PeerState::ProcessEnded, "had ended"),
        };
        let (host, owner, time) = (self.peer_host, subject.owner.as_ref()?, self.time(*time));
        Some((
            state,
            format!("{host} was running, and its RDMA process ({owner}) {what} at {time}."),
        ))
    }

    fn is_the_complainer(&self, peer: Option<Peer>) -> bool {
        peer.and_then(|peer| self.links.host_of(peer)) == Some(&self.complaint.host)
    }

    /// Whether a span on the peer's clock is near enough to the complaint to be its reason.
    fn overlaps(&self, start: Time, end: Option<Time>) -> bool {
        self.since(start) <= SLACK_US && end.is_none_or(|end| self.since(end) >= -NOTICING_US)
    }

    /// The microseconds from the complaint to a time on the peer's clock.
    fn since(&self, time: Time) -> i64 {
        self.clocks.common_time(self.peer_host, time).micros() - self.complaint.began.micros()
    }

    fn time(&self, time: Time) -> String {
        format!("{:.0}", self.clocks.common_time(self.peer_host, time).0)
    }
}
