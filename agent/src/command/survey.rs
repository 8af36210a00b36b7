//! `rdmatrace survey`: the hidden subcommand that the others run as their reader process.

use std::path::PathBuf;
use std::time::Duration;

use super::device_flags::DeviceFlags;
use super::{Exit, duration};
use crate::source::devices;
use crate::source::setup::{self, Root};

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
    } else {
        devices::serve(root.path(), &filter, args.once)?;
    }
    Ok(Exit::Healthy)
}
