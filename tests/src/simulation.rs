//! Drives `tests/simulation`, the simulated fleet.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::tools::{self, Process};
use crate::{Monitoring, host};

const STEP: Duration = Duration::from_secs(5);

pub struct SimulatedFleet {
    process: Process,
    answers: BufReader<ChildStdout>,
    folder: tempfile::TempDir,
    next_step: Instant,
}

impl SimulatedFleet {
    /// Every fault that it knows, each on other hosts.
    pub const FAULTS: [&str; 6] = [
        "node-dies",
        "server-hangs",
        "port-fails",
        "node-is-cut-off",
        "server-dies",
        "server-hangs-for-one",
    ];

    /// It needs 60 hosts or more.
    pub fn start(hosts: usize) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("rdmatrace fleet's [1]-").tempdir()?;
        let mut command = Command::new(host::target().join("release/fleet-simulation"));
        command
            .arg(folder.path())
            .arg(hosts.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = Process::start(&mut command)?;
        let answers = BufReader::new(process.0.stdout.take().context("a pipe")?);
        let mut fleet = Self { process, answers, folder, next_step: Instant::now() };
        fleet.step("")?;
        Ok(fleet)
    }

    /// Lets 5 s pass in the fleet, at once.
    pub fn step(&mut self, events: &str) -> Result<()> {
        writeln!(self.process.0.stdin.as_mut().context("a pipe")?, "{events}")?;
        ensure!(self.answers.read_line(&mut String::new())? > 0, "the simulation has ended");
        Ok(())
    }

    /// The same, in step with the clock.
    pub fn step_in_real_time(&mut self, events: &str) -> Result<()> {
        thread::sleep(self.next_step.saturating_duration_since(Instant::now()));
        self.next_step = Instant::now() + STEP;
        self.step(events)
    }

    /// Starts Prometheus, and waits until it has scraped every host.
    pub fn monitor(&mut self) -> Result<Monitoring> {
        let pages = self.folder.path().join("pages");
        let hosts = fs::read_dir(&pages)?.map(|file| Ok(file?.file_name().display().to_string()));
        let hosts = hosts.collect::<Result<Vec<_>>>()?;
        let monitoring = Monitoring::start(&pages, &hosts, "15s")?;
        crate::wait_until("every host's addresses", || {
            self.step_in_real_time("").expect("a step");
            (monitoring.query("group by (host) (rdma:address)").len() == hosts.len()).then_some(())
        });
        Ok(monitoring)
    }

    /// Each fault 100 s after the one before, and then a link that fails twice.
    pub fn write_history(&mut self) -> Result<()> {
        let link = ["spare-link-down", "spare-link-up", "spare-link-down", "spare-link-up"];
        let events =
            Self::FAULTS.iter().chain(&link).flat_map(|&event| [event].into_iter().chain([""; 19]));
        events.into_iter().try_for_each(|event| self.step(event))
    }

    pub fn logs(&self) -> PathBuf {
        self.folder.path().join("logs")
    }
}

/// Runs the SQL that `rdmatrace generate` prints for `logs`, and returns the rows of each answer.
pub fn ask_duckdb(logs: &Path) -> Result<Vec<Vec<Value>>> {
    let mut generate = Command::new(host::guest_programs().join("rdmatrace"));
    let mut sql =
        Process::start(generate.args(["generate", "sql"]).arg(logs).stdout(Stdio::piped()))?;
    let answers = host::read(
        tools::duckdb()?.args(["-json", "-bail"]).stdin(sql.0.stdout.take().context("a pipe")?),
    )?;
    Ok(serde_json::Deserializer::from_str(&answers).into_iter().collect::<Result<_, _>>()?)
}
