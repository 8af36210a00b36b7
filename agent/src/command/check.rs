//! `rdmatrace check`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;

use super::doctor::HostFlags;
use super::{Exit, RECORDINGS};
use crate::diagnose::doctor;
use crate::diagnose::doctor::node::{self, NodeState, NodeVerdict};
use crate::diagnose::merge::{self, Clocks};
use crate::model::{Confidence, Event, Finding, Time};
use crate::sink::report;
use crate::sink::text::plain;
use crate::source::background::Task;
use crate::source::deadline::Deadline;
use crate::source::recording::Inputs;
use crate::source::{clock, setup};

/// Reads get the first, and the whole command the second, so that it answers within 5 s.
const READ_LIMIT: Duration = Duration::from_millis(4200);
const ANSWER_LIMIT: Duration = Duration::from_millis(4700);
/// node-problem-detector cuts a longer line.
const LINE_LIMIT: usize = 80;
const RECORDED_BYTES: u64 = 4 << 20;
/// An agent that runs has recorded a tick within this time.
const RUNNING: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    host: HostFlags,
    /// It is a fault if this network or NVMe mount is missing or hung, even through its server's fault
    #[arg(long, value_name = "PATH")]
    require_mount: Vec<PathBuf>,
    /// Read the running agent's open incidents from here [default: /var/lib/rdmatrace]
    #[arg(long, value_name = "DIR")]
    recordings: Option<PathBuf>,
    /// Whose exit codes to give
    #[arg(long, value_name = "CALLER", default_value = "nagios")]
    exit_codes: ExitCodes,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ExitCodes {
    /// 0 healthy, 1 warning, 2 fault, 3 unknown
    Nagios,
    /// node-problem-detector's: 0 healthy or warning, 1 fault, 2 unknown
    Npd,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<Exit> {
    let exit_codes = args.exit_codes;
    let verdict = verdict(args).unwrap_or_else(|error| NodeVerdict::unknown(format!("{error:#}")));
    let line = line(&verdict);
    if json {
        report::json(&verdict.findings, json!({"state": verdict.state, "line": line}))?;
    } else {
        report::print(&(line + "\n"))?;
    }
    // `Exit` has Nagios's names for the numbers.
    Ok(match (exit_codes, verdict.state) {
        (_, NodeState::Ok) | (ExitCodes::Npd, NodeState::Warning) => Exit::Healthy,
        (ExitCodes::Nagios, NodeState::Warning) | (ExitCodes::Npd, NodeState::Fault) => {
            Exit::Warning
        }
        (ExitCodes::Nagios, NodeState::Fault) | (ExitCodes::Npd, NodeState::Unknown) => {
            Exit::Critical
        }
        (ExitCodes::Nagios, NodeState::Unknown) => Exit::Unknown,
    })
}

fn verdict(Args { host, require_mount, recordings, .. }: Args) -> anyhow::Result<NodeVerdict> {
    let deadline = Deadline::after(ANSWER_LIMIT);
    let is_live = host.is_live();
    // The recordings may lie on a disk that hangs.
    let incidents = Task::start(move || match recordings {
        Some(folder) => open_incidents(&folder),
        // Only root may read the service's, and the checks need none.
        None if is_live => Ok(open_incidents(Path::new(RECORDINGS)).unwrap_or_default()),
        None => Ok(Vec::new()),
    });
    let examined = Task::start(move || {
        let setup = host.read(setup::read_host, READ_LIMIT)?;
        anyhow::Ok((doctor::examine(&setup), setup))
    });
    let Some((report, setup)) = examined.result(deadline).transpose()? else {
        return Ok(NodeVerdict::unknown("the host could not be read in time".into()));
    };
    let incidents = incidents.result(deadline).transpose()?;
    Ok(node::judge(report, &setup.listing, incidents, &require_mount))
}

/// The incidents that are open in the newest recording, if its agent still runs.
fn open_incidents(folder: &Path) -> anyhow::Result<Vec<Finding>> {
    let mut inputs = Inputs::open(&[folder.to_owned()])?;
    inputs.narrow(None, None, RECORDED_BYTES);
    let (mut open, mut run, mut last) = (BTreeMap::new(), None, Time::default());
    merge::replay(inputs.tracks(), &Clocks::default(), |origin, entry| {
        if run.as_ref() != Some(origin) || matches!(entry.event, Event::AgentStop(_)) {
            run = Some(origin.clone());
            open.clear();
        }
        last = last.max(entry.at.time);
        match &entry.event {
            Event::IncidentResolved(_) => drop(open.remove(&entry.incident)),
            _ => open.extend(entry.finding().map(|finding| (entry.incident.clone(), finding))),
        }
        Ok(())
    })?;
    let is_running = clock::now().time.0.duration_since(last.0).unsigned_abs() < RUNNING;
    Ok(open.into_values().filter(|_| is_running).collect())
}

fn line(verdict: &NodeVerdict) -> String {
    let state = format!("{:?}", verdict.state).to_uppercase();
    let line = format!("{state}: {}", plain(&verdict.reason));
    let end = match verdict.confidence {
        Some(Confidence::Possible) => " (cause uncertain)",
        _ => "",
    };
    let room = LINE_LIMIT - end.len();
    if line.len() <= room {
        return line + end;
    }
    format!("{}...{end}", &line[..line.floor_char_boundary(room - 3)])
}
