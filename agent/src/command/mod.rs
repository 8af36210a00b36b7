//! The command line. Each subcommand's file holds its flags and its wiring, and nothing else.

mod check;
mod config;
mod device_flags;
mod doctor;
mod explain;
mod filter;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod generate;
mod mute;
mod postmortem;
mod probe;
mod redact;
mod replay;
mod serve;
mod status;
mod survey;
mod top;
pub(crate) mod watch;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::model::{Finding, Severity};
use crate::sink::text::plain;

/// Where the service records.
const RECORDINGS: &str = "/var/lib/rdmatrace";

#[derive(Parser)]
#[command(name = "rdmatrace", version, about, args_override_self = true)]
struct Cli {
    /// Print JSON instead of text
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// What is failing right now? Streams incidents until stopped
    Watch(Box<watch::Args>),
    /// Open incidents, and the load of ports, mounts and owners, live on one screen
    Top(Box<top::Args>),
    /// Which devices are here, and who really uses RDMA?
    Status(status::Args),
    /// Is this host set up right?
    Doctor(doctor::Args),
    /// Should this host take jobs? One line within 5 s, for a scheduler
    Check(check::Args),
    /// Does RDMA work from here to there, and at which stage does it stop?
    Probe(probe::Args),
    /// Answer probes from other hosts
    Serve(serve::Args),
    /// Why is this mount hung, or why was it?
    Postmortem(postmortem::Args),
    /// What happened in these recordings?
    Replay(replay::Args),
    /// What does this log, pasted output or code mean?
    Explain(explain::Args),
    /// Mute a peer, mount, device or cause during maintenance, or list what is muted
    Mute(Box<mute::Args>),
    /// Write the JSON schema, SQL for a fleet's logs, man pages or shell completions
    Generate(generate::Args),
    /// The child process that reads devices
    #[command(hide = true)]
    Survey(survey::Args),
}

/// Exit codes, as Nagios reads them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Healthy = 0,
    Warning = 1,
    Critical = 2,
    /// Could not tell, could not start, or bad usage.
    Unknown = 3,
}

impl Exit {
    /// The code for the worst of `findings`.
    pub fn of(findings: &[Finding]) -> Self {
        match findings.iter().map(|finding| finding.severity).max() {
            None | Some(Severity::Info) => Self::Healthy,
            Some(Severity::Warning) => Self::Warning,
            Some(Severity::Error | Severity::Critical) => Self::Critical,
        }
    }
}

pub fn main() -> ExitCode {
    let level = std::env::var("RDMATRACE_LOG").ok().and_then(|level| level.parse().ok());
    tracing_subscriber::fmt()
        .with_max_level(level.unwrap_or(tracing::Level::INFO))
        .with_writer(std::io::stderr)
        .with_target(false)
        .without_time()
        .log_internal_errors(false)
        .init();
    let exit = run().unwrap_or_else(|error| {
        tracing::error!("{}", plain(&format!("{error:#}")));
        Exit::Unknown
    });
    ExitCode::from(exit as u8)
}

fn run() -> anyhow::Result<Exit> {
    let Cli { json, command } = match Cli::try_parse_from(config::arguments()?) {
        Ok(cli) => cli,
        Err(usage) => {
            let _ = usage.print();
            return Ok(if usage.use_stderr() { Exit::Unknown } else { Exit::Healthy });
        }
    };
    match command {
        Command::Watch(args) => watch::run(*args, json),
        Command::Top(args) => top::run(*args, json),
        Command::Status(args) => status::run(args, json),
        Command::Doctor(args) => doctor::run(args, json),
        Command::Check(args) => check::run(args, json),
        Command::Probe(args) => probe::run(args, json),
        Command::Serve(args) => serve::run(args, json),
        Command::Postmortem(args) => postmortem::run(args, json),
        Command::Replay(args) => replay::run(args, json),
        Command::Explain(args) => explain::run(args, json),
        Command::Mute(args) => mute::run(*args, json),
        Command::Generate(args) => generate::run(args),
        Command::Survey(args) => survey::run(args),
    }
}

/// Reads a flag such as `90s`, `5m` or `1h 30m`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
    let span = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string()),
        Err(_) => humantime::parse_duration(text).map_err(|error| error.to_string()),
    };
    span.and_then(|span| {
        if span <= LONGEST { Ok(span) } else { Err("it must be at most ten years".into()) }
    })
}
