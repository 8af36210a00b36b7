//! `probe`'s view of the diagnosis: it feeds in the reports, and says what they prove.

#[cfg(test)]
mod tests;

use super::Diagnosis;
use super::rules::probes::is_of_the_path;
use super::wording::probes::{no_verdict, proof};
use crate::model::probe::{Confirmation, Report, Step};
use crate::model::{Cause, Confidence, Finding, Severity};

/// One finding for each cause, the root cause first; none if every stage passed.
pub fn findings(report: &Report) -> Vec<Finding> {
    all_findings(std::slice::from_ref(report))
}

pub fn all_findings(reports: &[Report]) -> Vec<Finding> {
    let mut diagnosis = Diagnosis::new("probe");
    diagnosis.state.probes = reports.to_vec();
    diagnosis.conclude()
}

/// What a report proves and what it does not, unless it shows a fault.
pub fn summary(report: &Report) -> Option<String> {
    if !is_conclusive(report) {
        return Some(no_verdict(report));
    }
    let has_fault = findings(report).iter().any(|it| it.severity > Severity::Warning);
    proof(report).filter(|_| !has_fault).map(str::to_owned)
}

/// Whether the report shows either a fault or something that works.
pub fn is_conclusive(report: &Report) -> bool {
    let works = report.reached_peer() || report.passed(Step::LoopbackRead);
    report.unfinished.is_none() && (works || !findings(report).is_empty())
}

/// What a probe of the path means for the incident that asked for it.
pub fn confirmation(asked_for: String, report: &Report) -> Confirmation {
    let is_telling = |finding: &Finding| {
        finding.verdict.confidence > Confidence::Possible && is_of_the_path(finding.verdict.cause)
    };
    let (found, text) = match findings(report).into_iter().next() {
        _ if report.reached_peer() => {
            let text =
                "The peer answered over RDMA: small packets pass. Large ones were not tested.";
            (Some(Cause::Harmless), text.to_owned())
        }
        Some(finding) if is_telling(&finding) => (Some(finding.verdict.cause), finding.message),
        Some(finding) => (None, format!("The probe could not tell. {}", finding.message)),
        None => (None, no_verdict(report)),
    };
    Confirmation { found, text, ..Confirmation::of(asked_for, report.clone()) }
}

/// Fills in what a `probe.result` found. One from an old recording has no stages, and keeps its verdict.
pub(super) fn complete(result: &mut Confirmation) {
    if let Some(report) = result.report() {
        *result = confirmation(std::mem::take(&mut result.asked_for), &report);
    }
}
