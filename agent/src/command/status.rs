//! `rdmatrace status`

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::device_flags::DeviceFlags;
use super::redact::{self, RedactFlag};
use super::{Exit, duration};
use crate::diagnose::usage::{self, UserFilter};
use crate::model::Listing;
use crate::sink::tables;
use crate::sink::text::{Style, plain};
use crate::source::background::Task;
use crate::source::deadline::Deadline;
use crate::source::nfs::mounts::{self, NetworkMount};
use crate::source::nvme;
use crate::source::setup::{self, Root, Tree, programs};
use crate::source::{devices, nfs, process, traffic};

#[derive(clap::Args)]
pub struct Args {
    /// Show only this process, with its TCP connections beside its RDMA ones
    #[arg(long, value_name = "PID", value_delimiter = ',')]
    pid: Vec<u32>,
    /// The same for every process whose command starts with this
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    comm: Vec<String>,
    /// Show only the connections and mounts that have this peer
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    peer: Vec<IpAddr>,
    /// Read a captured host instead: a folder that holds sys/ and proc/, or a bundle
    #[arg(long, value_name = "DIR", conflicts_with_all = ["pid", "comm"])]
    root: Option<PathBuf>,
    #[command(flatten)]
    devices: DeviceFlags,
    /// Give up on what has not been read by then
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "10s")]
    timeout: Duration,
    #[command(flatten)]
    redact: RedactFlag,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<Exit> {
    let devices = args.devices.filter();
    let some_devices = !devices.arguments().is_empty();
    let filter = UserFilter { pids: args.pid, comms: args.comm, some_devices };
    let (deadline, filter_copy) = (Deadline::after(args.timeout), devices.clone());
    let samples = args.root.is_none().then(|| {
        [
            Task::start(move || traffic::sample(&filter_copy, args.timeout)),
            Task::start(|| nfs::sample(&mounts::all())),
        ]
    });
    let (listing, programs, config) = match args.root.as_deref().map(Tree::open).transpose()? {
        Some(tree) => {
            let setup = setup::read(Some(&tree.root), &devices, args.timeout);
            setup.failures.iter().for_each(|it| tracing::warn!("not read: {}", plain(it)));
            (setup.listing, Vec::new(), setup.wishes)
        }
        None => {
            let listing: Listing = devices::list(&devices, args.timeout)
                .into_iter()
                .chain(mounts::all().iter().map(NetworkMount::added))
                .chain(nvme::controllers())
                .collect();
            let programs = programs::read(|pid, comm| filter.wants_sockets_of(pid, comm));
            (listing, programs, setup::rdma_config(&Root::new(None)))
        }
    };
    let mut usage = usage::account(&listing, &programs, &config, &filter);
    if !args.peer.is_empty() {
        usage.keep_peers(&args.peer);
    }
    if args.root.is_some() {
        usage.notes.push("a captured host shows no QPs or connections".into());
    }
    for user in &mut usage.users {
        (user.user, user.pinned_bytes) =
            user.subject.pid().map(process::user_and_pinned_bytes).unwrap_or_default();
    }
    let rates = Vec::from_iter(
        samples.into_iter().flatten().filter_map(|it| it.result(deadline)).flatten(),
    );
    let more = json!({"devices": listing.devices, "users": usage.users, "rates": rates, "notes": usage.notes});
    let text = (!json).then(|| {
        tables::status_with(
            &Style::for_stdout(),
            &listing.devices,
            &usage.users,
            &rates,
            &usage.notes,
            &usage.findings,
        )
    });
    redact::print(args.redact.redactor(), &usage.findings, more, text)?;
    Ok(Exit::Healthy)
}
