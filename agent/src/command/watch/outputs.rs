//! The flags of `watch` that say where its lines and its recording go.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::command::duration;
use crate::command::filter::FilterFlags;
use crate::diagnose::describe;
use crate::model::Origin;
use crate::sink::metrics;
use crate::sink::output::{Options, Output, Rotation, size};
use crate::sink::recorder::{Limits, Recorder};

#[derive(clap::Args)]
pub struct OutputFlags {
    /// Add routine events
    #[arg(long, help_heading = "Output")]
    pub all: bool,
    /// Append JSON lines to this file instead of printing; SIGHUP reopens it
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
    /// Rename FILE to FILE.1 before it passes this size; 0 leaves that to logrotate
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = size, help_heading = "Output")]
    rotate_size: u64,
    /// How many renamed files to keep
    #[arg(long, value_name = "N", default_value_t = 4, help_heading = "Output")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    rotate_keep: u16,
    /// Send to the systemd journal, with structured fields, instead of printing
    #[arg(long, help_heading = "Output")]
    journald: bool,
    /// Print as well, beside --output or --journald
    #[arg(long, help_heading = "Output")]
    stdout: bool,
    /// Serve Prometheus metrics on a port of loopback (9754), or at ADDRESS:PORT
    #[arg(long, value_name = "[ADDRESS:]PORT", value_parser = metrics::address, help_heading = "Output")]
    #[arg(num_args = 0..=1, default_missing_value = "9754")]
    pub metrics: Option<SocketAddr>,
    #[command(flatten)]
    pub filter: FilterFlags,
}

impl OutputFlags {
    pub(crate) fn start(&self, json: bool, origin: Origin) -> anyhow::Result<Output> {
        let rotation = Rotation { size: self.rotate_size, keep: self.rotate_keep };
        let options = Options {
            json,
            all: self.all,
            filter: self.filter.filter(),
            stdout: self.stdout || (self.output.is_none() && !self.journald),
            file: self.output.clone().map(|path| (path, rotation)),
            journald: self.journald,
            metrics: self.metrics,
        };
        Output::start(options, origin)
    }
}

#[derive(Clone, Debug, clap::Args)]
pub struct RecordFlags {
    /// Keep every observation in this folder, for `replay` and `postmortem`
    #[arg(long, value_name = "DIR")]
    pub record: Option<PathBuf>,
    /// Delete the oldest segments to keep the folder under this size
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = record_size)]
    pub record_size: u64,
    /// Delete segments older than this
    #[arg(long, value_name = "TIME", default_value = "14d", value_parser = record_age)]
    pub record_age: Duration,
}

impl RecordFlags {
    /// Starts the recorder, if a folder was given.
    pub(crate) fn start(&self, origin: &Origin) -> anyhow::Result<Option<Recorder>> {
        let limits = Limits { bytes: self.record_size, age: self.record_age };
        self.record.as_ref().map(|path| Recorder::start(path, limits, origin, describe)).transpose()
    }
}

fn record_size(text: &str) -> Result<u64, String> {
    let bytes = size(text)?;
    if bytes < 1 << 20 { Err("it must be at least 1M".into()) } else { Ok(bytes) }
}

fn record_age(text: &str) -> Result<Duration, String> {
    let span = duration(text)?;
    if span.as_secs() < 10 { Err("it must be at least 10s".into()) } else { Ok(span) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recording_needs_a_megabyte() {
        assert_eq!(["1M", "1.5 GiB"].map(record_size), [Ok(1 << 20), Ok(3 << 29)]);
        assert!(["10k", "3 lots"].map(record_size).iter().all(Result::is_err));
    }
}
