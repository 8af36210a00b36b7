//! The rules that judge how a host is set up, a file per family of causes.

pub mod counters;
pub mod default_device;
pub mod devices;
pub mod flow_control;
pub mod library;
pub mod logged;
pub mod memory;
pub mod modules;
pub mod paths;
pub mod ports;
pub mod transports;

use std::fmt::Debug;

use crate::diagnose::problem::Problem;
use crate::diagnose::problem::setup::SetupProblem;
use crate::diagnose::signal::{Scope, Signal, Strength};
use crate::diagnose::state::HostState;
use crate::model::{Hypothesis, Owner, Severity, Subject};

pub type Rule = fn(&HostState) -> Vec<Signal>;

/// A signal that is an incident of its own: one for each subject, family and cause.
fn signal(subject: Subject, hypothesis: Hypothesis, problem: SetupProblem) -> Signal {
    let group = (std::mem::discriminant(&problem), subject.device.clone(), subject.owner.clone());
    let problem = Problem::Setup(Box::new(problem));
    Signal::new(subject, hypothesis, Strength::Error, problem).grouped_by(group)
}

impl Signal {
    /// Signals with one key and one cause are one incident.
    fn grouped_by(self, key: impl Debug) -> Self {
        Self { scope: Scope::Named(format!("{key:?}").into(), self.cause()), ..self }
    }

    fn at_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }
}

fn of_owner(owner: Owner) -> Subject {
    Subject { owner: Some(owner), ..Subject::default() }
}
