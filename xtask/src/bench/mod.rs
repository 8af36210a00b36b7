//! Measures rdmatrace beside its peers, in one run, and prints Markdown tables.
//!
//! Emulated timings are noisy, so counts are preferred, and times are given with their range.

mod alone;
mod big_host;
mod files;
mod firmware;
mod fleet;
mod guests;
mod learning;
mod log;
mod probe;
mod scoreboard;
mod soak;

use std::time::Duration;

use anyhow::Result;
use lab::{Kernel, Lab};

use crate::{dist, setup};

#[derive(clap::Args)]
pub struct Args {
    #[arg(default_values = ["guests", "learning", "big-host", "firmware", "files", "fleet", "probe"])]
    parts: Vec<Part>,
    /// How often each timing is taken
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// How long the soak lasts
    #[arg(long, default_value_t = 30)]
    minutes: u64,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    /// The cost of `watch`, beside bpftrace and ftrace
    Guests,
    /// The packaged service among many devices, mounts and threads
    BigHost,
    /// The start of `watch` where it must learn the modules' layout
    Learning,
    /// The commands that an idle `watch` sends to an adapter's firmware
    Firmware,
    /// `replay` and `explain`, beside jq and ripgrep
    Files,
    /// The alert rules and the SQL, on 100 and 1,000 simulated hosts
    Fleet,
    /// `probe --bandwidth`, beside `ib_write_bw`
    Probe,
    /// False incidents under mixed healthy work
    Soak,
    /// How each fault was named in the latest run of its scenario
    Scoreboard,
}

pub fn run(args: Args) -> Result<()> {
    for part in args.parts {
        match part {
            Part::Guests => {
                setup::lab(Kernel::V6_12)?;
                let (client, server) = Lab::on(Kernel::V6_12).both();
                server.start_nfs();
                client.mount_nfs();
                guests::measure(&client, &server, args.rounds);
                alone::measure(&client, &server, args.rounds)?;
            }
            Part::BigHost => {
                setup::lab(Kernel::chosen())?;
                let folder = tempfile::tempdir()?;
                big_host::measure(&dist::deb_alone(folder.path())?)?;
            }
            Part::Learning => {
                setup::lab(Kernel::V6_12)?;
                learning::measure(args.rounds);
            }
            Part::Firmware => {
                setup::lab(Kernel::chosen())?;
                firmware::measure();
            }
            Part::Files => {
                setup::packages(&[setup::BUILD, &["jq", "ripgrep", "time"]].concat())?;
                dist::compile()?;
                files::measure(args.rounds)?;
            }
            Part::Fleet => {
                setup::lab(Kernel::V6_12)?;
                fleet::measure(args.rounds)?;
            }
            Part::Probe => {
                setup::lab(Kernel::V6_12)?;
                let (client, server) = Lab::on(Kernel::V6_12).both();
                probe::measure(&client, &server, args.rounds);
            }
            Part::Soak => {
                setup::lab(Kernel::chosen())?;
                soak::measure(Duration::from_secs(args.minutes * 60));
            }
            Part::Scoreboard => scoreboard::show()?,
        }
    }
    Ok(())
}

/// `median (least–most)`
fn spread(mut values: Vec<f64>, decimals: usize) -> String {
    values.sort_by(f64::total_cmp);
    match values.as_slice() {
        [least, .., most] => format!(
            "{:.decimals$} ({least:.decimals$}–{most:.decimals$})",
            values[values.len() / 2]
        ),
        other => other.iter().map(|value| format!("{value:.decimals$}")).collect(),
    }
}

fn heading(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

fn row(name: &str, cells: impl IntoIterator<Item = String>) {
    println!("| {name} | {} |", cells.into_iter().collect::<Vec<_>>().join(" | "));
}
