//! RoCE needs PFC, ECN or both under load, and the same priorities on every rail.

use super::signal;
use crate::diagnose::problem::setup::PathProblem::{self, *};
use crate::diagnose::problem::setup::SetupProblem;
use crate::diagnose::signal::Signal;
use crate::diagnose::state::{HostState, Port};
use crate::knowledge::counters::CounterKind;
use crate::knowledge::drivers;
use crate::model::setup::FlowControl;
use crate::model::{Cause, Hypothesis, Severity};

pub fn roce(state: &HostState) -> Vec<Signal> {
    let rails: Vec<(Port, &FlowControl)> =
        (state.active_ports().filter(|port| port.has_ip_address()))
            .filter_map(|port| Some((port, port.own_interface()?.flow_control.as_ref()?)))
            .collect();
    let judge = |&(port, own): &(Port, &FlowControl)| {
        // Rails of one rate and model are nearly always meant to be set up alike.
        let equals = || {
            rails.iter().filter(|(other, _)| other.is_equal_to(port) && other.gbps() == port.gbps())
        };
        let alike = |settings: &FlowControl| {
            equals().filter(|(_, other)| other.has_priorities_of(settings)).count()
        };
        let (usual_port, usual) = equals().rev().max_by_key(|(_, settings)| alike(settings))?;
        let (problem, severity) = if !own.has_priorities_of(usual) {
            let problem = PrioritiesDiffer {
                own: own.clone(),
                other: (usual_port.to_string(), (*usual).clone()),
            };
            // Of two that differ, one may be for storage and one for jobs.
            (problem, if alike(usual) > alike(own) { Severity::Warning } else { Severity::Info })
        } else if own.pfc_priorities == 0
            && !own.pauses_link
            && own.has_ecn != Some(true)
            && !has_marks(port)
        {
            let is_ecn_known = own.has_ecn.is_some();
            (
                NoFlowControl { is_ecn_known },
                if is_ecn_known { Severity::Warning } else { Severity::Info },
            )
        } else {
            return None;
        };
        Some(of_port(port, problem).at_severity(severity))
    };
    rails.iter().filter_map(judge).collect()
}

/// Congestion marks show that ECN works, where no setting does.
fn has_marks(port: Port) -> bool {
    let totals = port.detail.into_iter().flat_map(|detail| &detail.totals);
    let mut kinds =
        totals.filter_map(|it| drivers::counter_kind(port.device.driver.as_deref(), &it.name));
    kinds.any(|kind| matches!(kind, CounterKind::Congestion | CounterKind::CongestionNotified))
}

fn of_port(port: Port, problem: PathProblem) -> Signal {
    let group = std::mem::discriminant(&problem);
    signal(
        port.subject(),
        Hypothesis::possible(Cause::Congestion, &[]),
        SetupProblem::Path(problem),
    )
    .grouped_by(group)
}
