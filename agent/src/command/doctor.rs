//! `rdmatrace doctor`

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::device_flags::DeviceFlags;
use super::{Exit, duration};
use crate::diagnose::doctor;
use crate::sink::text::Style;
use crate::sink::{report, tables};
use crate::source::setup::{self, Tree};

#[derive(clap::Args)]
pub struct Args {
    /// Read a captured host instead: a folder that holds sys/ and proc/, or a bundle
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    #[command(flatten)]
    devices: DeviceFlags,
    /// Give up on what has not been read by then
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "10s")]
    timeout: Duration,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<Exit> {
    let tree = args.root.as_deref().map(Tree::open).transpose()?;
    let setup = setup::read(
        tree.as_ref().map(|tree| tree.root.as_path()),
        &args.devices.filter(),
        args.timeout,
    );
    let exam = doctor::examine(&setup);
    if json {
        let more =
            json!({"checks": exam.checks, "devices": setup.listing.devices, "hooks": setup.hooks});
        report::json(&exam.findings, more)?;
    } else {
        report::print(&tables::examination(
            &Style::for_stdout(),
            &exam.checks,
            &exam.findings,
            exam.is_complete,
        ))?;
    }
    Ok(match Exit::of(&exam.findings) {
        Exit::Healthy if !exam.is_complete => Exit::Unknown,
        exit => exit,
    })
}
