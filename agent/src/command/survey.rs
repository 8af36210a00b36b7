//! `rdmatrace survey`: the hidden subcommand that the others run as their reader process.

use std::path::PathBuf;
use std::time::Duration;

use super::device_flags::DeviceFlags;
use super::{Exit, duration};
use crate::source::setup::{self, Root};
use crate::source::{devices, traffic};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    devices: DeviceFlags,
    /// List everything once, and give up on a read that takes this long
    #[arg(long, value_name = "TIME", value_parser = duration, group = "task")]
    once: Option<Duration>,
    /// Read what `doctor` judges
    #[arg(long, group = "task")]
    setup: bool,
    /// Copy the files that `doctor --root` reads
    #[arg(long, group = "task")]
    capture: bool,
    /// Report the ports' traffic at this interval
    #[arg(long, value_name = "TIME", value_parser = duration, group = "task")]
    traffic: Option<Duration>,
    /// So many times
    #[arg(long, default_value_t = 1)]
    rounds: u32,
    /// The folder that holds `sys/`, if that is not `/`
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let root = Root::new(args.root.as_deref());
    let filter = args.devices.filter();
    if args.setup {
        setup::serve(&root, &filter)?;
    } else if args.capture {
        setup::serve_capture(&root, &filter)?;
    } else if let Some(every) = args.traffic {
        traffic::serve(&filter, every, args.rounds)?;
    } else {
        devices::serve(root.path(), &filter, args.once)?;
    }
    Ok(Exit::Healthy)
}
