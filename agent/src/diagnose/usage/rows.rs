//! Folds QPs, rdma_cm ids, sockets and mounts into a row for each owner and peer.

use std::collections::{BTreeMap, HashSet};

use crate::knowledge::consumers;
use crate::model::usage::{Program, User};
use crate::model::{CmState, Device, Listing, Name, Owner, Peer, Subject, Transport};

/// What makes a row.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    owner: Option<Owner>,
    transport: Transport,
    device: Option<(Name, Option<u32>)>,
    listening: bool,
    local: Option<Peer>,
    peer: Option<Peer>,
}

impl Key {
    fn rdma(subject: &Subject, local: Option<Peer>, listening: bool) -> Self {
        let device = subject.device.as_ref().map(|device| (device.name.clone(), device.port));
        Self {
            owner: subject.owner.clone(),
            transport: Transport::Rdma,
            device,
            listening,
            local,
            peer: subject.peer,
        }
    }

    /// Leaves out the end whose port is arbitrary, so that many connections to one service are one row.
    fn folded(mut self, listeners: &HashSet<(Transport, u16)>) -> Self {
        let accepted = self
            .local
            .and_then(|local| local.port)
            .is_some_and(|port| listeners.contains(&(self.transport, port)));
        match (self.listening, accepted) {
            (true, _) => {}
            (false, true) => self.peer = self.peer.map(Peer::host),
            (false, false) => self.local = None,
        }
        self
    }
}

pub fn connections(listing: &Listing, programs: &[Program]) -> Vec<User> {
    fn id(subject: &Subject) -> Option<(&str, u32)> {
        subject.device_name().zip(subject.qp.map(|qp| qp.num))
    }
    let locals: BTreeMap<_, _> = listing
        .connections
        .iter()
        .filter_map(|(subject, cm)| Some((id(subject)?, cm.local?)))
        .collect();
    let qps = listing.consumers_qps().map(|(subject, qp)| {
        (
            Key::rdma(subject, id(subject).and_then(|id| locals.get(&id).copied()), false),
            Some(qp.state),
        )
    });
    // An id that has a QP is shown by that QP.
    let ids = listing.connections.iter().filter(|(subject, cm)| {
        cm.state == CmState::LISTEN || (subject.qp.is_none() && subject.peer.is_some())
    });
    let ids =
        ids.map(|(subject, cm)| (Key::rdma(subject, cm.local, cm.state == CmState::LISTEN), None));
    let sockets = programs.iter().flat_map(|program| {
        program.sockets.iter().flatten().map(|socket| {
            let (owner, local, peer) =
                (Some(program.owner.clone()), Some(socket.local), socket.peer);
            (
                Key {
                    owner,
                    transport: Transport::Tcp,
                    device: None,
                    listening: peer.is_none(),
                    local,
                    peer,
                },
                None,
            )
        })
    });
    let ends: Vec<_> = qps.chain(ids).chain(sockets).collect();
    let listeners = ends
        .iter()
        .filter(|(key, _)| key.listening)
        .filter_map(|(key, _)| Some((key.transport, key.local?.port?)))
        .collect();

    let mut rows = BTreeMap::new();
    for (key, state) in ends {
        let user = rows.entry(key.folded(&listeners)).or_insert_with_key(|key| {
            let device = key.device.as_ref().map(|(name, port)| Device::new(name, *port));
            let subject =
                Subject { device, peer: key.peer, owner: key.owner.clone(), ..Subject::default() };
            User {
                subject,
                transport: Some(key.transport),
                listening: key.listening,
                local: key.local,
                ..User::default()
            }
        });
        match (user.listening, user.transport) {
            (true, _) => {}
            (false, Some(Transport::Rdma)) => {
                *user.qps.get_or_insert(0) += u64::from(state.is_some())
            }
            (false, _) => *user.sockets.get_or_insert(0) += 1,
        }
        if let Some(state) = state {
            *user.qp_states.entry(state.to_string()).or_default() += 1;
        }
    }
    rows.into_values().collect()
}

/// Puts each NVMe controller beside the connections to its target, or in a row of its own.
pub fn add_controllers(users: &mut Vec<User>, listing: &Listing, sees_all: bool) {
    let connected = users.len();
    for (subject, controller) in &listing.controller_states {
        let controller_state = Some(controller.controller_state.clone());
        let is_alone = listing.controllers.iter().filter(|it| it.peer == subject.peer).count() == 1;
        let to_target = |user: &&mut User| {
            user.subject.module() == subject.module() && user.subject.peer == subject.peer
        };
        let mut is_shown = false;
        for user in users.iter_mut().take(connected).filter(to_target) {
            user.subject.mounts.extend_from_slice(&subject.mounts);
            if is_alone {
                user.subject.owner.clone_from(&subject.owner);
                user.controller_state.clone_from(&controller_state);
            }
            is_shown = is_alone || !controller.is_lost();
        }
        if !is_shown {
            let (subject, transport) = (subject.clone(), Some(Transport::Rdma));
            let qps = (sees_all && is_alone).then_some(0);
            users.push(User { subject, transport, qps, controller_state, ..User::default() });
        }
    }
}

/// Puts each mount beside the connections that carry it, or in a row of its own.
pub fn add_mounts(users: &mut Vec<User>, listing: &Listing, sees_all: bool) {
    let mut shared = BTreeMap::<_, Vec<String>>::new();
    for (subject, mount) in &listing.mounts {
        let key = (&mount.fs_type, subject.peer, mount.transport);
        shared.entry(key).or_default().extend_from_slice(&subject.mounts);
    }
    let connected = users.len();
    for ((fs_type, peer, transport), paths) in shared {
        let consumer = consumers::of_file_system(fs_type);
        let module = consumer.map_or(fs_type.as_str(), |consumer| consumer.module);
        let has_one_server = consumer.is_some_and(|consumer| consumer.has_one_server);
        let carries = |user: &&mut User| {
            let is_client =
                user.subject.module() == Some(module) && !user.listening && user.local.is_none();
            let to_server =
                !has_one_server || user.subject.addr() == peer.and_then(|peer| peer.addr);
            is_client && to_server && matches!(transport, Some(Transport::Rdma) | None)
        };
        let mut carried = false;
        for user in users.iter_mut().take(connected).filter(carries) {
            user.subject.mounts.extend_from_slice(&paths);
            user.fs_type = Some(fs_type.clone());
            carried = true;
        }
        if !carried {
            let is_rdma = transport == Some(Transport::Rdma);
            let owner = Some(Owner::of_module(if is_rdma {
                module
            } else {
                fs_type.trim_end_matches('4')
            }));
            let subject = Subject { peer, owner, mounts: paths, ..Subject::default() };
            let qps = (sees_all
                && (is_rdma || (transport.is_none() && !fs_type.starts_with("fuse"))))
            .then_some(0);
            users.push(User {
                subject,
                transport,
                fs_type: Some(fs_type.clone()),
                qps,
                ..User::default()
            });
        }
    }
}
