//! What a log's lines show. A code or a failed call is looked up in the same tables as a hook's.

mod hindsight;

use crate::diagnose::problem::Problem;
use crate::diagnose::signal::{Scope, Signal, Strength};
use crate::diagnose::state::{LogRun, LogRuns};
use crate::knowledge::drivers::DRIVERS;
use crate::knowledge::log_formats::counters;
use crate::knowledge::{calls, cm_events, device_events, statuses, vendor_codes};
use crate::model::Cause::*;
use crate::model::fact::Significance::{self, *};
use crate::model::fact::{Code, LineMeaning, LogMessage, Mention, Statement};
use crate::model::*;

/// What each mention of a message shows. Its failure is of unknown cause only if none says more.
pub fn meanings<'a>(
    message: &LogMessage,
    mentions: &[&'a Mention],
) -> Vec<(&'a Mention, Option<LineMeaning>)> {
    let mut all: Vec<_> =
        mentions.iter().map(|&mention| (mention, meaning(message, mention))).collect();
    if all.iter().any(|(_, meaning)| meaning.is_some_and(|it| it.reading.cause != Unknown)) {
        for (_, meaning) in &mut all {
            meaning.take_if(|it| it.reading.cause == Unknown);
        }
    }
    all
}

/// What one mention shows, if anything.
fn meaning(message: &LogMessage, mention: &Mention) -> Option<LineMeaning> {
    let (weight, hypothesis) = match mention.sign {
        Statement::Shows(meaning) => return Some(meaning),
        Statement::States(value) => of_value(value, message, mention)?,
        Statement::Failed(call) => {
            let (weight, hypothesis) = calls::meaning(call, message.errno_near(mention));
            let says_more = |it: &Mention| matches!(it.sign, Statement::Shows(meaning) if meaning.weight <= Caution);
            (if message.mentions.iter().any(says_more) { Symptom } else { weight }, hypothesis)
        }
        Statement::Counts(name, value) => (Caution, counters::meaning(name, value)?),
        Statement::ListsDevice if is_virtual(message.subject.device.as_ref()?) => {
            (Hint, Hypothesis::likely(WrongDevice, &[]))
        }
        _ => return None,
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
        signs.all(|sign| match sign {
            Statement::States(other) => is_of_its_kind(other),
            Statement::Shows(meaning) => meaning.weight == LastResort,
            Statement::Failed(_) | Statement::Over(_) => false,
            _ => true,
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

/// Such devices are named for their interface too, as in `siw_eth0`.
fn is_virtual(device: &Device) -> bool {
    let mut names =
        DRIVERS.iter().filter(|driver| driver.is_software).flat_map(|it| it.device_names);
    names.any(|start| device.name.starts_with(start))
}

/// A signal for each run of lines, once the whole log is read.
pub fn conclude(log: &LogRuns) -> impl Iterator<Item = Signal> {
    hindsight::review(log).into_iter().map(signal)
}

fn signal(run: LogRun) -> Signal {
    let LineMeaning { weight, reading: hypothesis, .. } = run.meaning;
    let (strength, limit) = match weight {
        Fault => (Strength::Error, Severity::Critical),
        Caution => (Strength::Inferred, Severity::Warning),
        Hint => (Strength::Stall, Severity::Info),
        Symptom | LastResort => (Strength::Aftermath, Severity::Critical),
    };
    // An old fault is a finding of its own, which comes after those of the latest failure.
    let (scope, limit) = match run.age {
        Some(_) => (Scope::Named("earlier".into(), hypothesis.cause), limit.min(Severity::Warning)),
        None => (Scope::Host(hypothesis.cause), limit),
    };
    let (events, flushes) = (run.messages, Some(run.flushes).filter(|&count| count > 0));
    let signal =
        Signal::new(run.subject.clone(), hypothesis, strength, Problem::Logged(Box::new(run)));
    Signal { scope, severity: signal.severity.min(limit), events, flushes, ..signal }
}
