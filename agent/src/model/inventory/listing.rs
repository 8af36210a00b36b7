//! One look at a host, sorted by kind.

use std::collections::BTreeMap;

use crate::model::*;

#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// By name.
    pub devices: Vec<DeviceInfo>,
    /// Every device has been looked at.
    pub counted: bool,
    pub qps: Vec<(Subject, QpInfo)>,
    pub connections: Vec<(Subject, CmInfo)>,
    pub mounts: Vec<(Subject, MountInfo)>,
    pub controllers: Vec<Subject>,
    pub controller_states: Vec<(Subject, Controller)>,
    /// Readings of the NFS queues, oldest first.
    pub nfs_queues: Vec<(Subject, NfsQueue)>,
    pub log: Vec<(Option<Time>, Subject, LogLine)>,
    /// The latest status of each source.
    pub coverage: BTreeMap<String, HookStatus>,
}

impl FromIterator<Observation> for Listing {
    fn from_iter<I: IntoIterator<Item = Observation>>(observations: I) -> Self {
        let mut listing = Self::default();
        for Observation { at, subject, event } in observations {
            match event {
                Event::DeviceState(device) => listing.devices.push(device),
                Event::DeviceCensus => listing.counted = true,
                Event::QpListed(qp) => listing.qps.push((subject, qp)),
                Event::CmListed(id) => listing.connections.push((subject, id)),
                Event::MountAdded(mount) => listing.mounts.push((subject, mount)),
                Event::NvmeController(controller) => {
                    listing.controllers.push(subject.clone());
                    listing.controller_states.push((subject, controller));
                }
                Event::NfsQueue(queue) => listing.nfs_queues.push((subject, queue)),
                Event::KernelLog(line) => {
                    listing.log.push((
                        Some(at.time).filter(|&time| time != Time::default()),
                        subject,
                        line,
                    ));
                }
                Event::AgentCoverage(report) => {
                    listing
                        .coverage
                        .extend(report.hooks.into_iter().map(|hook| (hook.name.clone(), hook)));
                }
                _ => {}
            }
        }
        listing.devices.sort_by(|a, b| a.name.cmp(&b.name));
        listing
    }
}

impl Listing {
    /// The sources that could not look.
    pub fn gaps(&self) -> impl Iterator<Item = &HookStatus> {
        self.coverage
            .values()
            .filter(|source| matches!(source.coverage, Coverage::Failed | Coverage::Absent))
    }

    /// Whether a QP or connection that is not listed does not exist.
    pub fn is_exhaustive(&self) -> bool {
        self.coverage.contains_key("nldev") && self.gaps().next().is_none()
    }

    /// The devices whose reads are stuck, each with the reason.
    pub fn stuck(&self) -> impl Iterator<Item = (&str, &str)> {
        self.gaps()
            .filter_map(|gap| Some((gap.name.strip_prefix("device:")?, gap.reason.as_deref()?)))
    }

    /// Why sources could not look, stuck devices aside.
    pub(crate) fn gap_reasons(&self) -> impl Iterator<Item = String> {
        let gaps = self.gaps().filter(|gap| !gap.name.starts_with("device:"));
        gaps.filter_map(|gap| gap.reason.clone())
    }

    /// What it holds of the host's present state, as events. The kernel's log is of the past.
    pub(crate) fn events(&self) -> Vec<(Subject, Event)> {
        fn each<T: Clone>(list: &[(Subject, T)], event: fn(T) -> Event) -> Vec<(Subject, Event)> {
            list.iter().cloned().map(|(subject, body)| (subject, event(body))).collect()
        }
        let hooks = self.coverage.values().cloned().collect();
        let coverage = Event::AgentCoverage(CoverageReport { hooks, gap_ms: None });
        let devices = self.devices.iter().map(|device| {
            (Subject::of_device(&device.name, None), Event::DeviceState(device.clone()))
        });
        [
            devices.chain([(Subject::default(), coverage)]).collect(),
            each(&self.mounts, Event::MountAdded),
            each(&self.connections, Event::CmListed),
            each(&self.qps, Event::QpListed),
            each(&self.controller_states, Event::NvmeController),
            each(&self.nfs_queues, Event::NfsQueue),
        ]
        .concat()
    }
}
