//! A simulated fleet for the tests of the alert rules and the SQL. Each host runs the real diagnosis on
//! made-up observations, and leaves its metrics page and its JSON log in a folder.
//!
//! Arguments: the folder, and the number of hosts. Each line of input lets 5 s pass, and may name
//! events that begin then. Each is answered with a line once the files are written.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rdmatrace::diagnose::Diagnosis;
use rdmatrace::model::{Event, Line, Origin};
use rdmatrace::sink::addresses::OwnAddresses;
use rdmatrace::sink::metrics::Metrics;
use serde_json::{Value, json};

const STEP_S: u64 = 5;
const RAILS: usize = 8;
/// The first hosts are NFS servers. The others mount two of them, and run jobs in groups.
const SERVERS: usize = 6;
const JOB_SIZE: usize = 10;

/// The hosts to which things happen.
const HUNG_SERVER: usize = 0;
const PARTLY_HUNG_SERVER: usize = 1;
const ITS_VICTIM: usize = 55;
const DEAD_SERVER: usize = 2;
const DEAD_NODE: usize = 13;
const CUT_OFF_NODE: usize = 23;
const NODE_WITH_BAD_PORT: usize = 33;
const BAD_RAIL: usize = 5;
const FLAPPING_NODE: usize = 43;

#[derive(Default)]
struct Faults {
    dead: BTreeSet<usize>,
    is_hung: bool,
    is_partly_hung: bool,
    is_cut_off: bool,
    down: BTreeSet<(usize, usize)>,
    /// The agents of the hosts whose number ends in this digit are stopped.
    restarting: Option<usize>,
}

impl Faults {
    fn begin(&mut self, event: &str) -> Result<()> {
        match event.split_once('=').unwrap_or((event, "")) {
            ("server-hangs", _) => self.is_hung = true,
            ("server-hangs-for-one", _) => self.is_partly_hung = true,
            ("server-dies", _) => _ = self.dead.insert(DEAD_SERVER),
            ("node-dies", _) => _ = self.dead.insert(DEAD_NODE),
            ("node-is-cut-off", _) => self.is_cut_off = true,
            ("port-fails", _) => _ = self.down.insert((NODE_WITH_BAD_PORT, BAD_RAIL)),
            ("spare-link-down", _) => _ = self.down.insert((FLAPPING_NODE, RAILS - 1)),
            ("spare-link-up", _) => _ = self.down.remove(&(FLAPPING_NODE, RAILS - 1)),
            ("restart", digit) => self.restarting = Some(digit.parse()?),
            _ => bail!("unknown event {event}"),
        }
        Ok(())
    }

    fn connects(&self, ends: [usize; 2], rail: usize) -> bool {
        ends.into_iter().all(|host| {
            let is_cut_off = self.is_cut_off && host == CUT_OFF_NODE;
            !(is_cut_off || self.dead.contains(&host) || self.down.contains(&(host, rail)))
        })
    }

    fn answers(&self, server: usize, client: usize) -> bool {
        !(self.is_hung && server == HUNG_SERVER
            || self.is_partly_hung && (server, client) == (PARTLY_HUNG_SERVER, ITS_VICTIM))
    }
}

fn name(host: usize) -> String {
    format!("{}{host}", if host < SERVERS { "server" } else { "node" })
}

fn address(host: usize, rail: usize) -> String {
    format!("10.{rail}.{}.{}", host / 250, host % 250 + 1)
}

/// A QP of an NFS mount or of a job.
struct Connection {
    host: usize,
    rail: usize,
    subject: Value,
    is_broken: bool,
    waited_s: u64,
}

struct Agent {
    host: usize,
    origin: Origin,
    now_s: u64,
    diagnosis: Diagnosis,
    metrics: Metrics,
    addresses: OwnAddresses,
    log: PathBuf,
    seq: u64,
    is_up: [bool; RAILS],
}

impl Agent {
    fn start(host: usize, now_s: u64, folder: &Path) -> Result<Self> {
        let origin = Origin { run: format!("{host:04x}{now_s:04x}"), host: name(host) };
        let log = folder.join("logs").join(&origin.host).join("events.jsonl");
        fs::create_dir_all(log.parent().context("a folder")?)?;
        let (diagnosis, metrics) = (Diagnosis::new(&origin.run), Metrics::default());
        metrics.name_host(&origin.host);
        let addresses = OwnAddresses::default();
        let mut agent = Self {
            host,
            origin,
            now_s,
            diagnosis,
            metrics,
            addresses,
            log,
            seq: 0,
            is_up: [true; RAILS],
        };
        agent.see(
            json!({"type": "agent.start", "version": "0", "kernel": "0", "stall_after_ms": 5000}),
            &json!({}),
        )?;
        (0..RAILS).try_for_each(|rail| agent.read_port(rail))?;
        Ok(agent)
    }

    /// Most clocks are a few seconds off, and one in seven by minutes.
    fn skew_s(&self) -> i64 {
        (self.host as i64 * 37 % 9 - 4) * if self.host % 7 == 3 { 50 } else { 1 }
    }

    fn see(&mut self, mut line: Value, subject: &Value) -> Result<()> {
        let time = jiff::Timestamp::from_second(1_767_225_600 + self.now_s as i64 + self.skew_s())?;
        (line["time"], line["mono_us"]) =
            (json!(time.to_string()), json!((1000 + self.now_s) * 1_000_000));
        subject
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| line[key] = value.clone());
        for entry in self.diagnosis.observe(serde_json::from_value(line)?).entries {
            self.metrics.observe(&entry);
            let addresses = self.addresses.note(&entry).then(|| self.addresses.line(entry.at));
            for entry in [entry]
                .into_iter()
                .chain(addresses)
                .filter(|it| !it.is_routine() && it.event != Event::Tick)
            {
                self.seq += 1;
                let line =
                    serde_json::to_string(&Line::new(self.seq, &self.origin, &entry))? + "\n";
                File::options()
                    .create(true)
                    .append(true)
                    .open(&self.log)?
                    .write_all(line.as_bytes())?;
            }
        }
        Ok(())
    }

    fn read_port(&mut self, rail: usize) -> Result<()> {
        let gid = json!({"index": 3, "gid": format!("::ffff:{}", address(self.host, rail)), "gid_type": "RoCE v2"});
        let state = if self.is_up[rail] { 4 } else { 1 };
        let port =
            json!({"port": 1, "state": {"code": state}, "link_layer": "Ethernet", "gids": [gid]});
        let name = format!("mlx5_{rail}");
        self.see(
            json!({"type": "device.state", "name": name, "driver": "mlx5", "ports": [port]}),
            &json!({"device": {"name": name}}),
        )
    }

    fn connect(&mut self, Connection { subject, .. }: &Connection) -> Result<()> {
        if subject["mounts"].is_array() {
            self.see(json!({"type": "mount.added", "fs_type": "nfs4", "export": "s:/", "transport": "rdma"}), subject)?;
        }
        self.see(
            json!({"type": "qp.state", "new_state": {"code": 3}, "asked_by": subject["owner"]}),
            subject,
        )
    }

    fn work(&mut self, connection: &mut Connection, faults: &Faults) -> Result<()> {
        let Connection { host, rail, subject, is_broken, waited_s } = connection;
        if !*is_broken && !faults.connects([self.host, *host], *rail) {
            *is_broken = true;
            self.see(json!({"type": "completion.error", "status": {"code": 12}}), subject)?;
        }
        if !subject["mounts"].is_array() {
            return Ok(());
        }
        if *is_broken || !faults.answers(*host, self.host) {
            *waited_s += STEP_S;
            let queue = json!({"type": "nfs.queue", "waiting": 1, "oldest_ms": *waited_s * 1000, "connected": !*is_broken, "connects": 1});
            return self.see(queue, subject);
        }
        let work = |count: u64| json!({"operations": count, "bytes": count * 8192, "queue_ms": 0, "reply_ms": count});
        let activity = json!({"type": "nfs.activity", "interval_ms": STEP_S * 1000, "reads": work(0), "writes": work(500),
            "lookups": work(0), "others": work(0), "retransmissions": 0});
        self.see(activity, subject)
    }
}

/// Two mounts on the first rail, and QPs to the ranks before and after it on the other rails but the last.
fn connections(own: usize, hosts: usize) -> Vec<Connection> {
    if own < SERVERS {
        return Vec::new();
    }
    let job = own / JOB_SIZE;
    let mounts = [own % SERVERS, (own + 3) % SERVERS].map(|server| {
        (server, 0, json!({"owner": {"module": "rpcrdma"}, "mounts": [format!("/data{server}")], "peer": {"port": 20049}}))
    });
    let ranks = [1, JOB_SIZE - 1].map(|offset| job * JOB_SIZE + (own + offset) % JOB_SIZE);
    let ranks = ranks.into_iter().filter(|rank| (SERVERS..hosts).contains(rank));
    let owner = json!({"owner": {"pid": 100, "comm": "python", "job": format!("{}", 7000 + job)}});
    let qps = ranks
        .flat_map(|rank| (1..RAILS - 1).map(move |rail| (rank, rail)))
        .map(|(rank, rail)| (rank, rail, owner.clone()));
    let connection = |(qp, (host, rail, mut subject)): (u32, (usize, usize, Value))| {
        (subject["device"], subject["qp"]) =
            (json!({"name": format!("mlx5_{rail}"), "port": 1}), json!({"num": qp}));
        subject["peer"]["addr"] = json!(address(host, rail));
        Connection { host, rail, subject, is_broken: false, waited_s: 0 }
    };
    (100..).zip(mounts.into_iter().chain(qps)).map(connection).collect()
}

struct Host {
    number: usize,
    agent: Option<Agent>,
    connections: Vec<Connection>,
}

impl Host {
    fn step(&mut self, now_s: u64, faults: &Faults, folder: &Path) -> Result<()> {
        let page = folder.join("pages").join(name(self.number));
        if faults.dead.contains(&self.number) || faults.restarting == Some(self.number % 10) {
            return Ok(self.agent.take().map_or(Ok(()), |_| fs::remove_file(page))?);
        }
        let agent = match &mut self.agent {
            Some(agent) => agent,
            None => {
                let mut agent = Agent::start(self.number, now_s, folder)?;
                self.connections.iter().try_for_each(|connection| agent.connect(connection))?;
                self.agent.insert(agent)
            }
        };
        agent.now_s = now_s;
        for rail in 0..RAILS {
            let is_up = !faults.down.contains(&(self.number, rail));
            if std::mem::replace(&mut agent.is_up[rail], is_up) != is_up {
                agent.read_port(rail)?;
            }
        }
        self.connections.iter_mut().try_for_each(|connection| agent.work(connection, faults))?;
        agent.see(json!({"type": "agent.tick"}), &json!({}))?;
        let draft = page.with_extension("new");
        fs::write(&draft, agent.metrics.page())?;
        Ok(fs::rename(draft, page)?)
    }
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [folder, hosts] = &arguments[..] else { bail!("give a folder and a number of hosts") };
    let (folder, count) = (Path::new(folder), hosts.parse()?);
    fs::create_dir_all(folder.join("pages"))?;
    let host = |number| Host { number, agent: None, connections: connections(number, count) };
    let (mut hosts, mut faults) = (Vec::from_iter((0..count).map(host)), Faults::default());
    for (step, line) in (0..).zip(io::stdin().lines()) {
        faults.restarting = None;
        line?.split_whitespace().try_for_each(|event| faults.begin(event))?;
        hosts.iter_mut().try_for_each(|host| host.step(step * STEP_S, &faults, folder))?;
        println!("{}", step * STEP_S);
    }
    Ok(())
}
