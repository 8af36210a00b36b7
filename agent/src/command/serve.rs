//! `rdmatrace serve`

use std::net::IpAddr;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::Exit;
use super::probe::{device, serve_port};
use crate::model::probe::{ClientConnection, Network, Progress, SERVE_PORT, ServeOptions};
use crate::model::{Device, spoken};
use crate::sink::report;
use crate::sink::text::plain;
use crate::source::probe;

/// A flood of connections must not become a flood of lines.
const LINES_A_SECOND: u32 = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Listen on this address only
    #[arg(long, value_name = "ADDRESS")]
    bind: Option<IpAddr>,
    /// The TCP port; rdma_cm takes the next
    #[arg(long, short, default_value_t = SERVE_PORT, value_parser = serve_port)]
    port: u16,
    /// Answer only these addresses or blocks, such as 192.0.2.0/24
    #[arg(long, value_name = "PEERS", value_delimiter = ',')]
    allow: Vec<Network>,
    /// The device for raw verbs, when it is not the one that holds the probed address
    #[arg(long, short, value_name = "NAME[/PORT]", value_parser = device)]
    device: Option<Device>,
    /// The most connections at a time
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u8).range(2..))]
    max_clients: u8,
    /// Exit after this long
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = super::duration)]
    duration: Duration,
    /// Run until stopped
    #[arg(long, conflicts_with = "duration")]
    forever: bool,
}

#[derive(Default, Serialize)]
struct Totals {
    served: u64,
    refused: u64,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<Exit> {
    let Args { bind, port, allow, device, max_clients, duration, forever } = args;
    let options = ServeOptions { bind, port, device, allowed: allow, clients: max_clients.into() };
    let span = (!forever).then_some(duration);
    let until = span.map_or("until stopped".into(), |span| format!("for {}", spoken(span)));
    let (mut totals, mut second, mut lines) = (Totals::default(), Instant::now(), 0);
    probe::serve(&options, span, |progress| match progress {
        Progress::Listening(place) => tracing::info!("listening {until}: {}", plain(&place)),
        Progress::Visit(ClientConnection { peer, served, message }) => {
            *(if served { &mut totals.served } else { &mut totals.refused }) += 1;
            if second.elapsed().as_secs() > 0 {
                (second, lines) = (Instant::now(), 0);
            }
            if lines < LINES_A_SECOND {
                lines += 1;
                tracing::info!("{peer}: {}", plain(&message));
            }
        }
        _ => {}
    })?;
    if json {
        report::json(&[], totals)?;
    } else {
        report::print(&format!(
            "Connections: {} served, {} refused.\n",
            totals.served, totals.refused
        ))?;
    }
    Ok(Exit::Healthy)
}
