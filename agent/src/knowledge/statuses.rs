//! What a completion's status means.

use super::counters::{CounterKind, LINK_COUNTERS, STATUS_COUNTERS};
use super::drivers::Driver;
use crate::model::Cause::*;
use crate::model::{Confidence, Hypothesis, WcStatus};

/// Nothing comes back from the peer.
pub const UNANSWERED: Hypothesis = Hypothesis::likely(PeerUnreachable, &[PathBlocked]);

/// `None` for success. A driver can give a status, or a vendor code, a meaning of its own.
pub fn meaning(
    status: WcStatus,
    vendor_err: Option<u32>,
    driver: Option<&Driver>,
) -> Option<Hypothesis> {
    let failed_adapter = driver.and_then(|driver| driver.vendor_codes?.failed_adapter);
    Some(match status {
        WcStatus::SUCCESS => return None,
        WcStatus::WR_FLUSH_ERR if failed_adapter.is_some() && failed_adapter == vendor_err => {
            Hypothesis::likely(DeviceFatal, &[FlushOnly])
        }
        _ if driver.is_some_and(|driver| driver.too_long == Some(status)) => {
            Hypothesis::possible(MessageTooLong, &[LocalProtection, InvalidRequest])
        }
        WcStatus::RETRY_EXC_ERR | WcStatus::RESP_TIMEOUT_ERR => UNANSWERED,
        WcStatus::RNR_RETRY_EXC_ERR => Hypothesis::confirmed(ReceiverNotReady),
        WcStatus::REM_ACCESS_ERR | WcStatus::LOC_ACCESS_ERR => Hypothesis::confirmed(RemoteAccess),
        WcStatus::REM_INV_REQ_ERR => {
            Hypothesis::likely(RemoteOperation, &[MessageTooLong, MtuMismatch])
        }
        WcStatus::REM_OP_ERR => Hypothesis::likely(RemoteOperation, &[MessageTooLong]),
        WcStatus::BAD_RESP_ERR | WcStatus::REM_ABORT_ERR => {
            Hypothesis::possible(RemoteOperation, &[MtuMismatch])
        }
        WcStatus::LOC_PROT_ERR | WcStatus::MW_BIND_ERR => Hypothesis::confirmed(LocalProtection),
        WcStatus::LOC_LEN_ERR => Hypothesis::confirmed(MessageTooLong),
        WcStatus::LOC_QP_OP_ERR => {
            Hypothesis::possible(InvalidRequest, &[MessageTooLong, LocalProtection])
        }
        WcStatus::FATAL_ERR => Hypothesis::likely(DeviceFatal, &[]),
        WcStatus::WR_FLUSH_ERR => Hypothesis::likely(FlushOnly, &[LocalProtection, RemoteAccess]),
        _ => Hypothesis::possible(InvalidRequest, &[DeviceFatal]),
    })
}

impl CounterKind {
    /// The fault that a rise shows. `None` for the kinds that rise with healthy use.
    pub(crate) fn meaning(self) -> Option<Hypothesis> {
        let of_link = LINK_COUNTERS.iter().find(|(kind, _)| *kind == self);
        of_link.map(|&(_, hypothesis)| hypothesis).or_else(|| {
            let &(_, status) = STATUS_COUNTERS.iter().find(|(kind, _)| *kind == self)?;
            Some(meaning(status, None, None)?.at_most(Confidence::Likely))
        })
    }
}
