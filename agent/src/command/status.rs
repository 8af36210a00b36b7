//! `rdmatrace status`

use std::time::Duration;

use serde_json::json;

use super::device_flags::DeviceFlags;
use super::{Exit, duration};
use crate::diagnose::usage::{self, Focus};
use crate::model::Listing;
use crate::sink::text::Style;
use crate::sink::{report, tables};
use crate::source::devices;
use crate::source::nfs::mounts::{self, NetworkMount};
use crate::source::nvme;
use crate::source::setup::{self, Root, programs};

#[derive(clap::Args)]
pub struct Args {
    /// Show only this process, with its TCP connections beside its RDMA ones
    #[arg(long, value_name = "PID", value_delimiter = ',')]
    pid: Vec<u32>,
    /// The same for every process whose command starts with this
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    comm: Vec<String>,
    #[command(flatten)]
    devices: DeviceFlags,
    /// Give up on what has not been read by then
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "10s")]
    timeout: Duration,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<Exit> {
    let filter = args.devices.filter();
    let focus =
        Focus { pids: args.pid, comms: args.comm, some_devices: !filter.arguments().is_empty() };
    let devices = devices::list(&filter, args.timeout).into_iter();
    let listing: Listing = devices
        .chain(mounts::all().iter().map(NetworkMount::added))
        .chain(nvme::controllers())
        .collect();
    let programs = programs::read(|pid, comm| focus.wants_sockets_of(pid, comm));
    let usage = usage::account(&listing, &programs, &setup::wishes(&Root::new(None)), &focus);
    if json {
        report::json(
            &usage.findings,
            json!({"devices": listing.devices, "users": usage.users, "notes": usage.notes}),
        )?;
    } else {
        report::print(&tables::status(
            &Style::for_stdout(),
            &listing.devices,
            &usage.users,
            &usage.notes,
            &usage.findings,
        ))?;
    }
    Ok(Exit::Healthy)
}
