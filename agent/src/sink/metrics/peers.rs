//! The metrics from which a fleet's rules find the host or port that is at fault.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::page::Page;
use crate::model::*;
use crate::sink::addresses::OwnAddresses;

/// The most series of blamed peers, and of peers that are heard from. Each has a count of all beside it.
const SERIES_LIMIT: usize = 16;
/// A peer is heard from for this long after it answered.
const HEARD_FOR: Duration = Duration::from_secs(15);
const HEARD_LIMIT: usize = 16_384;
/// Of one incident's further peers. Two show that the fault is not one peer's, and leave room for other rails.
const PEERS_A_RAIL: usize = 2;

#[derive(Default)]
pub struct Peers {
    pub host: String,
    own: OwnAddresses,
    /// The open incidents that are not muted, by id.
    incidents: BTreeMap<String, (Cause, Subject)>,
    /// One incident holds all the peers that a job lost. These are from its events, each with its rail.
    lost: BTreeMap<String, BTreeMap<Peer, String>>,
    /// When each answered, and on which rail.
    heard: BTreeMap<Peer, (Mono, String)>,
}

impl Peers {
    pub fn observe(&mut self, entry: &Entry, is_muted: bool) {
        let now = entry.at.mono;
        self.own.note(entry);
        let has_answered = match &entry.event {
            Event::NfsActivity(activity) => activity.total().operations > 0,
            Event::CmEvent(notice) => notice.event == CmEvent::ESTABLISHED,
            _ => false,
        };
        if has_answered && self.heard.len() < HEARD_LIMIT {
            let heard = |peer: Peer| (peer.host(), (now, rail(&entry.subject)));
            self.heard.extend(entry.subject.peer.map(heard));
        }
        match (&entry.event, entry.incident.clone()) {
            (Event::Tick, _) => {
                self.heard.retain(|_, (when, _)| now.since(*when) < HEARD_FOR);
                self.lost.retain(|id, _| self.incidents.contains_key(id));
            }
            (Event::CompletionError(_) | Event::QpListed(_), Some(id)) => {
                let (lost, rail) = (self.lost.entry(id).or_default(), rail(&entry.subject));
                if lost.values().filter(|known| **known == rail).count() < PEERS_A_RAIL {
                    lost.extend(entry.subject.peer.map(|peer| (peer.host(), rail)));
                }
            }
            (Event::IncidentOpened(verdict) | Event::IncidentUpdated(verdict), Some(id))
                if !is_muted =>
            {
                self.incidents.insert(id, (verdict.cause, entry.subject.clone()));
            }
            (event, Some(id)) if event.verdict().is_some() => _ = self.incidents.remove(&id),
            _ => {}
        }
    }

    pub fn write(&self, page: &mut Page) {
        let host = || self.host.clone();
        page.metric(
            "address_info",
            "1 for each address, GID and LID of this host, as others name it in their label peer.",
            ["peer", "host", "rail"],
            self.own.iter().map(|(name, port)| ([name.to_string(), host(), port.to_string()], 1)),
        );
        let blames = self.blames();
        let blamed: BTreeSet<Peer> = blames.iter().map(|(peer, ..)| *peer).collect();
        page.single(
            "peers_blamed",
            "How many peers the open incidents blame, muted ones aside.",
            blamed.len() as u64,
        );
        page.metric(
            "peer_blamed",
            "1 for each of the first 16 of them. The host and the rail are this agent's.",
            ["peer", "cause", "host", "rail"],
            blames.iter().take(SERIES_LIMIT).map(|(peer, cause, rail)| {
                ([peer.to_string(), cause.to_string(), host(), rail.clone()], 1)
            }),
        );
        let heard = || self.heard.iter().filter(|(peer, _)| !blamed.contains(peer));
        page.single(
            "peers_heard",
            "How many other peers answered an NFS request or made a connection in the last 15 s.",
            heard().count() as u64,
        );
        page.metric(
            "peer_heard",
            "1 for each of the first 16 of them.",
            ["peer", "rail"],
            heard()
                .take(SERIES_LIMIT)
                .map(|(peer, (_, rail))| ([peer.to_string(), rail.clone()], 1)),
        );
        let outages = self.incidents.values().filter(|(cause, _)| cause.cuts_a_port_off());
        let faults: BTreeSet<[String; 3]> = outages
            .flat_map(|(cause, it)| {
                self.rails(it).into_iter().map(move |rail| [host(), rail, cause.to_string()])
            })
            .collect();
        page.metric(
            "rail_fault",
            "1 for each port that an open incident shows to be out of order, muted ones aside.",
            ["host", "rail", "cause"],
            faults.into_iter().map(|labels| (labels, 1)),
        );
    }

    /// Each peer once, with its cause and rail. Those that the incidents are named after come first.
    fn blames(&self) -> Vec<(Peer, Cause, String)> {
        let incidents = || self.incidents.iter().filter(|(_, (cause, _))| cause.blames_the_peer());
        let named =
            incidents().filter_map(|(_, (cause, it))| Some((it.peer?.host(), *cause, rail(it))));
        let further =
            incidents().filter(|(_, (_, it))| it.peer.is_some()).flat_map(|(id, (cause, _))| {
                self.lost
                    .get(id)
                    .into_iter()
                    .flatten()
                    .map(|(peer, rail)| (*peer, *cause, rail.clone()))
            });
        let mut seen = BTreeSet::new();
        named.chain(further).filter(|(peer, ..)| seen.insert(*peer)).collect()
    }

    /// A device's fault is that of all its ports.
    fn rails(&self, subject: &Subject) -> Vec<String> {
        let whole = subject.device.as_ref().filter(|device| device.port.is_none());
        let ports =
            self.own.iter().filter(|(_, port)| whole.is_some_and(|it| it.name == port.name));
        let ports = Vec::from_iter(ports.map(|(_, port)| port.to_string()));
        if ports.is_empty() { vec![rail(subject)] } else { ports }
    }
}

fn rail(subject: &Subject) -> String {
    subject.device.as_ref().map(Device::to_string).unwrap_or_default()
}
