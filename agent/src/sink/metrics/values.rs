//! The values of the metrics, computed from the stream.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::counts::{Counts, SERIES_LIMIT};
use super::page::Page;
use super::peers::Peers;
use super::traffic::Traffic;
use crate::model::{
    AgentStart, Cause, Coverage, Entry, Event, Peer, PortInfo, PortState, Severity, Subject,
};

#[derive(Default)]
pub struct Values {
    start: Option<AgentStart>,
    heartbeat: Option<Instant>,
    open: BTreeMap<String, (Cause, Severity)>,
    /// The open incidents that are muted.
    muted: BTreeMap<String, Subject>,
    /// Every pair that was ever open, so that its series returns to zero.
    seen: BTreeSet<(Cause, Severity)>,
    incidents: BTreeMap<Cause, u64>,
    completions: Counts<2>,
    errors: Counts<2>,
    lost: Counts<1>,
    ports: BTreeMap<String, Vec<PortInfo>>,
    /// The mounts that have waited too long, by server and NVMe controller.
    hung: BTreeMap<(Option<Peer>, Option<String>), Vec<String>>,
    hooks: BTreeMap<String, Coverage>,
    traffic: Traffic,
    pub peers: Peers,
}

impl Values {
    pub fn observe(&mut self, entry: &Entry) {
        let mounts = &entry.subject.mounts;
        let device = entry.subject.device_name().unwrap_or_default();
        let kind = entry.event.kind();
        self.traffic.observe(entry);
        if entry.severity > Severity::Info
            && entry.event.verdict().is_none()
            && !kind.starts_with("agent.")
        {
            self.errors.add([device, kind], 1);
        }
        match &entry.event {
            Event::AgentStart(start) => self.start = Some(start.clone()),
            Event::AgentCoverage(report) => {
                self.hooks
                    .extend(report.hooks.iter().map(|hook| (hook.name.clone(), hook.coverage)));
            }
            Event::AgentLoss(loss) => self.lost.add([&loss.source], loss.lost),
            Event::DeviceState(info) => {
                _ = self.ports.insert(info.name.clone(), info.ports.clone())
            }
            Event::DeviceRemoved | Event::DeviceMoved(_) => _ = self.ports.remove(device),
            Event::CompletionError(completion) if !completion.draining => {
                self.completions
                    .add([device, &completion.status.to_string()], completion.count.unwrap_or(1));
            }
            Event::NfsQueue(queue) => {
                let stall_after =
                    self.start.as_ref().map_or(u64::MAX, |start| start.stall_after_ms);
                self.set_hung(&entry.subject, queue.waiting > 0 && queue.oldest_ms >= stall_after);
            }
            Event::NvmeController(controller) => {
                self.set_hung(&entry.subject, controller.is_lost())
            }
            Event::MountRemoved => self.hung.retain(|_, hung| {
                hung.retain(|mount| !mounts.contains(mount));
                !hung.is_empty()
            }),
            Event::IncidentOpened(verdict) | Event::IncidentUpdated(verdict) => {
                let now = (verdict.cause, entry.severity);
                self.seen.insert(now);
                let before = self.open.insert(entry.incident.clone().unwrap_or_default(), now);
                if before.is_none_or(|(cause, _)| cause != verdict.cause) {
                    *self.incidents.entry(verdict.cause).or_default() += 1;
                }
            }
            Event::IncidentResolved(_) => {
                _ = self.open.remove(entry.incident.as_deref().unwrap_or_default())
            }
            _ => {}
        }
    }

    fn set_hung(&mut self, subject: &Subject, is_hung: bool) {
        let key = (subject.peer, subject.controller().map(str::to_owned));
        match is_hung {
            true => self.hung.insert(key, subject.mounts.clone()),
            false => self.hung.remove(&key),
        };
    }

    pub fn mark(&mut self, entry: &Entry, is_muted: bool) {
        self.peers.observe(entry, is_muted);
        match (&entry.incident, entry.event.verdict()) {
            (Some(id), Some(_)) if is_muted && self.open.contains_key(id) => {
                self.muted.insert(id.clone(), entry.subject.clone());
            }
            (Some(id), Some(_)) => _ = self.muted.remove(id),
            _ => {}
        }
    }

    pub fn heartbeat<'a>(&mut self, lost: impl Iterator<Item = (&'a str, u64)>) {
        self.heartbeat = Some(Instant::now());
        lost.for_each(|(source, total)| *self.lost.at([source]) = total);
    }

    pub fn page(&self) -> String {
        let mut page = Page::default();
        self.faults(&mut page);
        self.ports_and_mounts(&mut page);
        self.traffic.write(&mut page);
        self.peers.write(&mut page);
        self.mutes(&mut page);
        self.agent(&mut page);
        page.0
    }

    fn faults(&self, page: &mut Page) {
        let open = |pair| self.open.values().filter(|open| *open == pair).count() as u64;
        page.metric(
            "incidents_open",
            "Incidents that are open now.",
            ["cause", "severity"],
            self.seen.iter().map(|pair| ([pair.0.to_string(), pair.1.to_string()], open(pair))),
        );
        // Every cause starts at zero, or `increase` would miss its first incident.
        page.metric(
            "incidents_total",
            "Incidents that were opened with this cause, or changed to it.",
            ["cause"],
            Cause::ALL
                .iter()
                .map(|cause| ([cause], self.incidents.get(cause).copied().unwrap_or(0))),
        );
        page.metric(
            "completion_errors_total",
            "Failed work requests that were seen. Without --deep they are a sample, so this is a lower bound.",
            ["device", "status"],
            self.completions.series(),
        );
        page.metric(
            "error_events_total",
            "Events of severity warning or worse.",
            ["device", "type"],
            self.errors.series(),
        );
    }

    fn ports_and_mounts(&self, page: &mut Page) {
        let states = || {
            self.ports.iter().flat_map(|(device, ports)| {
                ports
                    .iter()
                    .filter_map(|port| Some(([device.clone(), port.port.to_string()], port.state?)))
            })
        };
        page.metric(
            "port_state",
            "The port's state: 1 down, 2 init, 3 armed, 4 active.",
            ["device", "port"],
            states().map(|(labels, PortState(state))| (labels, u64::from(state))),
        );
        let hung: BTreeSet<&String> = self.hung.values().flatten().collect();
        page.single(
            "hung_mounts",
            "NFS/RDMA mounts on which a request has waited for --stall-after or longer, and NVMe-oF mounts that have lost their target.",
            hung.len() as u64,
        );
        page.metric(
            "mount_hung",
            "1 for each hung mount, while it is hung.",
            ["mount"],
            hung.iter().take(SERIES_LIMIT).map(|mount| ([mount], 1)),
        );
    }

    fn mutes(&self, page: &mut Page) {
        let muted = |pair| self.muted.keys().filter(|id| self.open.get(*id) == Some(pair)).count();
        page.metric(
            "incidents_muted",
            "How many of the open incidents are muted.",
            ["cause", "severity"],
            (self.seen.iter())
                .map(|pair| ([pair.0.to_string(), pair.1.to_string()], muted(pair) as u64)),
        );
        let mounts: BTreeSet<_> = self.muted.values().flat_map(|subject| &subject.mounts).collect();
        page.metric(
            "mount_muted",
            "1 for each mount of a muted incident.",
            ["mount"],
            mounts.iter().take(SERIES_LIMIT).map(|mount| ([mount], 1)),
        );
        let ports = self.muted.iter().filter_map(|(id, subject)| {
            let (device, (cause, _)) = (subject.device.as_ref()?, self.open.get(id)?);
            matches!(cause, Cause::PortDown | Cause::LinkFlapping | Cause::NoSubnetManager)
                .then_some([device.name.to_string(), device.port?.to_string()])
        });
        page.metric(
            "port_muted",
            "1 for each port that is not active and whose incident is muted.",
            ["device", "port"],
            ports.collect::<BTreeSet<_>>().into_iter().map(|labels| (labels, 1)),
        );
    }

    fn agent(&self, page: &mut Page) {
        use Coverage::{Absent, Attached, Failed, Released, Waiting};
        let hooks = |wanted| self.hooks.iter().filter(move |(_, coverage)| **coverage == wanted);
        page.metric(
            "hooks",
            "Hooks and sources by their state.",
            ["coverage"],
            [Attached, Waiting, Absent, Failed, Released]
                .map(|state| ([state], hooks(state).count() as u64)),
        );
        page.metric(
            "hook_failed",
            "1 for each hook or source that should work and does not.",
            ["hook"],
            hooks(Failed).map(|(name, _)| ([name], 1)),
        );
        page.metric(
            "lost_total",
            "Records, table entries and lines that were dropped.",
            ["source"],
            self.lost.series(),
        );
        page.single(
            "heartbeat_age_seconds",
            "Time since the main loop last ran. If it grows, the other metrics are stale.",
            self.heartbeat.map_or(0, |heartbeat| heartbeat.elapsed().as_secs()),
        );
        page.metric(
            "build_info",
            "1, once the hooks are attached.",
            ["version", "kernel"],
            self.start.iter().map(|start| ([&start.version, &start.kernel], 1)),
        );
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::sink::output::samples::{entry, error};

    /// The series of `metric` that are not zero, after one more entry.
    fn after(values: &mut Values, kind: &str, fields: Value, metric: &str) -> Vec<String> {
        values.observe(&entry(kind, fields));
        let page = values.page();
        let series =
            page.lines().filter_map(|line| line.strip_prefix("rdmatrace_")?.strip_prefix(metric));
        series.filter(|line| !line.ends_with(" 0")).map(str::to_owned).collect()
    }

    #[test]
    fn an_open_incident_counts_under_its_latest_cause() {
        let values = &mut Values::default();
        let open = after(values, "incident.opened", json!({}), "incidents_open");
        assert_eq!(open, [r#"{cause="peer-unreachable",severity="critical"} 1"#]);
        let open =
            after(values, "incident.updated", json!({"cause": "port-down"}), "incidents_open");
        assert_eq!(open, [r#"{cause="port-down",severity="critical"} 1"#]);
        assert_eq!(after(values, "incident.resolved", json!({}), "incidents_open"), [""; 0]);
    }

    #[test]
    fn a_muted_incident_is_counted_as_open_and_as_muted() {
        let values = &mut Values::default();
        let fields =
            json!({"cause": "port-down", "mounts": ["/a"], "device": {"name": "d", "port": 1}});
        let mut muted = |kind, is_muted| {
            let entry = entry(kind, fields.clone());
            values.observe(&entry);
            values.mark(&entry, is_muted);
            let page = values.page();
            let set = page.lines().filter(|line| line.contains("_muted{") && line.ends_with(" 1"));
            (set.count(), page.contains(r#"_open{cause="port-down",severity="critical"} 1"#))
        };
        assert_eq!(muted("incident.opened", true), (3, true));
        assert_eq!(muted("incident.updated", false), (0, true));
        assert_eq!(muted("incident.resolved", true), (0, false));
    }

    #[test]
    fn a_mount_is_hung_from_the_stall_until_it_answers_or_goes() {
        let values = &mut Values::default();
        values.observe(&entry(
            "agent.start",
            json!({"version": "1", "kernel": "6", "stall_after_ms": 5000}),
        ));
        let mounts = ["/a\"} 1\nb\\"];
        let queue = |waiting, ms| json!({"waiting": waiting, "oldest_ms": ms, "connects": 1, "mounts": mounts});
        assert_eq!(after(values, "nfs.queue", queue(1, 4000), "hung_mounts"), [""; 0]);
        assert_eq!(
            after(values, "nfs.queue", queue(1, 5000), "mount_hung"),
            [r#"{mount="/a\"} 1\\nb\\"} 1"#]
        );
        assert_eq!(after(values, "nfs.queue", queue(0, 0), "hung_mounts"), [""; 0]);
        assert_eq!(after(values, "nfs.queue", queue(1, 9000), "hung_mounts"), [" 1"]);
        assert_eq!(
            after(values, "mount.removed", json!({"mounts": mounts}), "hung_mounts"),
            [""; 0]
        );
    }

    #[test]
    fn a_clean_teardown_is_no_error_and_series_are_bounded() {
        let values = &mut Values::default();
        values.observe(&error());
        let drained = json!({"status": {"code": 5}, "count": 9, "draining": true});
        let errors = after(values, "completion.error", drained, "completion_errors_total");
        assert_eq!(errors, [r#"{device="mlx5_0",status="RETRY_EXC_ERR"} 1"#]);
        for code in 0..2000 {
            values.observe(&entry("completion.error", json!({"status": {"code": code}})));
        }
        assert_eq!(values.completions.series().count(), SERIES_LIMIT + 1);
        assert_eq!(values.completions.series().map(|(_, count)| count).sum::<u64>(), 2001);
    }
}
