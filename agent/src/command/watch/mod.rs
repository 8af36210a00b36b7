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
use self::hook_flags::HookFlags;
use self::outputs::{OutputFlags, RecordFlags};
use super::config::ConfigArgs;
use super::device_flags::DeviceFlags;
use super::mute::MuteFile;
use super::{Exit, duration};
use crate::source::Feed;

#[derive(clap::Args)]
pub struct Args {
    /// Stop after this long, such as 30s or 2h
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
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
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    record: RecordFlags,
    #[command(flatten)]
    mutes: MuteFile,
    #[command(flatten)]
    _config: ConfigArgs,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<Exit> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(watch(args, json))?;
    Ok(Exit::Healthy)
}

async fn watch(args: Args, json: bool) -> anyhow::Result<()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut hang_up, mut release) =
        (signal(SignalKind::hangup())?, signal(SignalKind::user_defined1())?);
    let (feed, mut observations) = Feed::new();
    let mut agent = Agent::start(&args, json, &feed, &mut observations).await?;
    // SAFETY: the descriptor is owned, so it stays open for as long as it is registered.
    let register = |ring| unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) };
    let ring = agent.ring()?.map(register).transpose()?;
    let mut ticks = interval(Duration::from_secs(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut end = std::pin::pin!(sleep(args.duration.unwrap_or(Duration::MAX)));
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
