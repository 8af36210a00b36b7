//! `rdmatrace watch`

mod agent;
pub(crate) mod hook_flags;
pub(crate) mod outputs;
mod stream;

use std::os::fd::OwnedFd;
use std::time::Duration;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{MissedTickBehavior, interval, sleep};

use self::agent::Agent;
pub(super) use self::agent::Destination;
use self::hook_flags::HookFlags;
use self::outputs::{OutputFlags, RecordFlags};
use self::stream::Stream;
use super::config::ConfigArgs;
use super::device_flags::DeviceFlags;
use super::mute::MuteFile;
use super::{Exit, duration};
use crate::model::Origin;
use crate::sink::recorder::Recorder;
use crate::source::{Feed, host};

/// About a scrape's interval. It adds half a firmware command a second for each port.
const TRAFFIC_FOR_METRICS: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    /// Stop after this long, such as 30s or 2h
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    sources: SourceFlags,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    record: RecordFlags,
    #[command(flatten)]
    mutes: MuteFile,
    #[command(flatten)]
    _config: ConfigArgs,
}

/// What the agent looks at. `top` takes these too.
#[derive(clap::Args)]
pub(super) struct SourceFlags {
    /// Warn when a request has waited this long; after twelve times as long it is critical
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    stall_after: Duration,
    /// Probe each incident's peer once, to confirm the cause. It sends a few packets
    #[arg(long)]
    confirm: bool,
    #[command(flatten)]
    devices: DeviceFlags,
    #[command(flatten)]
    hooks: HookFlags,
}

pub(super) struct Settings<'a> {
    pub sources: &'a SourceFlags,
    /// How often to read the ports' traffic. Otherwise that is done only on request.
    pub traffic_every: Option<Duration>,
    pub duration: Option<Duration>,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<Exit> {
    let traffic_every = args.output.metrics.map(|_| TRAFFIC_FOR_METRICS);
    run_agent(
        &Settings { sources: &args.sources, traffic_every, duration: args.duration },
        |origin| {
            let recorder = args.record.start(origin)?;
            Ok((Box::new(Stream::start(&args, json, origin)?), recorder))
        },
    )?;
    Ok(Exit::Healthy)
}

/// Runs the agent to its end. `open` starts its outputs.
pub(super) fn run_agent(
    settings: &Settings,
    open: impl FnOnce(&Origin) -> anyhow::Result<(Box<dyn Destination>, Option<Recorder>)>,
) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(main_loop(settings, open))
}

async fn main_loop(
    settings: &Settings<'_>,
    open: impl FnOnce(&Origin) -> anyhow::Result<(Box<dyn Destination>, Option<Recorder>)>,
) -> anyhow::Result<()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut hang_up, mut release) =
        (signal(SignalKind::hangup())?, signal(SignalKind::user_defined1())?);
    let (feed, mut observations) = Feed::new();
    let origin = Origin { run: format!("{:08x}", fastrand::u32(..)), host: host::name() };
    let (destination, recorder) = open(&origin)?;
    let mut agent =
        Agent::start(settings, &origin, destination, recorder, &feed, &mut observations).await?;
    // SAFETY: the descriptor is owned, so it stays open for as long as it is registered.
    let register = |ring| unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) };
    let ring = agent.ring()?.map(register).transpose()?;
    let mut ticks = interval(Duration::from_secs(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut end = std::pin::pin!(sleep(settings.duration.unwrap_or(Duration::MAX)));
    let mut has_backlog = false;

    while !agent.output_is_closed() {
        let mut polled = None;
        let mut is_tick = false;
        tokio::select! {
            _ = interrupt.recv() => break,
            _ = terminate.recv() => break,
            () = &mut end => break,
            _ = hang_up.recv() => agent.reopen(),
            _ = release.recv() => agent.release(),
            _ = ticks.tick() => is_tick = true,
            observation = observations.recv() => polled = observation,
            () = tokio::task::yield_now(), if has_backlog => {}
            () = readable(ring.as_ref()) => {}
        }
        // The ring comes first, so that a cause precedes the effect that polling found.
        has_backlog = agent.drain();
        polled.into_iter().for_each(|observation| agent.take(observation));
        if is_tick {
            agent.tick();
        }
    }
    agent.stop();
    Ok(())
}

async fn readable(ring: Option<&AsyncFd<OwnedFd>>) {
    match ring {
        Some(ring) => ring.readable().await.into_iter().for_each(|mut ready| ready.clear_ready()),
        None => std::future::pending().await,
    }
}
