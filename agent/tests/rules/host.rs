//! A made-up host that feeds a diagnosis.

use rdmatrace::diagnose::Diagnosis;
use rdmatrace::model::Request;
use serde_json::{Value, json};

pub const RETRY_EXC_ERR: u32 = 12;
pub const RTS: u32 = 3;
pub const ERR: u32 = 6;
pub const DOWN: u32 = 1;
pub const INIT: u32 = 2;
pub const ACTIVE: u32 = 4;

/// Whether `value` holds all of `pattern`: its keys, and a match for each of its array items.
pub fn has(value: &Value, pattern: &Value) -> bool {
    match (value, pattern) {
        (_, Value::Object(pattern)) => pattern.iter().all(|(key, wanted)| has(&value[key], wanted)),
        (Value::Array(items), Value::Array(pattern)) => {
            pattern.iter().all(|wanted| items.iter().any(|item| has(item, wanted)))
        }
        _ => value == pattern,
    }
}

pub struct Host {
    diagnosis: Diagnosis,
    millis: u64,
    pub driver: &'static str,
    pub link_layer: &'static str,
    /// The device that `on_port` speaks of.
    pub rail: u32,
    /// The latest line of each incident, with the severity that it had while open.
    pub incidents: Vec<Value>,
    pub requests: Vec<Request>,
}

impl Host {
    /// A host whose ports have been up for a while, and whose hooks see QPs.
    pub fn with(driver: &'static str, link_layer: &'static str, rails: u32) -> Self {
        let (diagnosis, incidents, requests) = (Diagnosis::new("run"), Vec::new(), Vec::new());
        let mut host =
            Self { diagnosis, millis: 1_000_000, driver, link_layer, rail: 0, incidents, requests };
        host.see(json!({"type": "agent.coverage", "hooks": [{"name": "_ib_modify_qp", "coverage": "attached"}]}));
        for rail in (0..rails).rev() {
            host.rail = rail;
            host.port(ACTIVE);
        }
        host.wait(20);
        host
    }

    pub fn infiniband() -> Self {
        Self::with("mlx5", "InfiniBand", 1)
    }

    pub fn see(&mut self, mut line: Value) {
        line["time"] = json!("2026-01-01T00:00:00Z");
        line["mono_us"] = json!(self.millis * 1000);
        let reaction = self.diagnosis.observe(serde_json::from_value(line).unwrap());
        self.requests.extend(reaction.requests);
        for entry in reaction.entries.iter().filter(|entry| entry.event.verdict().is_some()) {
            let mut line = json!(entry);
            match self.incidents.iter_mut().find(|known| known["incident"] == line["incident"]) {
                Some(known) if line["resolution"].is_string() => {
                    line["severity"] = known["severity"].take();
                    *known = line;
                }
                Some(known) => *known = line,
                None => self.incidents.push(line),
            }
        }
    }

    pub fn device(&self) -> String {
        format!("{}_{}", self.driver, self.rail)
    }

    pub fn on_device(&mut self, mut line: Value) {
        line["device"] = json!({"name": self.device()});
        self.see(line);
    }

    pub fn on_port(&mut self, mut line: Value) {
        line["device"] = json!({"name": self.device(), "port": 1});
        self.see(line);
    }

    pub fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.millis += 1000;
            self.see(json!({"type": "agent.tick"}));
        }
    }

    pub fn port(&mut self, state: u32) {
        let gids = [
            json!({"index": 3, "gid": format!("::ffff:198.51.100.{}", self.rail + 1), "gid_type": "RoCE v2"}),
        ];
        let port = json!({"port": 1, "state": {"code": state}, "link_layer": self.link_layer, "gids": gids});
        self.on_device(json!({"type": "device.state", "name": self.device(), "driver": self.driver, "ports": [port]}));
    }

    pub fn event(&mut self, code: u32) {
        self.on_port(json!({"type": "async.event", "event": {"code": code}}));
    }

    /// A process's QP moves to RTS.
    pub fn connect(&mut self, owner: &Value, qp: u32, peer: Value) {
        self.on_port(json!({"type": "qp.state", "new_state": {"code": RTS}, "asked_by": owner, "owner": owner, "qp": {"num": qp}, "peer": peer}));
    }

    pub fn listed(&mut self, qp: u32, state: u32) {
        self.on_port(json!({"type": "qp.listed", "qp": {"num": qp}, "qp_type": {"code": 2}, "state": {"code": state}}));
    }

    pub fn destroy(&mut self, qp: u32) {
        self.on_port(json!({"type": "qp.destroyed", "qp": {"num": qp}}));
    }

    pub fn fail(&mut self, qp: u32, status: u32) {
        self.on_port(
            json!({"type": "completion.error", "qp": {"num": qp}, "status": {"code": status}}),
        );
    }

    pub fn counters(&mut self, rises: &[(&str, u64)]) {
        let counters: Vec<Value> =
            rises.iter().map(|(name, delta)| json!({"name": name, "delta": delta})).collect();
        self.on_port(json!({"type": "port.counters", "counters": counters, "interval_ms": 1000}));
    }

    pub fn log(&mut self, text: &str) {
        self.on_device(json!({"type": "kernel.log", "text": text}));
    }

    /// Mounts /data from 192.0.2.2, over QP 50.
    pub fn mount_nfs(&mut self) {
        let (owner, peer) = (json!({"module": "rpcrdma"}), nfs_server());
        self.see(json!({"type": "mount.added", "mounts": ["/data"], "peer": peer, "fs_type": "nfs4", "export": "s:/", "transport": "rdma"}));
        self.connect(&owner, 50, peer.clone());
        self.on_port(json!({"type": "cm.event", "event": {"code": 9}, "owner": owner, "qp": {"num": 50}, "peer": peer}));
    }

    /// Requests of /data go unanswered for so many seconds.
    pub fn nfs_hangs(&mut self, seconds: std::ops::Range<u64>, connected: bool) {
        for second in seconds {
            self.see(json!({"type": "nfs.queue", "waiting": 1, "oldest_ms": second * 1000, "connected": connected, "connects": 1,
                "peer": nfs_server(), "owner": {"module": "rpcrdma"}, "mounts": ["/data"]}));
            self.wait(1);
        }
    }

    /// Each incident as `cause confidence`, and then its resolution if it has one.
    pub fn verdicts(&self) -> Vec<String> {
        let words = |line: &Value| {
            let words =
                ["cause", "confidence", "resolution"].iter().filter_map(|key| line[key].as_str());
            words.collect::<Vec<_>>().join(" ")
        };
        self.incidents.iter().map(words).collect()
    }

    #[track_caller]
    pub fn assert_silent(&self) {
        assert_eq!(self.verdicts(), [""; 0]);
    }

    #[track_caller]
    pub fn assert_one(&self, pattern: Value) {
        assert!(
            matches!(&self.incidents[..], [only] if has(only, &pattern)),
            "{:#}",
            json!(self.incidents)
        );
    }
}

pub fn nfs_server() -> Value {
    json!({"addr": "192.0.2.2", "port": 20049})
}

pub fn process(pid: u32) -> Value {
    json!({"pid": pid, "comm": "python"})
}
