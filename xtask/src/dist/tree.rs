//! The files that a package installs.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use lab::host;

use super::licences;

const DOCS: &str = "usr/share/doc/rdmatrace";

const FILES: [(&str, &str); 10] = [
    ("packaging/rdmatrace.toml", "etc/rdmatrace/rdmatrace.toml"),
    ("packaging/rdmatrace.service", "usr/lib/systemd/system/rdmatrace.service"),
    ("packaging/rdmatrace.sysusers", "usr/lib/sysusers.d/rdmatrace.conf"),
    ("packaging/prometheus/alerts.yml", "usr/share/rdmatrace/alerts.yml"),
    ("packaging/prometheus/fleet.yml", "usr/share/rdmatrace/fleet.yml"),
    ("packaging/prometheus/alertmanager.yml", "usr/share/rdmatrace/alertmanager.yml"),
    ("packaging/slurm/health-check", "usr/share/rdmatrace/slurm/health-check"),
    ("packaging/slurm/epilog", "usr/share/rdmatrace/slurm/epilog"),
    ("packaging/rsyslog.conf", "usr/share/rdmatrace/rsyslog.conf"),
    ("docs/schema.json", "usr/share/rdmatrace/schema.json"),
];

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/rdmatrace"),
    ("fish", "usr/share/fish/vendor_completions.d/rdmatrace.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_rdmatrace"),
];

/// Fills `tree`, with the binaries in `built`.
pub fn stage(built: &Path, tree: &Path) -> Result<()> {
    let place = |path: &str| {
        let path = tree.join(path);
        fs::create_dir_all(path.parent().unwrap_or(tree)).map(|()| path)
    };
    for binary in ["rdmatrace", "rdmatrace-verbs"] {
        fs::copy(built.join(binary), place(&format!("usr/bin/{binary}"))?)?;
    }
    for (source, path) in FILES {
        fs::copy(source, place(path)?).context(source)?;
    }
    fs::write(place(&format!("{DOCS}/copyright"))?, licences::notices()?)?;
    host::run(Command::new("cp").args(["-r", "README.md", "docs"]).arg(tree.join(DOCS)))?;

    let generate = |what: &str| {
        let mut rdmatrace = Command::new(built.join("rdmatrace"));
        rdmatrace.args(["generate", what]);
        rdmatrace
    };
    for (shell, path) in COMPLETIONS {
        fs::write(place(path)?, host::read(generate("completions").arg(shell))?)?;
    }
    let manual = tree.join("usr/share/man/man1");
    host::run(generate("man").arg(&manual))?;
    host::run(Command::new("gzip").arg("-9nr").arg(manual))?;
    set_modes(tree)
}

/// The builder's umask must not reach the package.
pub fn set_modes(tree: &Path) -> Result<()> {
    host::run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(tree))
}
