//! The codes that an adapter adds to a completion's status. A driver's row names its table.

use crate::model::WcStatus;

pub(crate) struct VendorCodes {
    /// What the vendor or the driver's source says that a code means.
    pub documented: &'static [(u32, &'static str)],
    /// The status that public logs show beside a code whose meaning is not published.
    pub seen_with: &'static [(u32, WcStatus)],
    /// The code of the flushes that the driver makes up once its adapter has failed.
    pub failed_adapter: Option<u32>,
}

pub const MLX_INTERNAL_ERROR: u32 = 0x05;

pub(crate) const MLX: VendorCodes = VendorCodes {
    documented: &[
        (MLX_INTERNAL_ERROR, "a flush that the driver made up because the adapter has failed"),
        (0x93, "an on-demand paging fault could not be served"),
    ],
    seen_with: &[
        (0x33, WcStatus::LOC_PROT_ERR),
        (0x51, WcStatus::LOC_PROT_ERR),
        (0x52, WcStatus::LOC_PROT_ERR),
        (0x53, WcStatus::LOC_PROT_ERR),
        (0x81, WcStatus::RETRY_EXC_ERR),
        (0x87, WcStatus::RNR_RETRY_EXC_ERR),
        (0x88, WcStatus::REM_ACCESS_ERR),
        (0x89, WcStatus::REM_OP_ERR),
        (0x8a, WcStatus::REM_INV_REQ_ERR),
        (0xf4, WcStatus::WR_FLUSH_ERR),
        (0xf5, WcStatus::WR_FLUSH_ERR),
        (0xf9, WcStatus::WR_FLUSH_ERR),
    ],
    failed_adapter: Some(MLX_INTERNAL_ERROR),
};

/// `enum efa_io_comp_status`
pub(crate) const EFA: VendorCodes = VendorCodes {
    documented: &[
        (1, "flushed while its QP was destroyed"),
        (7, "the remote address or key is not registered"),
        (9, "the remote QP does not exist or is in error"),
        (10, "the peer had no receive posted"),
        (13, "the peer answered before, and has stopped"),
        (15, "the peer never answered"),
    ],
    seen_with: &[],
    failed_adapter: None,
};

impl VendorCodes {
    fn usual_status(&self, code: u32) -> Option<WcStatus> {
        self.seen_with.iter().find(|(own, _)| *own == code).map(|&(_, status)| status)
    }

    /// What a code is documented to mean, or is usually seen with, as a clause.
    pub fn note(&self, code: u32) -> Option<String> {
        let documented = self.documented.iter().find(|(own, _)| *own == code);
        let usual = |status: WcStatus| format!("usually seen with {status} ({})", status.0);
        documented
            .map(|(_, text)| (*text).to_owned())
            .or_else(|| self.usual_status(code).map(usual))
    }
}

/// The status that an mlx4 or mlx5 vendor code is usually seen with.
pub fn usual_status(vendor_err: u32) -> Option<WcStatus> {
    MLX.usual_status(vendor_err)
}

/// The status for the syndrome in an mlx4 or mlx5 CQE, which is numbered differently.
pub fn status_of_syndrome(syndrome: u32) -> Option<WcStatus> {
    match syndrome {
        0x01 | 0x02 | 0x04..=0x06 => Some(WcStatus(syndrome)),
        0x10..=0x16 => Some(WcStatus(syndrome - 0x10 + WcStatus::BAD_RESP_ERR.0)),
        0x22 => Some(WcStatus::REM_ABORT_ERR),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::drivers::vendor_note;
    use super::*;

    #[test]
    fn a_code_is_read_only_for_its_own_vendor() {
        assert_eq!(
            vendor_note(Some("mlx5"), 0x81).unwrap(),
            "usually seen with RETRY_EXC_ERR (12)"
        );
        assert!(vendor_note(None, 0x81).unwrap().starts_with("on mlx4 and mlx5, usually"));
        assert_eq!(vendor_note(Some("bnxt_re"), 0x81), None);
        assert_eq!(vendor_note(Some("mlx5"), 0), None);
    }

    #[test]
    fn a_syndrome_is_not_a_status() {
        assert_eq!(status_of_syndrome(0x15), Some(WcStatus::RETRY_EXC_ERR));
        assert_eq!(status_of_syndrome(0x13), Some(WcStatus::REM_ACCESS_ERR));
        assert_eq!(status_of_syndrome(12), None);
    }
}
