//! What a probe found, in words.

use super::Description;
use crate::diagnose::incidents::Incident;
use crate::diagnose::problem::{ProbeFault, ProbeProblem, Problem};
use crate::diagnose::signal::Signal;
use crate::model::probe::handshake::Refusal;
use crate::model::probe::{Aspect, Ends, Failure, Lacking, Report, Stage, StageOutcome, Step};
use crate::model::{Cause, Errno, Evidence, Subject};

pub(super) fn describe(
    problem: &ProbeProblem,
    signal: &Signal,
    incident: &Incident,
) -> Description {
    let parts = incident.parts.iter().filter_map(|part| match &part.problem {
        Problem::Probe(problem) => Some(&**problem),
        _ => None,
    });
    let mut evidence: Vec<Evidence> = parts.flat_map(evidence).collect();
    // Several failed stages may cite the same control stage.
    evidence.sort_by_key(|it| it.time);
    evidence.dedup();
    let steps = match advice(&problem.fault, signal.cause()) {
        Some(advice) => vec![advice.to_owned()],
        None => signal.cause().next_steps_after_probe(&signal.subject),
    };
    let text = sentence(&clause(&problem.fault, &signal.subject));
    Description { evidence, ..Description::sentence(text) }.advising(steps)
}

pub fn sentence(clause: &str) -> String {
    // The names of programs and devices keep their case.
    let starts_with_a_word = clause
        .split(' ')
        .next()
        .is_some_and(|it| it != "rdmatrace" && it.chars().all(char::is_alphabetic));
    let mut text = format!("{clause}.");
    if let Some(first) = text.get_mut(..1).filter(|_| starts_with_a_word) {
        first.make_ascii_uppercase();
    }
    text
}

pub fn clause(fault: &ProbeFault, subject: &Subject) -> String {
    use ProbeFault::*;
    let device = subject.device_name().unwrap_or("the device");
    let text: &str = match fault {
        Failed(step, failure) => return failed(*step, failure),
        EndsDiffer(aspect, ends) => {
            return format!("the {}: {}", difference(*aspect, ends), consequence(*aspect));
        }
        OtherDeviceWorks(routed) => {
            &format!("{device} does not reach the peer; {}, on the route to it, does", routed.name)
        }
        OtherDeviceIsRouted(routed) => {
            &format!("the route to the peer leaves by {}, not by {device}", routed.name)
        }
        OnlyRawVerbsWork(Some(routed)) => {
            &format!("{device} reaches the peer by raw verbs only: rdma_cm takes {}", routed.name)
        }
        OnlyRawVerbsWork(None) => {
            "raw verbs reach the peer, and rdma_cm cannot: this address is not on the RDMA network"
        }
        PeerLostDuringProbe => "the peer stopped answering during the probe, over TCP too",
        ServeEnded => "rdmatrace serve ended during the probe; its host still answers",
        LoopbackSilent => "the device does not answer itself in loopback",
        ServiceSilent => {
            "the peer answers, and the service neither accepts nor rejects a connection"
        }
        NullCallUnanswered => {
            "the NFS server accepts a connection, and does not answer a NULL call"
        }
        RouteTimedOut => "no path to the peer was found in time",
        ServeSilent => "the peer answers, and rdmatrace serve does not answer through rdma_cm",
        TransferLost(step) => &format!("RDMA worked at first, and lost a transfer at stage {step}"),
        DataLost(step) => {
            &format!("the peer answers connection requests, and data is lost at stage {step}")
        }
        HostSilent => "the peer answers neither RDMA nor IP",
        AddressUnresolved => {
            "the host answers IP, and its address does not resolve on this device's network"
        }
        OwnCmSilent => {
            "the peer answers IP, and this host's connection manager does not even answer itself"
        }
        PeerCmSilent => "raw verbs reach the peer, and its connection manager does not answer",
        OnlyIpAnswers => "the host answers IP, and RDMA gets no answer",
        NothingListens => "the peer answers, and nothing listens on that RDMA port",
        Retransmitted(retries) => &format!(
            "every transfer succeeded, and the port counted {retries} retries meanwhile, which may include those of other programs"
        ),
        BurstsLost(bytes) => {
            &format!("packets of every size pass, and bursts of over {bytes} bytes are lost")
        }
    };
    text.to_owned()
}

fn failed(step: Step, failure: &Failure) -> String {
    match failure {
        Failure::NoDevice => "this host has no RDMA device".into(),
        Failure::Stuck { .. } => format!("a call into the kernel never returned, at stage {step}"),
        Failure::TooLarge { passes_bytes, inbound, .. } => format!(
            "packets with more than {passes_bytes} bytes of data are lost on the way {} the peer",
            if *inbound { "from" } else { "to" }
        ),
        Failure::Erratic { .. } => "a transfer was lost, and passed when it was repeated".into(),
        _ => format!("RDMA stops at stage {step}: {failure}"),
    }
}

fn difference(aspect: Aspect, ends: &Ends) -> String {
    let [here, there] = [&ends.here, &ends.there].map(|end| aspect.of(end).unwrap_or_default());
    format!("{} is {here} here and {there} on the peer", aspect.label())
}

fn consequence(aspect: Aspect) -> &'static str {
    match aspect {
        Aspect::Mtu => "programs that do not agree on the smaller one lose large packets",
        Aspect::GidType => "RoCE v1 and v2 cannot talk to each other",
        Aspect::Pkey => "they share no partition with a full member",
        _ => "these two devices cannot talk to each other",
    }
}

/// What to do, where the catalogue's steps would mislead.
fn advice(fault: &ProbeFault, cause: Cause) -> Option<&'static str> {
    let failure = match fault {
        ProbeFault::Failed(_, failure) => failure,
        ProbeFault::ServeEnded => {
            return Some("Start rdmatrace serve again on the peer, and repeat the probe.");
        }
        ProbeFault::PeerCmSilent => return Some("On the peer: rdmatrace doctor"),
        _ => return None,
    };
    Some(match (failure, cause) {
        (Failure::NoGid, _) => {
            "Give the port's interface an address of that family, or use another device."
        }
        (Failure::Garbled { .. }, _) => {
            "Check which program, and which version of it, has that port on the peer."
        }
        (Failure::Unlisted { lacking: Lacking::Module, .. }, _) => "modprobe ib_uverbs",
        (Failure::Call { limit_bytes: Some(_), .. }, _) => cause.article().remedy,
        (Failure::Call { errno: Errno::EACCES | Errno::EPERM, .. }, Cause::NoDevice) => {
            "Let this user, or container, read and write /dev/infiniband/*."
        }
        (Failure::Call { errno: Errno::ENOENT | Errno::ENODEV, .. }, Cause::ModuleMissing) => {
            "modprobe rdma_ucm; a container also needs /dev/infiniband/rdma_cm."
        }
        (Failure::Refused { refusal }, _) => match refusal {
            Refusal::Memlock => {
                "On the peer: ulimit -l unlimited, then start rdmatrace serve again."
            }
            Refusal::NoDevice => {
                "On the peer: rdmatrace doctor. Or probe its address on the RDMA network."
            }
            Refusal::Failed => {
                "On the peer: read what rdmatrace serve printed, and run rdmatrace probe."
            }
            _ => "No data was moved. On the peer, check the flags and output of rdmatrace serve.",
        },
        _ => return None,
    })
}

fn evidence(problem: &ProbeProblem) -> impl Iterator<Item = Evidence> {
    let comparison = match &problem.fault {
        ProbeFault::EndsDiffer(aspect, ends) => {
            let (here, there) = (&ends.here.device, &ends.there.device);
            let text = format!("{here} and {there}: {}", difference(*aspect, ends));
            Some(Evidence::new(None, "probe.ends", text))
        }
        _ => None,
    };
    comparison.into_iter().chain(problem.stages.iter().map(of_stage))
}

fn of_stage(stage: &Stage) -> Evidence {
    let status = match stage.failure {
        Some(Failure::Completion { status, .. }) => Some(status),
        _ => None,
    };
    let message = format!("{}: {}", stage.name, stage.message);
    Evidence { status, ..Evidence::new(stage.time, "probe.stage", message) }
}

/// What the stages that passed prove, and what they do not.
pub fn proof(report: &Report) -> Option<&'static str> {
    Some(if report.passed(Step::LoopbackRead) {
        "The device works in loopback. That proves nothing about the path: run rdmatrace probe PEER."
    } else if report.is_this_host && report.passed(Step::Reject) {
        "That address is this host's own. It answers, which proves nothing about the path."
    } else if report.passed(Step::CmRead) || report.passed(Step::VerbsRead) {
        "RDMA carries data to the peer and back."
    } else if report.passed(Step::NfsNull) {
        "Small RDMA packets pass, and NFS answers a NULL call. That tests neither large packets nor any export."
    } else if report.passed(Step::Service) {
        "Small RDMA packets pass, and the service answers. Large packets were not tested."
    } else if report.reached_peer() {
        "Small RDMA packets pass. To test data and large packets, run rdmatrace serve on the peer and probe it."
    } else {
        return None;
    })
}

/// Why a report shows neither a fault nor a path that works.
pub fn no_verdict(report: &Report) -> String {
    let reason: &str = match &report.unfinished {
        Some(reason) => reason,
        None if report.passed(Step::Reject) => {
            "an iWARP peer refuses an unused port through TCP, whether or not RDMA works there. \
             Run rdmatrace serve on the peer, or name a service with --port"
        }
        None => match report.stages.iter().find(|it| it.outcome == StageOutcome::Skipped) {
            Some(stage) => &format!("at stage {}, {}", stage.name, stage.message),
            None => "it tested nothing",
        },
    };
    format!("The probe could not tell: {reason}.")
}
