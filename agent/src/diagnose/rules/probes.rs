//! What a probe's answer makes of the incident that asked for it.

use super::Context;
use super::loss::LossyPaths;
use crate::diagnose::problem::Problem;
use crate::diagnose::signal::{Signal, Strength};
use crate::model::Cause::*;
use crate::model::{Cause, Event, Hypothesis};

/// Whether a kernel client would meet it too. A probe's own troubles, such as a missing provider, are not.
pub fn is_of_the_path(cause: Cause) -> bool {
    let is_local = matches!(cause, WrongDevice | ManagementQpError | PortDown | NoSubnetManager);
    is_local || matches!(cause, PeerUnreachable | PathBlocked | AddrUnresolved | RouteUnresolved)
}

pub fn apply(context: &mut Context, loss: &LossyPaths) {
    let Event::ProbeResult(result) = &context.entry.event else { return };
    let Some(incident) = context.incidents.open().find(|it| it.id == result.asked_for) else {
        return;
    };
    let mut problem = Problem::Probed(result.text.clone());
    let (hypothesis, strength) = match result.found {
        // No host comes back within the seconds before a probe.
        Some(Harmless)
            if incident.cause() == PeerUnreachable && incident.subject.pid().is_some() =>
        {
            problem = Problem::OnlyProgramIsSilent;
            match incident.repeats {
                true => (Hypothesis::likely(PeerClosed, &[MtuMismatch]), Strength::Probe),
                false => {
                    (Hypothesis::possible(PeerClosed, &[MtuMismatch, PacketLoss]), Strength::Probe)
                }
            }
        }
        // The server's host is alive. The probe's packets were few and small.
        Some(Harmless)
            if incident.cause() == ServerNotResponding
                && !loss.has_just_lost(&incident.subject, context.state, context.now) =>
        {
            (Hypothesis::likely(ServerNotResponding, &[PacketLoss, MtuMismatch]), Strength::Refusal)
        }
        // A path that is alive now says nothing of a moment ago.
        Some(Harmless) | None => (incident.lead.hypothesis, Strength::Supporting),
        // A probe sees these for itself, and only infers the others.
        Some(cause @ (PeerUnreachable | PathBlocked | PortDown | WrongDevice)) => {
            (Hypothesis::confirmed(cause), Strength::Probe)
        }
        Some(cause) => (Hypothesis::likely(cause, &[]), Strength::Probe),
    };
    let signal = Signal::new(incident.subject.clone(), hypothesis, strength, problem);
    let signal = Signal { scope: incident.lead.scope.clone(), ..signal.citing(context.entry) };
    context.signals.push(signal.warning());
}
