//! Programs that tests run on this machine. They are kept in the cache, and not installed.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result};

use crate::{Apt, host};

const SUITE: &str = "trixie";
const MONITORING: [&str; 3] = ["prometheus", "prometheus-alertmanager", "promtool"];
/// The DuckDB Foundation's own package.
const DUCKDB: &str = "duckdb-cli==2.0.1";

/// The folder into which Prometheus, Alertmanager and promtool are unpacked.
pub fn monitoring() -> Result<PathBuf> {
    host::cached("monitoring", &MONITORING, |root| {
        Apt::new(&[SUITE])?.unpack_with_dependencies(&MONITORING, SUITE, root)
    })
}

/// A program in an unpacked tree, with that tree's libraries.
pub fn unpacked(root: &Path, program: &str) -> Command {
    let libraries = root.join("usr/lib/x86_64-linux-gnu");
    let mut command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
    command.arg("--library-path").arg(&libraries).arg(root.join("usr/bin").join(program));
    command
}

pub fn duckdb() -> Result<Command> {
    let folder = host::cached("duckdb", &[DUCKDB], |folder| {
        let pip = ["-m", "pip", "install", "--quiet", "--no-deps", DUCKDB, "--target"];
        host::run(Command::new("python3").args(pip).arg(folder))
    })?;
    Ok(Command::new(folder.join("duckdb_cli/duckdb")))
}

/// The folder of Kubernetes' OpenAPI documents, which come with its Go client.
pub fn kubernetes_schemas() -> Result<PathBuf> {
    const PACKAGE: &str = "golang-k8s-client-go-dev";
    let root = host::cached("kubernetes", &[PACKAGE], |root| {
        let download = tempfile::tempdir()?;
        let package = Apt::new(&[SUITE])?.download(PACKAGE, download.path())?;
        host::run(Command::new("dpkg-deb").arg("--extract").arg(package).arg(root))
    })?;
    Ok(root.join("usr/share/gocode/src/k8s.io/client-go/openapi/openapitest/testdata"))
}

/// A child that ends when this is dropped, and with the test even if that is killed.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        // SAFETY: `prctl` is async-signal-safe.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
        command.spawn().map(Self).with_context(|| format!("starting {command:?}"))
    }

    pub fn kill(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
