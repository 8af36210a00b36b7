//! `rdmatrace probe`

use std::time::Duration;

use anyhow::ensure;
use serde::Serialize;

use super::Exit;
use super::redact::{self, RedactFlag};
use crate::diagnose::probe::{all_findings, findings, is_conclusive, summary};
use crate::model::probe::{
    Depth, Ends, NFS_PORT, Plan, ProbeOptions, Report, SERVE_PORT, Stage, TrafficClass, UNUSED_PORT,
};
use crate::model::{Device, Finding};
use crate::sink::text::{Style, plain};
use crate::sink::{checklist, report};
use crate::source::probe;

const MOST_PEERS: usize = 1024;

#[derive(clap::Args)]
pub struct Args {
    /// Addresses or host names. Without one, the local devices are tested in loopback
    #[arg(value_name = "PEER")]
    peers: Vec<String>,
    /// Use this device, whatever the route says
    #[arg(long, short, value_name = "NAME[/PORT]", value_parser = device)]
    device: Option<Device>,
    /// Connect to the service on this RDMA port; on 20049, call NFS's NULL procedure too
    #[arg(long, short, requires = "peers", value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// The service is NFS, whatever its port [default port: 20049]
    #[arg(long, requires = "peers")]
    nfs: bool,
    /// The TCP port of the peer's `rdmatrace serve`
    #[arg(long, value_name = "PORT", default_value_t = SERVE_PORT, value_parser = serve_port)]
    serve_port: u16,
    /// Measure the bandwidth to `rdmatrace serve` for this long, at most 10s. It fills the link meanwhile [default: 2s]
    #[arg(long, value_name = "TIME", requires = "peers", conflicts_with_all = ["port", "nfs"], value_parser = measuring_time)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "2s")]
    bandwidth: Option<Duration>,
    /// Send with this type of service: four times the DSCP, as in NCCL_IB_TC
    #[arg(long, value_name = "0-255", requires = "peers")]
    tos: Option<u8>,
    /// Use this service level for raw verbs and for measuring; rdma_cm chooses its own
    #[arg(long, value_name = "0-15", requires = "peers", conflicts_with_all = ["port", "nfs"])]
    #[arg(value_parser = clap::value_parser!(u8).range(..16))]
    sl: Option<u8>,
    /// The most time for one peer or device
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = super::duration)]
    timeout: Duration,
    #[command(flatten)]
    redact: RedactFlag,
}

#[derive(Serialize)]
struct More<'a> {
    stages: Vec<&'a Stage>,
    ends: Vec<&'a Ends>,
    notes: &'a [String],
}

pub fn run(args: Args, json: bool) -> anyhow::Result<Exit> {
    let reports = if args.peers.is_empty() {
        probe::devices(args.device.as_ref(), args.timeout)?
    } else {
        let class = TrafficClass { tos: args.tos, service_level: args.sl };
        probe::peers_with(
            &plans(&args)?,
            ProbeOptions { class, bandwidth: args.bandwidth },
            args.timeout,
        )?
    };
    let (found, notes) = (all_findings(&reports), notes(&reports));
    let stages = reports.iter().flat_map(|report| &report.stages).collect();
    let ends = reports.iter().flat_map(|report| &report.ends).collect();
    let text = (!json).then(|| text(&reports, &found, &notes));
    redact::print(args.redact.redactor(), &found, More { stages, ends, notes: &notes }, text)?;
    Ok(match Exit::of(&found) {
        Exit::Healthy if !reports.iter().all(is_conclusive) => Exit::Unknown,
        exit => exit,
    })
}

fn plans(args: &Args) -> anyhow::Result<Vec<Plan>> {
    ensure!(args.peers.len() <= MOST_PEERS, "one probe takes at most {MOST_PEERS} peers");
    let depth = match args.port.or(args.nfs.then_some(NFS_PORT)) {
        Some(UNUSED_PORT) => Depth::Path,
        Some(port) => Depth::Service { port, nfs: args.nfs || port == NFS_PORT },
        None => Depth::Data { port: args.serve_port },
    };
    let mut plans = Vec::new();
    for peer in &args.peers {
        let plan = Plan { peer: probe::resolve(peer)?, device: args.device.clone(), depth };
        if !plans.contains(&plan) {
            plans.push(plan);
        }
    }
    Ok(plans)
}

/// Each summary once; among several peers, with the peer that it is about.
fn notes(reports: &[Report]) -> Vec<String> {
    let note = |report: &Report| match report.peer {
        Some(peer) if reports.len() > 1 => Some(format!("{peer}: {}", summary(report)?)),
        _ => summary(report),
    };
    let mut notes: Vec<String> = reports.iter().filter_map(note).collect();
    notes.dedup();
    notes
}

fn text(reports: &[Report], found: &[Finding], notes: &[String]) -> String {
    let style = Style::for_stdout();
    let mut parts = match reports {
        [Report { peer: Some(_), .. }, _, ..] => {
            let verdict = |it: &Report| (findings(it).into_iter().next(), is_conclusive(it));
            vec![checklist::table(&style, reports, verdict)]
        }
        _ => reports.iter().map(|report| checklist::stages(&style, report)).collect(),
    };
    parts.push(report::findings(&style, found));
    parts.push(notes.iter().map(|note| format!("{}\n", plain(note))).collect());
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn measuring_time(text: &str) -> Result<Duration, String> {
    let span = super::duration(text)?;
    (100..=10_000)
        .contains(&span.as_millis())
        .then_some(span)
        .ok_or("it must be from 100ms to 10s".into())
}

/// Reads `mlx5_0`, `mlx5_0/1`, or `mlx5_0:1` as NCCL and UCX write it.
pub(super) fn device(text: &str) -> Result<Device, String> {
    let Some((name, port)) = text.split_once(['/', ':']) else {
        return Ok(Device::new(text, None));
    };
    match port.parse::<u8>() {
        Ok(port @ 1..) => Ok(Device::new(name, Some(port.into()))),
        _ => Err("a device's port is a number from 1 to 255".into()),
    }
}

pub(super) fn serve_port(text: &str) -> Result<u16, String> {
    match text.parse() {
        Ok(port) if (UNUSED_PORT - 1..=UNUSED_PORT).contains(&port) => Err(format!(
            "serve takes this port and the next, and nothing may listen on {UNUSED_PORT}"
        )),
        Ok(port @ 1..=65534) => Ok(port),
        _ => Err("a port from 1 to 65534 is needed".into()),
    }
}
