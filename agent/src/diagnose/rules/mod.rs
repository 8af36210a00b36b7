//! The rules, a file per family of causes. Each turns what it sees into signals and requests.

mod calls;
mod completions;
mod connections;
mod counted_errors;
mod counters;
mod devices_in_use;
pub mod ending;
mod keep_alives;
mod kernel_lines;
pub mod logged;
mod loss;
pub mod mounts;
mod ports;
mod printed_statuses;
pub mod probe_stages;
pub mod probes;
mod processes;
mod routes;
mod services;
pub mod setup;
mod slowness;
mod stalls;

use super::incidents::IncidentTracker;
use super::signal::Signal;
use super::state::{HostState, QP_HOOKS};
use crate::model::{Coverage, CoverageReport, Entry, Event, Loss, Mono, Request};

/// What the rules get for one entry, and where they put their results.
pub struct Context<'a> {
    pub entry: &'a Entry,
    /// As it was before that entry.
    pub state: &'a HostState,
    pub incidents: &'a IncidentTracker,
    /// The latest time seen, which a late entry's own is not.
    pub now: Mono,
    pub signals: Vec<Signal>,
    pub requests: Vec<Request>,
    /// How many things a rule's full table had no room for.
    pub dropped: u64,
    /// False if the observation named no QP. The entry may have got one from its process since.
    pub qp_was_seen: bool,
}

#[derive(Default)]
pub struct Rules {
    pub ports: ports::Ports,
    pub services: services::Services,
    calls: calls::Calls,
    completions: completions::Completions,
    connections: connections::Connections,
    counters: counters::LinkCounters,
    devices_in_use: devices_in_use::DevicesInUse,
    keep_alives: keep_alives::KeepAlives,
    pub loss: loss::LossyPaths,
    processes: processes::Processes,
    pub slowness: slowness::Slowness,
    stalls: stalls::Stalls,
}

impl Rules {
    /// The rules that follow events as they come.
    pub fn apply(&mut self, context: &mut Context) {
        if context.entry.is_of_a_probe() {
            return;
        }
        catch_up(context);
        self.ports.apply(context);
        self.counters.apply(context, &self.ports);
        self.connections.apply(context);
        self.services.apply(context, &self.connections);
        self.calls.apply(context);
        self.completions.apply(context);
        self.keep_alives.apply(context);
        self.stalls.apply(context, &self.services);
        self.processes.apply(context);
        self.devices_in_use.apply(context);
        self.loss.apply(context);
        self.slowness.apply(context);
        kernel_lines::apply(context);
        probes::apply(context, &self.loss);
        self.ports.cite_reconfiguration(context);
    }

    /// The rules that need the whole input of a one-shot command.
    pub fn conclude(&self, state: &HostState) -> Vec<Signal> {
        logged::conclude(&state.log)
            .chain(probe_stages::conclude(&state.probes))
            .chain(mounts::conclude(&state.storage))
            .collect()
    }
}

/// Asks for what the hooks may have missed.
fn catch_up(context: &mut Context) {
    match &context.entry.event {
        Event::AgentLoss(Loss { source, .. }) if source == "ring" => {
            context.requests.push(Request::Inventory)
        }
        Event::AgentCoverage(CoverageReport { gap_ms: Some(_), .. }) => {
            context.requests.extend([Request::Refresh, Request::Inventory])
        }
        // The hook on QPs works again. At the start, no device is known yet.
        Event::AgentCoverage(report)
            if !context.state.sees_qps
                && !context.state.devices.is_empty()
                && report.hooks.iter().any(|it| {
                    QP_HOOKS.contains(&it.name.as_str()) && it.coverage == Coverage::Attached
                }) =>
        {
            context.requests.push(Request::Inventory)
        }
        _ => {}
    }
}
