//! What a log's lines show. A code or a failed call is looked up in the same tables as a hook's.

use crate::diagnose::problem::Problem;
use crate::diagnose::signal::{Scope, Signal, Strength};
use crate::diagnose::state::{LogRun, LogRuns};
use crate::knowledge::{calls, cm_events, device_events, statuses, vendor_codes};
use crate::model::Cause::*;
use crate::model::fact::Significance::{self, *};
use crate::model::fact::{Code, LineMeaning, LogMessage, Mention, Statement};
use crate::model::*;

/// What one mention shows, if anything.
pub fn meaning(message: &LogMessage, mention: &Mention) -> Option<LineMeaning> {
    let (weight, hypothesis) = match mention.sign {
        Statement::Shows(meaning) => return Some(meaning),
        Statement::States(value) => of_value(value, message, mention)?,
        Statement::Failed(call) => {
            let (weight, hypothesis) = calls::meaning(call, message.errno_near(mention));
            let says_more = |it: &Mention| matches!(it.sign, Statement::Shows(meaning) if meaning.weight <= Caution);
            (if message.mentions.iter().any(says_more) { Symptom } else { weight }, hypothesis)
        }
        Statement::Over(_) | Statement::Uses(_) | Statement::EthernetPort => return None,
    };
    Some(weight.of(hypothesis, ""))
}

fn of_value(
    value: Code,
    message: &LogMessage,
    mention: &Mention,
) -> Option<(Significance, Hypothesis)> {
    let is_alone = || {
        let is_of_its_kind = |other: Code| other.parts().0 == value.parts().0;
        let mut signs = message.mentions.iter().map(|it| it.sign);
        signs.all(|sign| {
            matches!(sign, Statement::Uses(_)) || sign.value().is_some_and(is_of_its_kind)
        })
    };
    let fault_unless = |is_vague: bool| if is_vague { Symptom } else { Fault };
    Some(match value {
        Code::Status(status) => {
            let vendor_err = message.values_near(mention).find_map(|it| match it {
                Code::Vendor(code) => Some(code),
                _ => None,
            });
            let driver = message.subject.device.as_ref().and_then(Device::known_driver);
            let hypothesis = statuses::meaning(status, vendor_err, driver)?;
            (fault_unless(hypothesis.cause == FlushOnly), hypothesis)
        }
        Code::Vendor(code) if is_alone() => {
            let hypothesis = statuses::meaning(vendor_codes::usual_status(code)?, None, None)?;
            (Symptom, hypothesis.at_most(Confidence::Possible))
        }
        Code::Cm(event) => {
            let reject_reason = message.values_near(mention).find_map(|it| match it {
                Code::Reject(reason) => Some(reason),
                _ => None,
            });
            let notice =
                CmNotice { event, errno: message.errno_near(mention), reject_reason, local: None };
            match cm_events::meaning(&notice) {
                Some(hypothesis) => (
                    fault_unless(event == CmEvent::REJECTED && reject_reason.is_none()),
                    hypothesis,
                ),
                None if event == CmEvent::DISCONNECTED => {
                    (Hint, Hypothesis::possible(PeerClosed, &[]))
                }
                None => return None,
            }
        }
        Code::Reject(reason) if !value.is_success() => (Fault, cm_events::of_reject(reason)),
        Code::Async(event) => {
            let hypothesis = device_events::meaning(event)?;
            (fault_unless(hypothesis.confidence == Confidence::Possible), hypothesis)
        }
        Code::Port(state) => (Fault, device_events::of_port_state(state, false)?),
        Code::Errno(errno) if is_alone() && says_failure(&message.text) => {
            (Symptom, calls::of_stated_failure(errno)?)
        }
        Code::Errno(errno) if is_alone() => (Symptom, calls::of_unknown_call(errno)?),
        Code::Vendor(_) | Code::Reject(_) | Code::Errno(_) => return None,
    })
}

fn says_failure(text: &str) -> bool {
    const WORDS: &[&str] = &["fail", "error", "unable", "cannot", "can't", "couldn't", "could not"];
    let lower = text.to_ascii_lowercase();
    WORDS.iter().any(|word| lower.contains(word))
}

/// A signal for each run of lines, once the whole log is read.
pub fn conclude(log: &LogRuns) -> impl Iterator<Item = Signal> {
    let is_of_rdma =
        |run: &&LogRun| run.meaning.only_if.is_none_or(|it| log.consumers.contains(&it));
    log.runs.iter().filter(is_of_rdma).map(|run| signal(with_hindsight(run.clone(), log)))
}

/// What later lines make of a port's.
fn with_hindsight(mut run: LogRun, log: &LogRuns) -> LogRun {
    let LineMeaning { weight, reading: hypothesis, .. } = &mut run.meaning;
    match run.sign {
        Statement::States(Code::Port(PortState::DOWN)) if log.some_port_is_up => {
            (*weight, *hypothesis) = (Symptom, Hypothesis::possible(Harmless, &[PortDown]));
        }
        Statement::States(Code::Port(state)) => {
            *hypothesis =
                device_events::of_port_state(state, run.is_ethernet).unwrap_or(*hypothesis);
        }
        _ if hypothesis.cause == PortDown && run.recoveries >= device_events::FLAPS as u64 => {
            (*weight, *hypothesis) = (Fault, Hypothesis::likely(LinkFlapping, &[]));
            run.ended = None;
        }
        _ => {}
    }
    run
}

fn signal(run: LogRun) -> Signal {
    let LineMeaning { weight, reading: hypothesis, .. } = run.meaning;
    // Such a line may list devices that have no part in the failure.
    let is_a_list = weight == Hint && hypothesis.cause == WrongDevice;
    let subject = if is_a_list { Subject::default() } else { run.subject.clone() };
    let (strength, limit) = match weight {
        Fault => (Strength::Error, Severity::Critical),
        Caution => (Strength::Inferred, Severity::Warning),
        Hint => (Strength::Stall, Severity::Info),
        Symptom => (Strength::Aftermath, Severity::Critical),
    };
    let victims = run.peers.iter().map(|&peer| Subject::of_peer(peer)).collect();
    let (events, flushes) = (run.messages, Some(run.flushes).filter(|&count| count > 0));
    let signal = Signal::new(subject, hypothesis, strength, Problem::Logged(Box::new(run)));
    let (scope, severity) = (Scope::Host(hypothesis.cause), signal.severity.min(limit));
    Signal { scope, severity, victims, events, flushes, ..signal }
}
