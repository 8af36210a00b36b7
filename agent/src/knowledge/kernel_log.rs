//! The kernel's log lines that show a fault which no hook sees. `watch`, `doctor`, `postmortem` and
//! `explain` all look a line up here.

use super::drivers::DRIVERS;
use super::log_words::{is_rdma, words};
use crate::model::Cause::*;
use crate::model::fact::LineMeaning;
use crate::model::fact::Significance::{Caution, Fault};
use crate::model::{CmEvent, CmNotice, Hypothesis};

const FAILED: LineMeaning = Fault.of(
    Hypothesis::likely(DeviceFatal, &[]),
    "The adapter's driver reports that the adapter or its firmware failed.",
);
const UNANSWERED: LineMeaning = Fault
    .of(Hypothesis::likely(DeviceFatal, &[]), "The adapter's firmware does not answer commands.");
const FIRMWARE_ERROR: LineMeaning = Caution.of(
    Hypothesis::likely(DeviceWarning, &[DeviceFatal]),
    "The adapter's firmware reports an error, and the driver has not declared the adapter failed.",
);
const TOO_HOT: LineMeaning =
    Caution.of(Hypothesis::confirmed(DeviceWarning), "The adapter or its transceiver is too hot.");
const TOO_LITTLE_POWER: LineMeaning = Caution
    .of(Hypothesis::confirmed(DeviceWarning), "The adapter's PCIe slot gives it too little power.");
const BAD_CABLE: LineMeaning = Fault.of(
    Hypothesis::likely(PortDown, &[LinkErrors]),
    "The adapter reports a fault in a cable or transceiver.",
);
const NO_PKEY: LineMeaning = Fault
    .of(Hypothesis::confirmed(PkeyMismatch), "IPoIB's partition key is not in the port's table.");
const TOO_LONG: LineMeaning = Caution.of(
    Hypothesis::likely(MtuMismatch, &[]),
    "IPoIB drops packets that are longer than the path allows.",
);
const NO_MEMORY: LineMeaning = Fault.of(
    Hypothesis::likely(MemoryPressure, &[]),
    "The kernel could not allocate memory for RDMA or IPoIB.",
);
const WRONG_SYMBOLS: LineMeaning = Fault.of(
    Hypothesis::likely(ModuleMismatch, &[]),
    "A module does not load: its symbols are not those of the running RDMA stack.",
);

/// Lines that do not depend on the driver.
const COMMON: &[(&str, LineMeaning)] = &[
    ("p_key 0x… is not found", NO_PKEY),
    ("p_key 0x… is invalid", NO_PKEY),
    ("packet len … too long to send", TOO_LONG),
    ("ib…: failed to allocate receive buffer ", NO_MEMORY),
];

/// The heading of a failed allocation. Only the stack below it says whose it was.
pub const FAILED_ALLOCATION: &str = "page allocation failure";

/// How NVMe-oF logs a failed attempt to connect. The reject reason, if there is one, follows the phrase.
const FAILED_CONNECTS: &[(&str, CmEvent)] = &[
    ("connect rejected: status ", CmEvent::REJECTED),
    ("timed out", CmEvent::UNREACHABLE),
    ("(-110)", CmEvent::UNREACHABLE),
];

/// The CM event that a lower-case line of an NVMe-oF controller reports.
pub fn failed_connect(line: &str) -> Option<CmNotice> {
    FAILED_CONNECTS.iter().find_map(|&(phrase, event)| {
        let status = line.split_once(phrase)?.1.split(' ').next()?.parse().unwrap_or(0);
        Some(CmNotice::new(event, status, None))
    })
}

/// What an expired keep-alive shows, if the host that sent none used RDMA. The line does not say so.
pub const NO_KEEP_ALIVE: Hypothesis = Hypothesis::possible(PeerUnreachable, &[PeerClosed]);

/// Whether an NVMe target says in a lower-case line that a host has stopped sending keep-alives.
pub fn is_expired_keep_alive(line: &str) -> bool {
    holds(line, "nvmet: ctrl … keep-alive timer ")
}

/// Every phrase, with what it shows. The first that a line holds counts.
pub fn phrases() -> impl Iterator<Item = (&'static str, LineMeaning)> {
    let of_drivers = DRIVERS.iter().flat_map(|driver| {
        let log = &driver.log;
        [
            (log.failed, FAILED),
            (log.unanswered, UNANSWERED),
            (log.bad_cable, BAD_CABLE),
            (log.too_hot, TOO_HOT),
            (log.too_little_power, TOO_LITTLE_POWER),
            (log.firmware_error, FIRMWARE_ERROR),
        ]
    });
    of_drivers
        .flat_map(|(phrases, meaning)| phrases.iter().map(move |&phrase| (phrase, meaning)))
        .chain(COMMON.iter().copied())
}

/// What a lower-case line shows. A failed allocation must be joined with a frame of its stack.
pub fn meaning(line: &str) -> Option<LineMeaning> {
    if line.contains(FAILED_ALLOCATION) {
        return has_rdma_frame(line).then_some(NO_MEMORY);
    }
    let known = phrases().find(|(phrase, _)| holds(line, phrase)).map(|(_, meaning)| meaning);
    known.or_else(|| lacks_symbol(line).then_some(WRONG_SYMBOLS))
}

/// What a report of that devlink health reporter shows. The others are about the network driver's queues.
pub fn of_health_reporter(reporter: &str) -> Option<LineMeaning> {
    match reporter {
        "fw_fatal" => Some(FAILED),
        "fw" => Some(FIRMWARE_ERROR),
        _ => None,
    }
}

/// Whether the parts of `phrase` come in `line` in their order.
fn holds(line: &str, phrase: &str) -> bool {
    phrase.split('…').try_fold(line, |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

fn lacks_symbol(line: &str) -> bool {
    const COMPLAINTS: &[&str] =
        &[": unknown symbol ", ": disagrees about version of symbol ", ": no symbol version for "];
    let mut complaints = COMPLAINTS.iter().filter_map(|complaint| line.split_once(complaint));
    complaints.any(|(before, after)| {
        let (module, symbol) = (words(before).last(), words(after).next());
        module.into_iter().chain(symbol).any(|(_, word)| is_rdma(word))
    })
}

/// The text before and after the offset in a stack frame: `ipoib_cm_tx_init+0x5c/0x300 [ib_ipoib]`.
fn frame(line: &str) -> Option<(&str, &str)> {
    line.split_once("+0x").filter(|(_, after)| after.contains("/0x"))
}

pub fn has_rdma_frame(line: &str) -> bool {
    let mut rest = line;
    while let Some((before, after)) = frame(rest) {
        let (at, function) = words(before).last().unwrap_or_default();
        let module = after.split(' ').nth(1).and_then(|it| it.strip_prefix('[')?.strip_suffix(']'));
        // `?` marks what was merely left on the stack.
        let is_real = !before[..at].ends_with("? ");
        let is_software = DRIVERS.iter().any(|row| row.is_software && Some(row.module) == module);
        if is_real && !is_software && (is_rdma(function) || module.is_some_and(is_rdma)) {
            return true;
        }
        rest = after;
    }
    false
}

/// Whether a lower-case line is about RDMA, its adapters or its consumers.
pub fn concerns_rdma(line: &str) -> bool {
    const NVME_OF: &[&str] = &[
        "reconnect",
        "error recovery",
        "connect rejected",
        "new ctrl",
        "removing ctrl",
        "keep alive",
    ];
    const NETWORKS: &[&str] = &["mlx4_core", "mlx5_core", "lnet", "lneterror"];
    if frame(line).is_some() || line.contains("modules linked in") || line.contains("command line")
    {
        return false;
    }
    line.starts_with("nfs: server ")
        || (line.starts_with("nvme") && NVME_OF.iter().any(|phrase| line.contains(phrase)))
        || words(line).any(|(_, word)| NETWORKS.contains(&word) || is_rdma(word))
        || line.contains(" for cqe ")
        || is_expired_keep_alive(line)
}
