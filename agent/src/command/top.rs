//! `rdmatrace top`

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, ensure};

use super::Exit;
use super::watch::{self, Destination, Settings, SourceFlags};
use crate::model::Entry;
use crate::sink::top::Top;

const REFRESH: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: SourceFlags,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<Exit> {
    ensure!(
        !json && io::stdin().is_terminal() && io::stdout().is_terminal(),
        "top draws on a terminal. For scripts, rdmatrace status --json has the same rates"
    );
    let settings =
        Settings { sources: &args.sources, traffic_every: Some(REFRESH), duration: None };
    watch::run_agent(&settings, |origin| {
        Ok((Box::new(Top::start(origin.host.clone()).context("cannot use this terminal")?), None))
    })?;
    Ok(Exit::Healthy)
}

impl Destination for Top {
    fn send(&mut self, entry: &Entry) {
        self.note(entry);
    }

    fn is_closed(&self) -> bool {
        self.is_closed()
    }
}
