//! What a test can do to an adapter.

use std::collections::BTreeMap;

use crate::fabric::{Fabric, FunctionId};
use crate::field::bytes;
use crate::function::Function;
use crate::port::{Cable, PortState};
use crate::queues::{Event, EventType};
use crate::{
    CableError, CompletionError, HealthSyndrome, Latency, LinkCounter, Opcode, QCounter, QpEvent,
    Recovery, Refusal,
};

/// An adapter in a running guest.
#[derive(Clone)]
pub struct Adapter {
    fabric: Fabric,
    id: FunctionId,
}

impl Adapter {
    pub(crate) fn new(fabric: Fabric, id: FunctionId) -> Self {
        Self { fabric, id }
    }

    /// It loses power, and stops answering, a moment after its QEMU has ended.
    pub fn has_power(&self) -> bool {
        self.fabric.lock().functions.contains_key(&self.id)
    }

    pub fn pull_cable(&self) {
        self.with(|function| function.set_cable(Cable::Unplugged));
    }

    /// The adapter turns the cable's module off, and the port goes down.
    pub fn fail_cable(&self, error: CableError) {
        self.with(|function| function.set_cable(Cable::Failed(error)));
    }

    /// A RoCE port becomes active. An InfiniBand port waits in INIT for [`Self::activate_port`].
    pub fn plug_cable(&self) {
        self.with(|function| function.set_cable(Cable::Plugged));
    }

    /// Does what a subnet manager does to a port in INIT.
    pub fn activate_port(&self) {
        self.with(|function| function.set_port_state(PortState::Active));
    }

    /// Makes the network drop all traffic of the port, whose link stays up, or pass it again.
    pub fn set_cut_off(&self, is_cut_off: bool) {
        self.with(|function| function.port.is_cut_off = is_cut_off);
    }

    /// Adds to the counter in every counter set, and so to the one that the port shows.
    pub fn add_to_q_counter(&self, counter: QCounter, amount: u64) {
        self.with(|Function { objects, .. }| {
            for set in 1..=objects.allocated.get(&Opcode::ALLOC_Q_COUNTER).copied().unwrap_or(0) {
                objects.counters.add(set, counter, amount);
            }
        });
    }

    pub fn add_to_link_counter(&self, counter: LinkCounter, amount: u64) {
        self.with(|function| *function.port.counters.entry(counter).or_default() += amount);
    }

    /// The QP's next send completes with `error`.
    pub fn fail_next_send(&self, qp: u32, error: CompletionError) {
        self.with(|function| {
            function.objects.qps.get_mut(&qp).expect("a QP").injected_error = Some(error);
        });
    }

    /// The QP fails, with an event.
    pub fn fail_qp(&self, qp: u32, event: QpEvent) {
        self.with(|function| function.fail_qp_with_event(qp, event));
    }

    /// Raises the event that says that the chip is too hot.
    pub fn warn_of_heat(&self) {
        let chip_sensor = Event::new(EventType::TemperatureWarning).with(bytes(15, 1), 1);
        self.with(|function| function.raise(chip_sensor));
    }

    /// Puts a syndrome in the health buffer, or clears it. The firmware goes on working.
    pub fn set_health(&self, syndrome: Option<HealthSyndrome>) {
        self.with(|function| function.segment.set_syndrome(syndrome));
    }

    /// The firmware stops, and asks the driver for a reset.
    pub fn crash(&self, syndrome: HealthSyndrome, recovery: Recovery) {
        self.with(|function| function.segment.crash(syndrome, recovery));
    }

    /// Applies to the commands that are waiting too.
    pub fn set_latency(&self, latency: Latency) {
        self.with(|function| function.commands.latency = latency);
    }

    pub fn refuse_next(&self, opcode: Opcode, refusal: Refusal) {
        self.with(|function| function.commands.refusals.insert(opcode, refusal));
    }

    /// How often each command came since the last call.
    pub fn take_command_counts(&self) -> BTreeMap<Opcode, u64> {
        self.with(|function| std::mem::take(&mut function.commands.counts))
    }

    fn with<T>(&self, action: impl FnOnce(&mut Function) -> T) -> T {
        action(self.fabric.lock().function(self.id))
    }
}
