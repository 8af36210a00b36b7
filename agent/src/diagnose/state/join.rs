//! Completes an observation with the device, QP, peer, owner and mounts that are known to go with it.

use super::{HostState, QpId, begins_a_qp};
use crate::knowledge::consumers::{self, NFS, NVME};
use crate::knowledge::kernel_log;
use crate::model::*;

impl HostState {
    pub fn join(&self, Entry { at, subject, event, .. }: &mut Entry) {
        match event {
            Event::CompletionError(_) | Event::Async(_) => self.join_by_process(subject),
            // Without rdma_cm's layout, a CM event names only its peer.
            Event::CmEvent(_) if subject.owner.is_none() => self.join_by_peer(subject),
            Event::NfsQueue(_)
            | Event::NfsActivity(_)
            | Event::NfsTransport(_)
            | Event::NfsdError(_)
            | Event::NvmeController(_) => self.join_by_peer(subject),
            Event::KernelLog(line) => {
                let claim = kernel_log::meaning(&line.text.to_ascii_lowercase());
                line.suggests = claim.map(|claim| claim.reading.cause);
            }
            _ => {}
        }
        if let Some(qp) = self.qp(subject).filter(|qp| !begins_a_qp(event, qp)) {
            subject.fill_from(&qp.subject);
            match event {
                Event::QpState(transition) => {
                    transition.old_state = transition.old_state.or(qp.state)
                }
                Event::CompletionError(completion) => {
                    completion.draining |= qp.drained.is_some_and(|asked| asked < at.mono)
                }
                _ => {}
            }
        }
        self.complete(subject);
    }

    /// Adds the device's details, and what depends on the peer.
    pub fn complete(&self, subject: &mut Subject) {
        if let Some(device) = &mut subject.device
            && let Some(info) = self.devices.get(&*device.name)
        {
            let port = info.port(device.port);
            let uses_a_port = subject.qp.is_some() || subject.peer.is_some();
            device.driver = device.driver.take().or_else(|| info.driver.as_ref().map(Name::from));
            device.netdev = device.netdev.take().or_else(|| port?.netdev.as_ref().map(Name::from));
            device.port = device.port.or(port.filter(|_| uses_a_port).map(|port| port.port));
        }
        let Some(service) = subject.endpoint() else { return };
        if subject.owner.is_none() && self.rdma_mounts.contains_key(&service) {
            subject.owner = Some(Owner::of_module(NFS.module));
        }
        let Some(consumer) = subject.module().and_then(consumers::of_module) else { return };
        if consumer.module == NVME.module {
            self.controllers_of(service).take(1).for_each(|known| subject.fill_from(known));
        } else if subject.mounts.is_empty() && consumer.port.is_some() {
            subject.mounts =
                self.rdma_mounts.get(&service).into_iter().flatten().cloned().collect();
        } else if subject.mounts.is_empty() && !consumer.file_systems.is_empty() {
            let uses_it = |(mount, info): &(Subject, MountInfo)| {
                let is_elsewhere = mount.addr().is_some_and(|server| server != service.ip());
                consumer.carries(info) && !(consumer.has_one_server && is_elsewhere)
            };
            let mounts = self.mounts.iter().filter(|(_, mount)| uses_it(mount));
            subject.mounts = mounts.map(|(path, _)| path.clone()).collect();
        }
    }

    fn join_by_peer(&self, subject: &mut Subject) {
        if let Some((_, latest)) = subject.endpoint().and_then(|peer| self.connections.get(&peer)) {
            subject.fill_from(latest);
        }
    }

    /// A program's completion names no device, and a status that it prints not even a QP.
    fn join_by_process(&self, subject: &mut Subject) {
        let Some(pid) = subject.pid() else { return };
        if let (Some(qp), None) = (subject.qp, &subject.device) {
            let own = self.qps_of.get(&pid);
            let has_it = |name: &&String| {
                own.is_some_and(|own| own.contains(&QpId::new(name, qp.num, None)))
            };
            // Equal adapters give out equal numbers, so a job may have this one on several rails.
            if let [only] = self.devices.keys().filter(has_it).collect::<Vec<_>>()[..] {
                subject.device = Some(Device::new(only, None));
            }
        } else if subject.qp.is_none() {
            let connected = self.qps_of(pid).filter(|qp| !qp.never_connected);
            subject.fill_from(&common_to(connected.map(|qp| &qp.subject)));
        }
    }
}

/// What all of `subjects` agree on. The first rank of a job stands for the others.
pub fn common_to<'a>(mut subjects: impl Iterator<Item = &'a Subject>) -> Subject {
    let first = subjects.next().cloned().unwrap_or_default();
    let is_one_job =
        |a: &Owner, b: &Owner| a == b || (a.workload().is_some() && a.workload() == b.workload());
    subjects.fold(first, |common, other| Subject {
        device: common.device.filter(|device| other.device.as_ref() == Some(device)),
        qp: None,
        peer: match (common.peer, other.peer) {
            (Some(a), Some(b)) if a == b => Some(a),
            (Some(a), Some(b)) if a.host() == b.host() => Some(a.host()),
            _ => None,
        },
        owner: common
            .owner
            .filter(|own| other.owner.as_ref().is_some_and(|other| is_one_job(own, other))),
        mounts: if common.mounts == other.mounts { common.mounts } else { Vec::new() },
    })
}
