//! Counters in pasted output: their names, and the values that are worth a word.

use crate::knowledge::counters::{CORE_COUNTERS, CounterKind};
use crate::knowledge::device_events::FLAPS;
use crate::knowledge::drivers::DRIVERS;
use crate::model::Cause::{Congestion, PacketLoss};
use crate::model::{Confidence, Hypothesis};

/// The names that perfquery and ibqueryerrors give the core's counters, in lower case.
const ALIASES: &[(&str, &str)] = &[
    ("symbolerrorcounter", "symbol_error"),
    ("symbolerrors", "symbol_error"),
    ("linkerrorrecoverycounter", "link_error_recovery"),
    ("linkdownedcounter", "link_downed"),
    ("portrcverrors", "port_rcv_errors"),
    ("portxmitdiscards", "port_xmit_discards"),
    ("locallinkintegrityerrors", "local_link_integrity_errors"),
    ("excessivebufferoverrunerrors", "excessive_buffer_overrun_errors"),
    ("portxmitconstrainterrors", "port_xmit_constraint_errors"),
    ("portrcvconstrainterrors", "port_rcv_constraint_errors"),
];

/// The counters that show a fault. Names without an underscore are TCP's too, and short ones anyone's.
fn telling() -> impl Iterator<Item = (&'static str, CounterKind)> {
    let core = CORE_COUNTERS.iter().map(|counter| (counter.name(), counter.meaning));
    let own = DRIVERS.iter().flat_map(|driver| driver.counters.iter().copied());
    core.chain(own)
        .filter(|&(name, kind)| name.contains('_') && name.len() > 8 && threshold(kind).is_some())
}

/// The least value that shows a fault, and the fault. A total has no time, so a few errors say little.
fn threshold(kind: CounterKind) -> Option<(u64, Hypothesis)> {
    let fault = || Some(kind.meaning()?.at_most(Confidence::Possible));
    Some(match kind {
        CounterKind::Retry => (100, Hypothesis::possible(Congestion, &[PacketLoss])),
        CounterKind::Discard => (100, fault()?),
        CounterKind::LinkError => (10, fault()?),
        CounterKind::LinkDowned => (FLAPS as u64, fault()?),
        _ => (1, fault()?),
    })
}

/// Every way to write a counter that shows a fault.
pub fn names() -> Vec<&'static str> {
    telling().map(|(name, _)| name).chain(ALIASES.iter().map(|&(alias, _)| alias)).collect()
}

/// The name in sysfs of a counter as it was written.
pub fn named(written: &str) -> Option<&'static str> {
    let alias = ALIASES.iter().find(|(alias, _)| *alias == written).map(|&(_, name)| name);
    alias.or_else(|| telling().map(|(name, _)| name).find(|&name| name == written))
}

pub fn meaning(name: &str, value: u64) -> Option<Hypothesis> {
    let (least, fault) = threshold(telling().find(|&(own, _)| own == name)?.1)?;
    (value >= least).then_some(fault)
}
