//! Lets the targets in `fuzz/` reach the parsers that are private. Each says whether it read anything.

use std::io;
use std::sync::LazyLock;

use clap::{Command, CommandFactory};

use super::replay::window::When;
use super::{Cli, config, duration};
use crate::diagnose::doctor;
use crate::model::fact::Code;
use crate::model::{Cause, Time};
use crate::sink::output::{Mute, PeerPattern, size};
pub use crate::source::fuzzing::host;
pub use crate::source::hooks::fuzzing::{record, sample};
use crate::source::kmsg;
pub use crate::source::setup::fuzzing::LinkedTree;

pub fn config(bytes: &[u8]) -> bool {
    static WATCH: LazyLock<Command> = LazyLock::new(|| {
        let mut cli = Cli::command();
        cli.build();
        cli.find_subcommand(config::WATCH).cloned().unwrap_or_default()
    });
    config::settings(&WATCH, bytes).is_ok_and(|settings| !settings.is_empty())
}

pub fn values(bytes: &[u8]) -> bool {
    let text = &*String::from_utf8_lossy(bytes);
    let mutes: Vec<Mute> = serde_json::from_str(text).unwrap_or_default();
    // `mute` writes back what it read, and `watch` must be able to read that.
    let written = serde_json::to_string(&mutes).unwrap_or_default();
    assert!(serde_json::from_str::<Vec<Mute>>(&written).is_ok_and(|again| again == mutes));
    [
        !mutes.is_empty(),
        When::parse(text).is_ok_and(|when| when.after(Time::default()).is_ok()),
        PeerPattern::parse(text).is_ok(),
        duration(text).is_ok(),
        size(text).is_ok(),
        text.parse::<Cause>().is_ok(),
        text.parse::<Code>().is_ok(),
    ]
    .contains(&true)
}

pub fn kmsg(bytes: &[u8]) -> bool {
    kmsg::count_kept(&String::from_utf8_lossy(bytes)) > 0
}

/// The causes that `doctor` finds on a host that has `bytes` in each of its files.
pub fn tree(tree: &LinkedTree, bytes: &[u8]) -> io::Result<Vec<Cause>> {
    let findings = doctor::examine(&tree.read(bytes)?).findings;
    Ok(findings.iter().map(|finding| finding.verdict.cause).collect())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::{Cause, LinkedTree};

    #[test]
    fn each_entry_reaches_its_parser() {
        assert!(super::config(b"all = true") && !super::config(b"all = 7"));
        assert!(super::values(br#"[{"peer":"lid:7","until":"2026-03-01T03:00:00Z"}]"#));
        assert!(super::values(b"90s") && !super::values(b"soon"));
        assert!(super::kmsg(b"rpcrdma: connection closed") && !super::kmsg(b"usb 1-1: reset"));
    }

    #[test]
    fn each_seed_reaches_a_parser() {
        type Reads = fn(&[u8]) -> bool;
        let reads: [(_, Reads); 3] =
            [("bpf", super::record), ("sample", super::sample), ("host", |it| super::host(it) > 0)];
        for (target, reads) in reads {
            let folder = format!("{}/../fuzz/seeds/{target}", env!("CARGO_MANIFEST_DIR"));
            for seed in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                assert!(reads(&fs::read(&seed).unwrap()), "{}", seed.display());
            }
            assert!(!reads(&[0; 8192]), "{target}");
        }
    }

    #[test]
    fn the_linked_files_reach_the_checks() {
        let tree = LinkedTree::create().unwrap();
        let is_slow =
            |text: &str| super::tree(&tree, text.as_bytes()).unwrap().contains(&Cause::LinkErrors);
        assert!(is_slow("2.5 Gb/sec (1X SDR)") && !is_slow("200 Gb/sec (4X HDR)"));
    }
}
