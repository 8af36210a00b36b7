//! Prometheus and Alertmanager on loopback, with the shipped rules. They scrape pages from a folder.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use tiny_http::{Request, Response, Server};

use crate::tools::{self, Process};
use crate::{Guest, Job, host, wait_until};

const ANY_PORT: &str = "127.0.0.1:0";

pub struct Monitoring {
    prometheus: SocketAddr,
    notifications: Arc<Mutex<Vec<Value>>>,
    server: Arc<Server>,
    _processes: [Process; 2],
    folder: tempfile::TempDir,
}

impl Monitoring {
    /// A host is up while `pages` has a file of its name.
    pub fn start(pages: &Path, hosts: &[impl AsRef<str>], scrape_interval: &str) -> Result<Self> {
        let server = Arc::new(Server::http(ANY_PORT).map_err(|error| anyhow!(error))?);
        let notifications = Arc::<Mutex<Vec<Value>>>::default();
        let (serving, received, pages) = (server.clone(), notifications.clone(), pages.to_owned());
        thread::spawn(move || {
            serving.incoming_requests().for_each(|request| answer(request, &pages, &received))
        });

        let (folder, own) = (tempfile::tempdir()?, server.server_addr().to_string());
        let free = [TcpListener::bind(ANY_PORT)?, TcpListener::bind(ANY_PORT)?];
        let (prometheus, alertmanager) = (free[0].local_addr()?, free[1].local_addr()?);
        let target = |host: &str| json!({"targets": [own], "labels": {"instance": host, "__metrics_path__": format!("/{host}")}});
        let settings = json!({
            "global": {"scrape_interval": scrape_interval, "evaluation_interval": scrape_interval},
            "rule_files": [shipped("alerts.yml"), shipped("fleet.yml")],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]},
            "scrape_configs": [{"job_name": "rdmatrace", "static_configs": Vec::from_iter(hosts.iter().map(|it| target(it.as_ref())))}],
        });
        fs::write(folder.path().join("prometheus.yml"), settings.to_string())?;
        let routes =
            fs::read_to_string(shipped("alertmanager.yml"))?.replace("127.0.0.1:5001", &own);
        fs::write(folder.path().join("prometheus-alertmanager.yml"), routes)?;

        let root = tools::monitoring()?;
        let start = |program: &str, address: SocketAddr, flags: [&str; 2]| {
            // Debian's Alertmanager reads its templates from a fixed path.
            let (unpacked, mut command) =
                (tools::unpacked(&root, program), Command::new("unshare"));
            command.args([
                "--map-root-user",
                "--mount",
                "sh",
                "-c",
                r#"mount --bind "$0" /usr/share && exec "$@""#,
            ]);
            command
                .arg(root.join("usr/share"))
                .arg(unpacked.get_program())
                .args(unpacked.get_args());
            command
                .arg(format!("--config.file={program}.yml"))
                .arg(format!("--web.listen-address={address}"));
            let log = File::create(folder.path().join(program).with_extension("log"))?;
            Process::start(command.args(flags).current_dir(folder.path()).stderr(log))
        };
        drop(free);
        let _processes = [
            start(
                "prometheus-alertmanager",
                alertmanager,
                ["--storage.path=alerts", "--cluster.listen-address="],
            )?,
            start(
                "prometheus",
                prometheus,
                ["--storage.tsdb.path=series", "--scrape.discovery-reload-interval=1s"],
            )?,
        ];
        Ok(Self { prometheus, notifications, server, _processes, folder })
    }

    /// The series that Prometheus answers with, once it has started.
    pub fn query(&self, expression: &str) -> Vec<Value> {
        let answer = self.get("query", &[("query", expression)]);
        answer["result"].as_array().expect("a vector").clone()
    }

    /// Each group of rules, with how long it last took. No rule may have failed.
    pub fn rule_groups(&self) -> Vec<Value> {
        let groups = self.get("rules", &[("exclude_alerts", "true")])["groups"]
            .as_array()
            .expect("groups")
            .clone();
        for rule in groups.iter().flat_map(|group| group["rules"].as_array()).flatten() {
            assert_ne!(rule["health"], "err", "{rule:#}");
        }
        groups
    }

    fn get(&self, path: &str, parameters: &[(&str, &str)]) -> Value {
        wait_until("Prometheus to answer", || {
            let url = format!("http://{}/api/v1/{path}", self.prometheus);
            let request = parameters
                .iter()
                .fold(minreq::get(url), |it, (key, value)| it.with_param(*key, *value));
            let answer = request.send().ok().filter(|answer| answer.status_code == 200)?;
            Some(serde_json::from_slice::<Value>(answer.as_bytes()).ok()?["data"].take())
        })
    }

    /// What Alertmanager has sent to the on-call receiver.
    pub fn notifications(&self) -> Vec<Value> {
        self.notifications.lock().expect("the receiver's thread").clone()
    }
}

impl Drop for Monitoring {
    fn drop(&mut self) {
        self.server.unblock();
        for log in
            ["prometheus.log", "prometheus-alertmanager.log"].iter().filter(|_| thread::panicking())
        {
            eprintln!(
                "---- {log} ----\n{}",
                fs::read_to_string(self.folder.path().join(log)).unwrap_or_default()
            );
        }
    }
}

fn shipped(file: &str) -> PathBuf {
    host::workspace().join("packaging/prometheus").join(file)
}

/// Takes a notification, or serves a page.
fn answer(mut request: Request, pages: &Path, notifications: &Mutex<Vec<Value>>) {
    let page = match request.url().trim_start_matches('/') {
        "" => {
            let notification = serde_json::from_reader(request.as_reader()).unwrap_or_default();
            notifications.lock().expect("the test's thread").push(notification);
            Ok(String::new())
        }
        host => fs::read_to_string(pages.join(host)),
    };
    let _ = request.respond(match page {
        Ok(page) => Response::from_string(page),
        Err(_) => Response::from_string("").with_status_code(503),
    });
}

impl Guest {
    /// Keeps a copy of the page that `host` serves in the share, under this guest's name, for [`Monitoring`].
    /// Guests have no other way to this machine.
    pub fn relay_metrics(&self, host: &str) -> Job<'_> {
        let page = format!("/share/{}", self.name());
        self.spawn(&format!(
            "while true; do
                busybox wget -qO {page}.new http://{host}:9754/metrics 2>/dev/null && busybox mv {page}.new {page} || rm -f {page}
                busybox sleep 2
            done"
        ))
    }
}
