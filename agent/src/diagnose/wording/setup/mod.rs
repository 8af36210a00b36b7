//! The problems of a host's set-up, and `doctor`'s list of checks, in words.

pub mod checks;
mod hardware;
mod software;

use super::Description;
use super::phrases::list_of;
use crate::diagnose::incidents::Incident;
use crate::diagnose::problem::Problem;
use crate::diagnose::problem::setup::SetupProblem;
use crate::diagnose::signal::Signal;

/// The lead signal's sentence, with the evidence of every set-up signal in the incident.
pub(super) fn describe(problem: &SetupProblem, lead: &Signal, incident: &Incident) -> Description {
    let alike = incident.parts.iter().filter(|part| part.scope == lead.scope);
    let mut names: Vec<String> = alike.map(name).collect();
    names.dedup();
    let mut description = of_signal(problem, lead, &list_of(names));
    description.evidence.clear();
    for part in &incident.parts {
        let Problem::Setup(problem) = &part.problem else { continue };
        for evidence in of_signal(problem, part, &name(part)).evidence {
            if !description.evidence.contains(&evidence) {
                description.evidence.push(evidence);
            }
        }
    }
    description
}

/// The mount, owner, port or device that a signal is about.
fn name(Signal { subject, .. }: &Signal) -> String {
    let owner = subject.owner.as_ref().map(ToString::to_string);
    let device = subject.device.as_ref().map(ToString::to_string);
    subject.mounts.first().cloned().or(owner).or(device).unwrap_or_default()
}

fn of_signal(problem: &SetupProblem, signal: &Signal, names: &str) -> Description {
    match problem {
        SetupProblem::Device(problem) => hardware::device(problem, names),
        SetupProblem::Port(problem) => hardware::port(problem, signal, names),
        SetupProblem::Path(problem) => hardware::path(problem, names),
        SetupProblem::Library(problem, listed) => {
            software::library(problem, listed.as_deref(), names)
        }
        SetupProblem::Module(problem) => software::module(problem, signal, names),
        SetupProblem::Memory(problem) => software::memory(problem, names),
        SetupProblem::Transport(problem) => software::transport(problem, names),
    }
}

/// A sentence, and the one fact that shows it.
fn shown(text: impl Into<String>, kind: &str, fact: impl Into<String>) -> Description {
    Description::sentence(text).citing(kind, fact)
}
