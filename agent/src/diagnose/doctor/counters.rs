//! Error counters: an old count is history, a rising one is a fault, and a full one hides both.

use super::{Advice, Port, Summary, ports};
use crate::diagnose::meaning::UNANSWERED;
use crate::diagnose::wording::phrases::{count_of, list_of};
use crate::model::driver::{self, Meaning};
use crate::model::setup::Setup;
use crate::model::{Cause, Counter, Finding, Hypothesis, Severity};

const SHOW: &str = "grep -v '^0$' /sys/class/infiniband/*/ports/*/*counters/*, twice";

/// What a rise points to. Retries, congestion marks and flushes come with healthy use.
fn reading(port: Port, counter: &Counter) -> Option<Hypothesis> {
    Some(match driver::meaning(port.device.driver.as_deref(), &counter.name)? {
        Meaning::LinkError => Hypothesis::likely(Cause::LinkErrors, &[]),
        Meaning::LinkDowned => Hypothesis::likely(Cause::LinkFlapping, &[]),
        Meaning::Discard => Hypothesis::possible(Cause::Congestion, &[Cause::PortDown]),
        Meaning::PartitionViolation => Hypothesis::likely(Cause::PkeyMismatch, &[]),
        Meaning::RetriesExceeded => UNANSWERED,
        Meaning::RnrRetriesExceeded => Hypothesis::likely(Cause::ReceiverNotReady, &[]),
        Meaning::AccessRefused | Meaning::AccessDenied => {
            Hypothesis::likely(Cause::RemoteAccess, &[])
        }
        Meaning::RemoteOperation => Hypothesis::likely(Cause::RemoteOperation, &[]),
        Meaning::LocalProtection => Hypothesis::likely(Cause::LocalProtection, &[]),
        Meaning::LocalLength => Hypothesis::likely(Cause::MessageTooLong, &[]),
        _ => return None,
    })
}

pub fn check(setup: &Setup, findings: &mut Vec<Finding>) -> Summary {
    let mut read = 0;
    for (port, detail) in ports(setup).filter_map(|port| Some((port, port.detail?))) {
        read += 1;
        let risen = detail.risen.as_deref().unwrap_or_default();
        let (mut own, mut old) = (Vec::<Finding>::new(), Vec::new());
        for (total, reading) in
            detail.totals.iter().filter_map(|total| Some((total, reading(port, total)?)))
        {
            let Counter { name, delta: value, saturated } = total;
            let (finding, seen) = match risen.iter().find(|rise| rise.name == *name) {
                Some(rise) => (
                    rising(port, reading),
                    format!("{name} rose by {} within a second, to {value}", rise.delta),
                ),
                None if *saturated => {
                    (full(port, reading), format!("{name} has stopped at its maximum, {value}"))
                }
                None => {
                    old.push(format!("{name} {value}"));
                    continue;
                }
            };
            match own.iter_mut().find(|known| {
                known.message == finding.message && known.verdict.cause == reading.cause
            }) {
                Some(known) => *known = known.clone().citing("port.counters", seen),
                None => own.push(finding.citing("port.counters", seen)),
            }
        }
        findings.append(&mut own);
        findings.extend(
            (!old.is_empty()).then(|| {
                history(port, detail.risen.is_some()).citing("port.counters", list_of(old))
            }),
        );
    }
    match read {
        0 => Err("there is no port".into()),
        _ if setup.live => Ok(format!("no error count is rising on {}", count_of(read, "port"))),
        _ => Ok("none is saturated; a capture cannot show which are rising".into()),
    }
}

fn rising(port: Port, reading: Hypothesis) -> Finding {
    let is_the_link = matches!(reading.cause, Cause::LinkErrors | Cause::LinkFlapping);
    let severity = if is_the_link { Severity::Error } else { Severity::Warning };
    let mut finding =
        Finding::new(severity, reading, format!("{port} is counting errors now."), port.subject());
    finding.verdict.next_steps.insert(
        0,
        if is_the_link { SHOW } else { "rdmatrace watch, which names the QP and its owner" }.into(),
    );
    finding
}

fn full(port: Port, reading: Hypothesis) -> Finding {
    let message = format!(
        "{port} has a saturated counter: there were many errors, and new ones no longer show."
    );
    Finding::new(
        Severity::Warning,
        Hypothesis::possible(reading.cause, &[]),
        message,
        port.subject(),
    )
    .advising(["perfquery -R -C DEVICE -P PORT resets the counters; then look again."])
}

fn history(port: Port, sampled: bool) -> Finding {
    let (reading, message) = if sampled {
        (
            Hypothesis::likely(Cause::Harmless, &[]),
            format!("{port} has old error counts, which did not rise just now."),
        )
    } else {
        (
            Hypothesis::possible(Cause::Harmless, &[]),
            format!(
                "{port} has error counts, of any age: one reading cannot tell whether they rise."
            ),
        )
    };
    Finding::new(Severity::Info, reading, message, port.subject())
        .advising(["rdmatrace watch, on that host under load, reports any that rise."])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::setup::PortDetail;
    use crate::model::{DeviceInfo, PortInfo};

    #[test]
    fn a_rising_count_is_a_fault_and_an_old_one_is_not() {
        let counter = |name: &str, delta| Counter { name: name.into(), delta, saturated: false };
        let verdicts = |risen| {
            let mut setup = Setup { live: true, ..Setup::default() };
            setup.listing.devices =
                vec![DeviceInfo { ports: vec![PortInfo::default()], ..DeviceInfo::default() }];
            let totals = vec![
                counter("symbol_error", 900),
                counter("port_rcv_errors", 4),
                counter("port_xmit_wait", 7),
            ];
            setup.ports = vec![PortDetail { totals, risen: Some(risen), ..PortDetail::default() }];
            let mut findings = Vec::new();
            check(&setup, &mut findings).unwrap();
            findings
                .iter()
                .map(|finding| {
                    (finding.severity, finding.verdict.cause, finding.verdict.evidence.len())
                })
                .collect::<Vec<_>>()
        };
        assert_eq!(
            verdicts(vec![counter("port_xmit_wait", 5)]),
            [(Severity::Info, Cause::Harmless, 1)]
        );
        let rising = vec![counter("symbol_error", 3), counter("port_rcv_errors", 1)];
        assert_eq!(verdicts(rising), [(Severity::Error, Cause::LinkErrors, 2)]);
    }
}
