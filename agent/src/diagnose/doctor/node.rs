//! Should this host take jobs? Only its own faults count, so that a dead peer does not drain its victims.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Report;
use crate::diagnose::wording::phrases::count_of;
use crate::model::{Cause, Confidence, Finding, Listing, Severity, Subject};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum NodeState {
    Ok,
    Warning,
    Fault,
    Unknown,
}

pub(crate) struct NodeVerdict {
    pub state: NodeState,
    pub reason: String,
    /// That of the cause which `reason` names, if it names one.
    pub confidence: Option<Confidence>,
    /// Those that count, the most severe first.
    pub findings: Vec<Finding>,
}

impl NodeVerdict {
    pub fn unknown(reason: String) -> Self {
        Self { state: NodeState::Unknown, reason, confidence: None, findings: Vec::new() }
    }
}

/// `incidents` are those that the running agent has open, or `None` if they could not be read in time.
pub(crate) fn judge(
    report: Report,
    listing: &Listing,
    incidents: Option<Vec<Finding>>,
    required_mounts: &[PathBuf],
) -> NodeVerdict {
    let has =
        |subject: &Subject, path: &PathBuf| subject.mounts.iter().any(|it| Path::new(it) == path);
    let breaks_a_required_mount = |finding: &Finding| {
        finding.verdict.cause != Cause::TcpFallback
            && required_mounts.iter().any(|path| has(&finding.subject, path))
    };
    let is_fault = |it: &Finding| it.severity >= Severity::Error || breaks_a_required_mount(it);
    let is_of_a_device = |it: &Finding| it.verdict.cause.article().family == "Device";
    let counts = |it: &Finding| is_of_a_device(it) || breaks_a_required_mount(it);

    let is_complete = report.is_complete && incidents.is_some();
    // The checks are of this host's set-up, unless they name a peer. An incident may be one job's.
    let checked = report.findings.into_iter().filter(|it| it.subject.peer.is_none() || counts(it));
    let mut findings: Vec<Finding> =
        checked.chain(incidents.into_iter().flatten().filter(counts)).collect();
    findings.retain(|finding| finding.severity > Severity::Info);
    findings.sort_by_key(|finding| Reverse((is_fault(finding), finding.severity)));

    let mounted = || listing.mounts.iter().map(|(subject, _)| subject).chain(&listing.controllers);
    let missing = required_mounts.iter().find(|path| !mounted().any(|it| has(it, path)));
    let naming = |state, Finding { verdict, message, .. }: &Finding| {
        (state, format!("{}: {message}", verdict.cause), Some(verdict.confidence))
    };
    let (state, reason, confidence) = match (findings.first(), missing) {
        (Some(first), _) if is_fault(first) => naming(NodeState::Fault, first),
        _ if !is_complete => {
            let reason = "part of the host could not be read; run rdmatrace doctor";
            (NodeState::Unknown, reason.into(), None)
        }
        (_, Some(path)) => {
            (NodeState::Fault, format!("no network or NVMe mount at {}", path.display()), None)
        }
        (Some(first), None) => naming(NodeState::Warning, first),
        (None, None) => {
            let ports = listing.devices.iter().flat_map(|device| &device.ports);
            let active = ports.filter(|port| port.is_active()).count();
            (NodeState::Ok, count_of(active, "active port"), None)
        }
    };
    NodeVerdict { state, reason, confidence, findings }
}
