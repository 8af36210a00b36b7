//! Error counters. A rising one is a fault, an old count is not, and a saturated one cannot tell.

use super::ports::of_port;
use crate::diagnose::problem::setup::PortProblem::{CounterRises, CounterSaturated, OldCounts};
use crate::diagnose::signal::Signal;
use crate::diagnose::state::{HostState, Port};
use crate::knowledge::counters::CounterKind::{self, *};
use crate::knowledge::drivers;
use crate::model::{Cause, Counter, Hypothesis};

pub fn errors(state: &HostState) -> Vec<Signal> {
    state.ports().flat_map(of_counters).collect()
}

fn of_counters(port: Port) -> Vec<Signal> {
    let Some(detail) = port.detail else { return Vec::new() };
    let kind =
        |counter: &Counter| drivers::counter_kind(port.device.driver.as_deref(), &counter.name);
    let total_of = |wanted: CounterKind| {
        detail.totals.iter().find(|it| kind(it) == Some(wanted)).map_or(0, |it| it.delta)
    };
    let (mut signals, mut old) = (Vec::new(), Vec::new());
    for total in &detail.totals {
        let rise = detail.risen.iter().flatten().find(|rise| rise.name == total.name);
        // These count flushes too, and every clean disconnect makes some.
        let counts_failures = match kind(total) {
            Some(SendError) => total.delta > total_of(SendFlush),
            Some(ErrorCompletion) => total.delta > total_of(Flush),
            _ => false,
        };
        match (kind(total).and_then(CounterKind::meaning), rise) {
            (Some(hypothesis), Some(rise)) => {
                let problem = CounterRises(total.clone(), rise.delta);
                signals.push(of_port(port, hypothesis, problem).warning());
            }
            (Some(hypothesis), None) if total.saturated => {
                let hypothesis = Hypothesis::possible(hypothesis.cause, &[]);
                signals.push(of_port(port, hypothesis, CounterSaturated(total.clone())).warning());
            }
            (meaning, None) if meaning.is_some() || counts_failures => old.push(total.clone()),
            _ => {}
        }
    }
    if !old.is_empty() {
        let read_twice = detail.risen.is_some();
        let hypothesis = if read_twice { Hypothesis::likely } else { Hypothesis::possible };
        let problem = OldCounts { totals: old, read_twice };
        let signal = of_port(port, hypothesis(Cause::Harmless, &[]), problem);
        signals.push(signal.grouped_by(("old counts", port.to_string())));
    }
    signals
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::doctor::examine;
    use crate::model::setup::{PortDetail, Setup};
    use crate::model::{DeviceInfo, PortInfo, Severity};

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
            let findings = examine(&setup).findings.into_iter();
            Vec::from_iter(
                findings.map(|it| (it.severity, it.verdict.cause, it.verdict.evidence.len())),
            )
        };
        let waits = vec![counter("port_xmit_wait", 5)];
        assert_eq!(verdicts(waits), [(Severity::Info, Cause::Harmless, 1)]);
        let rising = vec![counter("symbol_error", 3), counter("port_rcv_errors", 1)];
        assert_eq!(verdicts(rising), [(Severity::Warning, Cause::LinkErrors, 2)]);
    }
}
