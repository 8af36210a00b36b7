//! Many hosts that blame one peer at one time have one fault. It gets one `merge.blame` line, and
//! one `merge.conclusion` if the peer was recorded too.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use super::conclusion::{self, Complaint};
use super::{Clocks, Links};
use crate::model::recording::Blame;
use crate::model::{Cause, Entry, Event, Origin, Peer, Severity, Subject, Time};

/// Hosts notice at different times: an idle mount notices nothing until it is used.
const QUIET_US: i64 = 300_000_000;
const NAMED_HOSTS: usize = 8;

/// An incident: its host, and its id.
type Member = (String, String);

struct Group {
    /// Of the first incident, which text shows in full.
    origin: Arc<Origin>,
    first: Complaint,
    latest: Time,
    severity: Severity,
    members: BTreeMap<Member, Cause>,
}

#[derive(Default)]
pub struct Blames {
    groups: BTreeMap<Peer, Group>,
    /// The open incidents that have joined a group, and those of them that only repeat its first.
    joined: HashSet<Member>,
    repeats: HashSet<Member>,
    /// No group is complete before this, in microseconds.
    next_due: i64,
}

impl Blames {
    /// Says whether the entry only repeats what another host has said of the same peer.
    pub fn note(&mut self, origin: &Arc<Origin>, entry: &Entry) -> bool {
        let (Some(verdict), Some(id)) = (entry.event.verdict(), &entry.incident) else {
            return false;
        };
        let member = (origin.host.clone(), id.clone());
        if matches!(entry.event, Event::IncidentResolved(_)) {
            self.joined.remove(&member);
            return self.repeats.remove(&member);
        }
        let Some(peer) = entry.subject.peer.map(Peer::host) else { return false };
        if !verdict.cause.blames_the_peer() {
            self.groups.get_mut(&peer).map(|group| group.members.remove(&member));
            self.repeats.remove(&member);
        } else if self.joined.insert(member.clone()) {
            let group = self.groups.entry(peer).or_insert_with(|| Group {
                origin: origin.clone(),
                first: Complaint {
                    host: origin.host.clone(),
                    began: entry.at.time,
                    cause: verdict.cause,
                    subject: entry.subject.clone(),
                },
                latest: entry.at.time,
                severity: entry.severity,
                members: BTreeMap::new(),
            });
            if group.origin.host != origin.host && matches!(entry.event, Event::IncidentOpened(_)) {
                self.repeats.insert(member.clone());
            }
            group.latest = entry.at.time;
            group.members.insert(member.clone(), verdict.cause);
        }
        if let Some(group) = self.groups.get_mut(&peer)
            && let Some(cause) = group.members.get_mut(&member)
        {
            (*cause, group.severity) = (verdict.cause, group.severity.max(entry.severity));
            if origin.host == group.first.host {
                group.first.cause = verdict.cause;
            }
        }
        self.repeats.contains(&member)
    }

    /// A line for each peer that several hosts blame and that none has joined for a while by `now`.
    /// With no `now`, the input is over.
    pub fn conclude(&mut self, now: Option<Time>, links: &Links) -> Vec<(Arc<Origin>, Entry)> {
        self.conclude_on(&links.clocks(), now, links)
    }

    /// The same for a caller that has the clocks of `links` at hand.
    pub(crate) fn conclude_on(
        &mut self,
        clocks: &Clocks,
        now: Option<Time>,
        links: &Links,
    ) -> Vec<(Arc<Origin>, Entry)> {
        if let Some(now) = now {
            if self.groups.is_empty() || now.micros() < self.next_due {
                return Vec::new();
            }
            self.next_due = now.micros() + QUIET_US / 10;
        }
        let is_over = |_: &Peer, group: &mut Group| {
            now.is_none_or(|now| now.micros() - group.latest.micros() > QUIET_US)
        };
        let lines = |(peer, group): (Peer, Group)| {
            let complaint = Some(&group.first).filter(|_| !group.members.is_empty());
            let conclusion =
                complaint.and_then(|it| conclusion::line(it, group.latest, links, clocks));
            let lines = group.line(peer, links).into_iter().chain(conclusion);
            lines.map(move |line| (group.origin.clone(), line))
        };
        self.groups.extract_if(.., is_over).flat_map(lines).collect()
    }
}

impl Group {
    fn line(&self, peer: Peer, links: &Links) -> Option<Entry> {
        let hosts: BTreeSet<&String> = self.members.keys().map(|(host, _)| host).collect();
        if hosts.iter().all(|host| **host == self.origin.host) {
            return None;
        }
        let mut votes = BTreeMap::new();
        self.members.values().for_each(|cause| *votes.entry(*cause).or_insert(0) += 1);
        let (&cause, _) = votes.iter().rev().max_by_key(|(_, votes)| **votes)?;
        let blamed_by: Vec<String> =
            hosts.iter().take(NAMED_HOSTS).map(|&host| host.clone()).collect();
        let peer_host = links.host_of(peer).map(str::to_owned);
        let message = format!(
            "{} {} {peer}{}, {}as {cause}: {}{}. Look at that peer and its link first.",
            hosts.len(),
            if hosts.len() == 1 { "host blames" } else { "hosts blame" },
            peer_host.as_ref().map(|host| format!(" ({host})")).unwrap_or_default(),
            if votes.len() > 1 { "mostly " } else { "" },
            blamed_by.join(", "),
            if hosts.len() > NAMED_HOSTS { " and others" } else { "" },
        );
        let blame = Blame { cause, blamed_by, blaming_hosts: hosts.len() as u64, peer_host };
        Some(super::entry(
            self.latest,
            self.severity,
            message,
            Subject::of_peer(peer),
            Event::MergeBlame(blame),
        ))
    }
}
