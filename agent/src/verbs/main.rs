//! `rdmatrace-verbs`: the active probe, and the only code that calls libibverbs.
//!
//! `rdmatrace` starts it with a task as JSON, and reads its progress, a line at a time. A call
//! that hangs here therefore hangs nothing else.

mod checklist;
mod connection;
mod counters;
mod data;
mod link;
mod loopback;
mod path;
mod port;
mod serve;
mod service;
mod sweep;
mod sys;
mod tcp;

use std::io::Write;
use std::process::ExitCode;

use rdmatrace::model::probe::{ChildTask, PROCESS, Progress};
use rustix::process::{Signal, set_parent_process_death_signal};

fn main() -> ExitCode {
    let argument = std::env::args_os().nth(1).unwrap_or_default();
    let Ok(task) = serde_json::from_slice(argument.as_encoded_bytes()) else {
        let version = env!("CARGO_PKG_VERSION");
        let _ = writeln!(
            std::io::stderr(),
            "{PROCESS} {version} is only run by rdmatrace {version}: see rdmatrace probe --help"
        );
        return ExitCode::from(3);
    };
    // Had the parent died before this, the first line would find the pipe closed.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    let devices = sys::device_names();
    checklist::send_progress(&Progress::Devices(devices.clone()));
    match task {
        ChildTask::List => {}
        ChildTask::Loopback(device) => loopback::run(&device),
        ChildTask::Probe(plan) => path::run(&plan, Default::default(), &devices),
        ChildTask::ProbeWith(plan, options) => path::run(&plan, options, &devices),
        ChildTask::Serve(options) => {
            checklist::send_progress(&Progress::GaveUp(serve::run(options)))
        }
    }
    ExitCode::SUCCESS
}
