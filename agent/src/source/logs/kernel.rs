//! Picks out the kernel's lines that show a fault, and joins a failed allocation with its stack.

pub use crate::knowledge::kernel_log::concerns_rdma;
use crate::knowledge::kernel_log::{self, FAILED_ALLOCATION};
use crate::model::Cause;
use crate::model::fact::LineMeaning;

/// A stack trace follows its heading within this many lines.
const STACK_LINES: u32 = 80;

/// A line that the table of the kernel's lines knows.
#[derive(Debug, PartialEq)]
pub struct Fault {
    pub cause: Cause,
    /// The earlier line that announced it, if this one is only a frame of its stack.
    pub heading: Option<String>,
    pub(crate) meaning: LineMeaning,
}

#[derive(Default)]
pub struct Faults {
    /// A failed allocation whose stack is being printed, and how many more lines may belong to it.
    allocation: Option<(String, u32)>,
}

impl Faults {
    /// Takes the next line, as it is and in lower case.
    pub fn see(&mut self, text: &str, lower: &str) -> Option<Fault> {
        if lower.contains(FAILED_ALLOCATION) {
            self.allocation = Some((text.to_owned(), STACK_LINES));
        }
        let heading = self.allocation.take_if(|_| kernel_log::has_rdma_frame(lower));
        let ends_stack = || lower.contains("mem-info") || lower.contains("</task>");
        self.allocation.take_if(|(_, left)| {
            *left -= 1;
            *left == 0 || ends_stack()
        });
        let meaning = match heading {
            Some(_) => kernel_log::meaning(&format!("{FAILED_ALLOCATION} {lower}")),
            None => kernel_log::meaning(lower),
        }?;
        Some(Fault {
            cause: meaning.reading.cause,
            heading: heading.map(|(text, _)| text),
            meaning,
        })
    }

    /// Whether the lines to come matter, whatever their words.
    pub fn is_in_stack(&self) -> bool {
        self.allocation.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn causes(log: &str) -> Vec<Cause> {
        let mut faults = Faults::default();
        log.lines()
            .filter_map(|line| faults.see(line, &line.to_lowercase()))
            .map(|it| it.cause)
            .collect()
    }

    #[test]
    fn firmware_failures_are_fatal_and_its_warnings_are_not() {
        let start = "mlx5_core 0000:3b:00.0: print_health_info:423:(pid 0): ";
        let issue = format!("{start}Health issue observed, firmware internal error, severity");
        assert_eq!(causes(&format!("{issue}(2) CRITICAL:")), [Cause::DeviceFatal]);
        assert_eq!(causes(&format!("{issue}(3) ERROR:")), [Cause::DeviceWarning]);
        assert_eq!(causes(&format!("{issue}(4) WARNING:")), [Cause::DeviceWarning]);
        assert_eq!(causes(&format!("{start}Fatal error 1 detected")), [Cause::DeviceFatal]);
        assert_eq!(
            causes("mlx4_core 0000:03:00.0: Internal error detected:"),
            [Cause::DeviceFatal]
        );
        assert_eq!(causes("ahci 0000:03:00.0: Internal error detected:"), []);
    }

    #[test]
    fn only_symbols_of_rdma_are_a_mismatch() {
        assert_eq!(
            causes("beegfs: Unknown symbol __ib_alloc_pd (err -22)"),
            [Cause::ModuleMismatch]
        );
        assert_eq!(
            causes("rpcrdma: disagrees about version of symbol xprt_put"),
            [Cause::ModuleMismatch]
        );
        assert_eq!(causes("zfs: Unknown symbol zlib_inflate (err -2)"), []);
    }

    #[test]
    fn a_failed_allocation_counts_only_with_rdma_in_its_stack() {
        let with = |frames: &str| {
            causes(&format!(
                "kworker/u8:1: page allocation failure: order:4\nCall Trace:\n{frames}"
            ))
        };
        let ipoib = " ipoib_cm_tx_init+0x5c/0x300 [ib_ipoib]\n";
        assert_eq!(with(&ipoib.repeat(2)), [Cause::MemoryPressure]);
        assert_eq!(with(&format!(" ?{ipoib}")), []);
        assert_eq!(with(&format!("Mem-Info:\n{ipoib}")), []);
        assert_eq!(with(" mlx5e_post_rx_wqes+0x1c/0x90 [mlx5_core]"), []);
        assert_eq!(with(" rxe_queue_init+0x1c/0x90 [rdma_rxe]"), []);
    }

    #[test]
    fn other_subsystems_are_of_no_concern() {
        for line in [
            "nvme nvme0: starting error recovery",
            "infiniband rxe0: set down",
            "ib0: transmit timeout",
        ] {
            assert!(concerns_rdma(line), "{line}");
        }
        for line in [
            "nvme nvme0: pci function 0000:01:00.0",
            "mmc0: cqe recovery",
            "modules linked in: rpcrdma",
        ] {
            assert!(!concerns_rdma(line), "{line}");
        }
    }
}
