//! The agent as a fleet runs it: from packages, under systemd, in a container, and feeding real consumers.

mod alerts;
mod containers;
mod packages;
mod pipelines;
mod service;
mod slurm;
mod sql;

use std::fs;
use std::path::{Path, PathBuf};

use lab::{Guest, host};
use serde_json::Value;

/// The file that `cargo xtask dist` built whose name has this ending.
fn package(ending: &str) -> PathBuf {
    let files = fs::read_dir(host::target().join("dist")).into_iter().flatten().flatten();
    let found = files.map(|file| file.path()).find(|path| path.to_string_lossy().ends_with(ending));
    found.expect("a package: run `cargo xtask dist` first")
}

/// Copies a file to where guests can read it, and returns its path there.
fn share(guest: &Guest, file: &Path) -> String {
    let name = file.file_name().unwrap();
    fs::copy(file, guest.lab.share().join(name))
        .unwrap_or_else(|error| panic!("{file:?}: {error}"));
    format!("/share/{}", name.display())
}

fn packaging(file: &str) -> PathBuf {
    host::workspace().join("packaging").join(file)
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}")))
        .collect()
}

/// The hooks and sources whose last word in `lines` is that they failed.
fn failed_hooks(lines: &[Value]) -> Vec<&Value> {
    let hooks = lines.iter().filter_map(|line| line["hooks"].as_array()).flatten();
    let latest: std::collections::BTreeMap<_, _> =
        hooks.map(|hook| (hook["name"].as_str(), hook)).collect();
    assert!(!latest.is_empty(), "no coverage in {lines:?}");
    latest.into_values().filter(|hook| hook["coverage"] == "failed").collect()
}
