//! `rdmatrace doctor`

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::value_parser;
use serde_json::json;

use super::device_flags::DeviceFlags;
use super::redact::{self, RedactFlag};
use super::{Exit, duration};
use crate::diagnose::doctor::{self, Report};
use crate::model::setup::{Expected, Setup};
use crate::sink::tables;
use crate::sink::text::Style;
use crate::source::device_filter::DeviceFilter;
use crate::source::setup::{self, Tree};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    host: HostFlags,
    /// Give up on what has not been read by then
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "10s")]
    timeout: Duration,
    #[command(flatten)]
    redact: RedactFlag,
}

/// What to read, and what to expect of it.
#[derive(clap::Args)]
pub struct HostFlags {
    /// Read a captured host instead: a folder that holds sys/ and proc/, or a bundle
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    #[command(flatten)]
    devices: DeviceFlags,
    /// Fewer active ports than this are an error
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..))]
    expect_ports: Option<u16>,
    /// An active port that is slower than this many Gb/s is an error
    #[arg(long, value_name = "GBPS", value_parser = value_parser!(u32).range(1..))]
    expect_rate: Option<u32>,
    /// An active RoCE port with a smaller MTU is an error; above 4096, the interface's MTU is meant
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u32).range(256..))]
    expect_mtu: Option<u32>,
}

type Reader = fn(Option<&Path>, &DeviceFilter, Duration) -> Setup;

impl HostFlags {
    pub fn is_live(&self) -> bool {
        self.root.is_none()
    }

    pub fn read(&self, reader: Reader, timeout: Duration) -> anyhow::Result<Setup> {
        let tree = self.root.as_deref().map(Tree::open).transpose()?;
        let root = tree.as_ref().map(|tree| tree.root.as_path());
        let ports = self.expect_ports.map(usize::from);
        let expected = Expected { ports, gbps: self.expect_rate, mtu: self.expect_mtu };
        Ok(Setup { expected, ..reader(root, &self.devices.filter(), timeout) })
    }
}

pub fn run(args: Args, json: bool) -> anyhow::Result<Exit> {
    let setup = args.host.read(setup::read, args.timeout)?;
    let Report { checks, findings, is_complete } = doctor::examine(&setup);
    let more = json!({"checks": checks, "devices": setup.listing.devices, "hooks": setup.hooks});
    let text =
        (!json).then(|| tables::examination(&Style::for_stdout(), &checks, &findings, is_complete));
    let mut redactor = args.redact.redactor();
    redactor.iter_mut().try_for_each(|it| it.learn(&setup.listing.mounts).map(drop))?;
    redact::print(redactor, &findings, more, text)?;
    Ok(match Exit::of(&findings) {
        Exit::Healthy if !is_complete => Exit::Unknown,
        exit => exit,
    })
}
