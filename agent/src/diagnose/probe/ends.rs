//! What follows from comparing the two ends.

use crate::model::probe::{Aspect, Ends, Report};
use crate::model::{Cause, Evidence, Finding, Hypothesis, Severity, Subject};

/// The first mismatch that lets no packet through; the later ones follow from it.
pub fn vital(report: &Report) -> Vec<Finding> {
    let found = report.ends.as_ref().and_then(|ends| {
        let aspect = *ends.mismatches.iter().find(|aspect| aspect.is_vital())?;
        let (cause, consequence) = match aspect {
            Aspect::GidType => (Cause::GidMismatch, "RoCE v1 and v2 cannot talk to each other"),
            Aspect::Pkey => (Cause::PkeyMismatch, "they share no partition with a full member"),
            _ => (Cause::WrongDevice, "these two devices cannot talk to each other"),
        };
        Some(finding(ends, aspect, Severity::Error, cause, consequence))
    });
    Vec::from_iter(found)
}

pub fn mtu(report: &Report) -> Option<Finding> {
    let ends = report.ends.as_ref().filter(|ends| ends.mismatches.contains(&Aspect::Mtu))?;
    let consequence = "programs that do not agree on the smaller one lose large packets";
    Some(finding(ends, Aspect::Mtu, Severity::Warning, Cause::MtuMismatch, consequence))
}

fn finding(
    ends: &Ends,
    aspect: Aspect,
    severity: Severity,
    cause: Cause,
    consequence: &str,
) -> Finding {
    let [here, there] = [&ends.here, &ends.there].map(|end| aspect.of(end).unwrap_or_default());
    let seen = format!("{} is {here} here and {there} on the peer", aspect.label());
    let subject = Subject { device: Some(ends.here.device.clone()), ..Subject::of_peer(ends.peer) };
    let message = format!("The {seen}: {consequence}.");
    let mut finding = Finding::new(severity, Hypothesis::confirmed(cause), message, subject);
    let compared = format!("{} and {}: {seen}", ends.here.device, ends.there.device);
    finding.verdict.evidence.push(Evidence::new(None, "probe.ends", compared));
    super::rules::drop_advice_to_probe(&mut finding);
    finding
}
