//! Is this host set up right? Each check says what it saw, and adds a finding for what is wrong.

mod counters;
mod default_device;
mod devices;
mod library;
mod memory;
mod modules;
mod paths;
mod ports;
mod services;

use std::cmp::Reverse;

pub use devices::stuck_devices;

use crate::diagnose::wording::phrases::{count_of, list_of};
use crate::model::setup::{Check, Outcome, PortDetail, Setup};
use crate::model::{
    Cause, Coverage, Device, DeviceInfo, Evidence, Finding, PortInfo, Severity, Subject,
};

pub struct Examination {
    pub checks: Vec<Check>,
    /// The root cause first.
    pub findings: Vec<Finding>,
    /// Everything that could show a fault, and should have been readable, was read.
    pub is_complete: bool,
}

/// What a check saw, or why it could not look.
type Summary = Result<String, String>;
type Rule = fn(&Setup, &mut Vec<Finding>) -> Summary;

/// From the bottom of the stack up, so that of two equally grave findings the cause comes first.
const CHECKS: &[(&str, Rule)] = &[
    ("devices", devices::presence),
    ("modules", modules::check),
    ("ports", ports::states),
    ("QP 1", ports::management),
    ("rate", ports::rates),
    ("addresses", paths::addresses),
    ("MTU", paths::mtu),
    ("counters", counters::check),
    ("firmware", devices::firmware),
    ("libibverbs", library::check),
    ("default device", default_device::check),
    ("NFS", services::nfs),
    ("memlock", memory::limits),
    ("fragmentation", memory::fragmentation),
    ("watch", hooks),
];

pub fn examine(setup: &Setup) -> Examination {
    let (mut checks, mut findings) = (Vec::new(), Vec::new());
    for &(name, rule) in CHECKS {
        let mut found = Vec::new();
        let summary = rule(setup, &mut found);
        let mut faults: Vec<&str> = found
            .iter()
            .filter(|finding| finding.severity > Severity::Info)
            .map(|finding| finding.verdict.cause.id())
            .collect();
        faults.dedup();
        let (outcome, message) = match summary {
            _ if !faults.is_empty() => (Outcome::Failed, faults.join(", ")),
            Ok(seen) => (Outcome::Ok, seen),
            Err(reason) => (Outcome::Skipped, reason),
        };
        checks.push(Check { name, outcome, message });
        findings.append(&mut found);
    }
    findings.sort_by_key(|finding| Reverse(finding.severity));
    for finding in &mut findings {
        finding.verdict.next_steps.retain(|step| !step.starts_with("rdmatrace doctor"));
    }

    let mut failures = setup.failures.clone();
    let unread = |device: &&DeviceInfo| device.ports.iter().all(|port| port.state.is_none());
    failures.extend(
        setup
            .listing
            .devices
            .iter()
            .filter(unread)
            .map(|device| format!("the state of {}'s ports", device.name)),
    );
    let is_complete = failures.is_empty() && knows_the_devices(setup);
    let gaps = setup
        .listing
        .gaps()
        .filter(|gap| !gap.name.starts_with("device:"))
        .filter_map(|gap| gap.reason.clone());
    let unseen = failures.into_iter().chain(gaps).chain(setup.omissions.iter().cloned());
    checks.extend(unseen.map(|message| Check {
        name: "not read",
        outcome: Outcome::Skipped,
        message,
    }));
    Examination { checks, findings, is_complete }
}

fn knows_the_devices(setup: &Setup) -> bool {
    setup.listing.counted && !setup.listing.gaps().any(|gap| gap.name == "sysfs")
}

fn hooks(setup: &Setup, _: &mut Vec<Finding>) -> Summary {
    if setup.hooks.is_empty() {
        return Err("only the host itself can tell what watch would attach".into());
    }
    let those = |coverage| setup.hooks.iter().filter(move |hook| hook.coverage == coverage);
    let mut parts = vec![format!(
        "could attach {} of {}",
        those(Coverage::Attached).count(),
        count_of(setup.hooks.len(), "hook")
    )];
    for (coverage, words) in
        [(Coverage::Waiting, "waiting for a module"), (Coverage::Absent, "absent from this kernel")]
    {
        parts.extend(
            Some(those(coverage).count())
                .filter(|&number| number > 0)
                .map(|number| format!("{number} {words}")),
        );
    }
    match those(Coverage::Failed).next() {
        Some(first) => Err(format!(
            "{}; {} would fail: {}",
            parts.join("; "),
            those(Coverage::Failed).count(),
            first.reason.as_deref().unwrap_or("no reason is known")
        )),
        None => Ok(parts.join("; ")),
    }
}

/// A port, with all that is known of it.
#[derive(Clone, Copy)]
struct Port<'a> {
    device: &'a DeviceInfo,
    info: &'a PortInfo,
    detail: Option<&'a PortDetail>,
}

fn ports(setup: &Setup) -> impl Iterator<Item = Port<'_>> {
    setup.listing.devices.iter().flat_map(|device| ports_of(setup, device))
}

fn ports_of<'a>(setup: &'a Setup, device: &'a DeviceInfo) -> impl Iterator<Item = Port<'a>> {
    device.ports.iter().map(move |info| {
        let detail = setup
            .ports
            .iter()
            .find(|detail| detail.device == device.name && detail.port == info.port);
        Port { device, info, detail }
    })
}

fn active_ports(setup: &Setup) -> impl Iterator<Item = Port<'_>> {
    ports(setup).filter(|port| port.info.is_active())
}

impl Port<'_> {
    fn subject(&self) -> Subject {
        let Device { name, port, .. } = Device::new(&self.device.name, Some(self.info.port));
        let device = Device {
            name,
            port,
            driver: self.device.driver.as_ref().map(Into::into),
            netdev: self.info.netdev.as_ref().map(Into::into),
        };
        Subject { device: Some(device), ..Subject::default() }
    }

    fn is(&self, subject: &Subject) -> bool {
        subject
            .device
            .as_ref()
            .is_some_and(|own| own.name == self.device.name && own.port == Some(self.info.port))
    }

    /// By the port, since one adapter can have an InfiniBand port and an Ethernet one.
    fn is_roce(&self) -> bool {
        self.info.is_ethernet() && matches!(self.device.protocol.as_deref(), Some("roce" | "ib"))
    }

    fn is_infiniband(&self) -> bool {
        self.info.link_layer.as_deref() == Some("InfiniBand")
            && matches!(self.device.protocol.as_deref(), Some("ib" | "opa" | "roce"))
    }

    fn has_ip_address(&self) -> bool {
        self.is_roce() && self.info.gids.iter().any(|entry| !entry.gid.is_unicast_link_local())
    }

    /// The QPs of its consumers. IPoIB has one on every port, used or not.
    fn qps(&self, setup: &Setup) -> usize {
        setup
            .listing
            .consumers_qps()
            .filter(|(subject, _)| self.is(subject) && subject.module() != Some("ib_ipoib"))
            .count()
    }
}

/// `mlx5_0/1`
impl std::fmt::Display for Port<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.device.name, self.info.port)
    }
}

/// Builds a finding up.
pub trait Advice {
    fn citing(self, kind: &str, seen: impl Into<String>) -> Self;
    /// Replaces the catalogue's next steps.
    fn advising<S: Into<String>>(self, steps: impl IntoIterator<Item = S>) -> Self;
}

impl Advice for Finding {
    fn citing(mut self, kind: &str, seen: impl Into<String>) -> Self {
        self.verdict.evidence.push(Evidence::new(None, kind, seen));
        self
    }

    fn advising<S: Into<String>>(mut self, steps: impl IntoIterator<Item = S>) -> Self {
        self.verdict.next_steps = steps.into_iter().map(Into::into).collect();
        self
    }
}

/// The lines of the kernel's log that show a cause, oldest first, each with what it is about.
fn logged(setup: &Setup, cause: Cause) -> impl Iterator<Item = (&Subject, Evidence)> {
    let lines = setup.listing.log.iter().filter(move |(.., line)| {
        crate::knowledge::kernel_log::meaning(&line.text.to_ascii_lowercase())
            .is_some_and(|it| it.reading.cause == cause)
    });
    lines.map(|(time, subject, line)| (subject, Evidence::new(*time, "kernel.log", &line.text)))
}

/// A summary that lists `items`, or else the reason that there are none.
fn listing(items: impl IntoIterator<Item = impl std::fmt::Display>, otherwise: &str) -> Summary {
    Some(list_of(items)).filter(|text| !text.is_empty()).ok_or_else(|| otherwise.to_owned())
}
