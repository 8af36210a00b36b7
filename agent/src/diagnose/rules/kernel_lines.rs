//! Lines of the kernel's log and health reports: a few show a fault that no hook sees, and the others are evidence.

use super::Context;
use crate::diagnose::problem::Problem;
use crate::diagnose::signal::{Signal, Strength};
use crate::knowledge::kernel_log;
use crate::model::fact::Significance;
use crate::model::{Cause, Event};

pub fn apply(context: &mut Context) {
    let entry = context.entry;
    let meaning = match &entry.event {
        Event::KernelLog(line) => kernel_log::meaning(&line.text.to_ascii_lowercase()),
        Event::DeviceHealth(report) => kernel_log::of_health_reporter(&report.reporter),
        _ => return,
    };
    let Some(meaning) = meaning else {
        return context.signals.push(Signal::supporting(entry));
    };
    let mut subject = entry.subject.clone();
    let is_failure = meaning.reading.cause == Cause::DeviceFatal && subject.device.is_some();
    if let (Some(device), Some(port), false) =
        (&mut subject.device, context.state.port(&entry.subject), is_failure)
    {
        device.port = Some(port.port);
    }
    let strength = if is_failure { Strength::Device } else { Strength::Error };
    let signal =
        Signal::new(subject, meaning.reading, strength, Problem::KernelLine(meaning.words));
    let signal = signal.citing(entry);
    context.signals.push(match meaning.weight {
        Significance::Caution => signal.warning(),
        _ if is_failure => super::ports::with_users(signal, context),
        _ => signal,
    });
}
