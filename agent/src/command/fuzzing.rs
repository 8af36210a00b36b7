//! Lets the targets in `fuzz/` reach the parsers that are private. Each says whether it read anything.

use std::sync::LazyLock;

use clap::{Command, CommandFactory};

use super::replay::window::When;
use super::{Cli, config, duration};
use crate::model::fact::Code;
use crate::model::{Cause, Time};
use crate::sink::output::{Mute, PeerPattern, size};
use crate::source::kmsg;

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

#[cfg(test)]
mod tests {
    #[test]
    fn each_entry_reaches_its_parser() {
        assert!(super::config(b"all = true") && !super::config(b"all = 7"));
        assert!(super::values(br#"[{"peer":"lid:7","until":"2026-03-01T03:00:00Z"}]"#));
        assert!(super::values(b"90s") && !super::values(b"soon"));
        assert!(super::kmsg(b"rpcrdma: connection closed") && !super::kmsg(b"usb 1-1: reset"));
    }
}
