//! All that differs by driver, one row each.

use std::ops::RangeInclusive;

use super::counters::CounterKind::{self, *};
use super::vendor_codes::{self, VendorCodes};
use crate::model::{Device, DeviceInfo, WcStatus};

pub struct Driver {
    pub name: &'static str,
    /// The module that gives its adapters their RDMA devices.
    pub module: &'static str,
    /// The function through which kernel consumers poll.
    pub poll_cq: Option<&'static str>,
    /// The names under `hw_counters`.
    pub counters: &'static [(&'static str, CounterKind)],
    /// A status that it also gives for a message that is longer than its receive buffer.
    pub too_long: Option<WcStatus>,
    /// The network driver of the same adapters, which works without `module`.
    pub(crate) network_module: Option<&'static str>,
    /// How the name of its bus driver, or else the name or description of its device, starts.
    pub(crate) sysfs_names: &'static [&'static str],
    /// A file in sysfs that only its devices have.
    pub(crate) own_file: Option<&'static str>,
    /// What comes before the number in its devices' usual names.
    pub(crate) device_names: &'static [&'static str],
    /// The names of its libibverbs provider.
    pub(crate) providers: &'static [&'static str],
    /// The versions of its ABI that rdma-core accepts.
    pub(crate) abi: RangeInclusive<u32>,
    /// Its protocol, where sysfs shows it as InfiniBand.
    pub(crate) protocol: Option<&'static str>,
    /// No adapter is behind its devices.
    pub(crate) is_software: bool,
    /// Its adapters are so old that the slowest rate is no fault.
    pub(crate) may_run_at_sdr: bool,
    /// Programs can make QPs that the kernel does not list, as UCX does through DEVX.
    pub(crate) has_unlisted_qps: bool,
    /// It has neither reliable connections nor rdma_cm, which the probe needs.
    pub(crate) is_connectionless: bool,
    pub(crate) vendor_codes: Option<&'static VendorCodes>,
    /// Words by which a log line is about RDMA. One that ends in `*` stands for all that start so.
    pub(crate) log_words: &'static [&'static str],
    /// Its lines in the kernel's log that no hook tells of.
    pub(crate) log: DriverLog,
}

/// Phrases, in lower case. `…` skips some text.
pub(crate) struct DriverLog {
    /// The adapter has stopped working.
    pub failed: &'static [&'static str],
    /// Its firmware leaves a command unanswered.
    pub unanswered: &'static [&'static str],
    /// Its firmware met an error, and may go on.
    pub firmware_error: &'static [&'static str],
    pub too_hot: &'static [&'static str],
    pub too_little_power: &'static [&'static str],
    pub bad_cable: &'static [&'static str],
}

const SILENT: DriverLog = DriverLog {
    failed: &[],
    unanswered: &[],
    firmware_error: &[],
    too_hot: &[],
    too_little_power: &[],
    bad_cable: &[],
};

const PLAIN: Driver = Driver {
    name: "",
    module: "",
    poll_cq: None,
    counters: &[],
    too_long: None,
    network_module: None,
    sysfs_names: &[],
    own_file: None,
    device_names: &[],
    providers: &[],
    abi: 0..=u32::MAX,
    protocol: None,
    is_software: false,
    may_run_at_sdr: false,
    has_unlisted_qps: false,
    is_connectionless: false,
    vendor_codes: None,
    log_words: &[],
    log: SILENT,
};

pub const DRIVERS: &[Driver] = &[
    Driver {
        name: "mlx5",
        module: "mlx5_ib",
        network_module: Some("mlx5_core"),
        sysfs_names: &["mlx5"],
        device_names: &["mlx5_", "mlx5_bond_"],
        providers: &["mlx5"],
        abi: 1..=1,
        poll_cq: Some("mlx5_ib_poll_cq"),
        has_unlisted_qps: true,
        vendor_codes: Some(&vendor_codes::MLX),
        counters: &[
            ("local_ack_timeout_err", Retry),
            ("roce_adp_retrans", EarlyRetry),
            ("rnr_nak_retry_err", PeerNotReady),
            ("out_of_buffer", NotReady),
            ("out_of_sequence", OutOfSequence),
            ("duplicate_request", Duplicate),
            ("req_transport_retries_exceeded", RetriesExceeded),
            ("req_rnr_retries_exceeded", RnrRetriesExceeded),
            ("req_remote_access_errors", AccessRefused),
            ("resp_remote_access_errors", AccessDenied),
            ("req_remote_invalid_request", RemoteOperation),
            ("resp_local_length_error", LocalLength),
            ("req_cqe_error", SendError),
            ("resp_cqe_error", ErrorCompletion),
            ("req_cqe_flush_error", SendFlush),
            ("resp_cqe_flush_error", Flush),
            ("packet_seq_err", EarlyRetry),
            ("np_cnp_sent", CongestionNotified),
            ("rp_cnp_handled", Congestion),
            ("rx_icrc_encapsulated", LinkError),
        ],
        log_words: &["mlx5_ib*", "mlx5dv*"],
        log: DriverLog {
            failed: &[
                "mlx5…health compromised",
                "mlx5…fatal error … detected",
                "mlx5…unrecoverable hardware error",
                "mlx5…handling bad device here",
                "mlx5…health recovery failed",
                "mlx5…driver is in error state",
                "mlx5…pci slot is unavailable",
                "mlx5…health issue observed…severity(0)",
                "mlx5…health issue observed…severity(1)",
                "mlx5…health issue observed…severity(2)",
            ],
            unanswered: &["mlx5…timeout. will cause a leak of a command resource"],
            // The driver prints a line of its own when such an error has stopped the adapter.
            firmware_error: &[
                "mlx5…health issue observed",
                "mlx5…synd 0x1: firmware internal error",
            ],
            too_hot: &["mlx5…high temperature"],
            too_little_power: &["mlx5…detected insufficient power"],
            bad_cable: &["port module event[error]"],
        },
        ..PLAIN
    },
    Driver {
        name: "mlx4",
        module: "mlx4_ib",
        network_module: Some("mlx4_core"),
        sysfs_names: &["mlx4"],
        device_names: &["mlx4_"],
        providers: &["mlx4"],
        abi: 2..=4,
        poll_cq: Some("mlx4_ib_poll_cq"),
        vendor_codes: Some(&vendor_codes::MLX),
        counters: &[
            ("sq_num_to", Retry),
            ("sq_num_rnr", PeerNotReady),
            ("rq_num_rnr", NotReady),
            ("rq_num_oos", OutOfSequence),
            ("rq_num_dup", Duplicate),
            ("sq_num_tree", RetriesExceeded),
            ("sq_num_rree", RnrRetriesExceeded),
            ("sq_num_rae", AccessRefused),
            ("rq_num_rae", AccessDenied),
            ("sq_num_rire", RemoteOperation),
            ("sq_num_roe", RemoteOperation),
            ("sq_num_lpe", LocalProtection),
            ("rq_num_lpe", LocalProtection),
            ("sq_num_lle", LocalLength),
            ("rq_num_lle", LocalLength),
        ],
        log_words: &["mlx4_ib*"],
        log: DriverLog {
            failed: &[
                "mlx4…internal error detected",
                "mlx4…internal error mark",
                "mlx4…device is going to be reset",
            ],
            unanswered: &["mlx4…command 0x… timed out"],
            ..SILENT
        },
        ..PLAIN
    },
    Driver {
        name: "bnxt_re",
        module: "bnxt_re",
        network_module: Some("bnxt_en"),
        sysfs_names: &["bnxt"],
        device_names: &["bnxt_re"],
        providers: &["bnxt_re"],
        abi: 1..=1,
        poll_cq: Some("bnxt_re_poll_cq"),
        counters: &[
            ("rx_pkts", Received),
            ("tx_pkts", Sent),
            ("to_retransmits", Retry),
            ("rnr_naks_rcvd", PeerNotReady),
            ("oos_drop_count", OutOfSequence),
            ("dup_req", Duplicate),
            ("max_retry_exceeded", RetriesExceeded),
            ("remote_access_err", AccessRefused),
            ("remote_op_err", RemoteOperation),
            ("remote_invalid_req_err", RemoteOperation),
            ("local_protection_err", LocalProtection),
            ("res_length_mismatch", LocalLength),
            ("res_rx_invalid_rkey", AccessDenied),
            ("res_rx_domain_err", AccessDenied),
            ("res_rx_no_perm", AccessDenied),
            ("res_rx_range_err", AccessDenied),
            ("res_tx_invalid_rkey", AccessDenied),
            ("res_tx_domain_err", AccessDenied),
            ("res_tx_no_perm", AccessDenied),
            ("res_tx_range_err", AccessDenied),
            ("res_exceeds_wqe", LocalLength),
            ("tx_cnp_pkts", CongestionNotified),
            ("rx_cnp_pkts", Congestion),
        ],
        log_words: &["bnxt_re"],
        log: DriverLog {
            failed: &["bnxt…fw stall detected"],
            unanswered: &["qplib: cmdq[… timedout"],
            ..SILENT
        },
        ..PLAIN
    },
    Driver {
        name: "irdma",
        module: "irdma",
        network_module: Some("ice"),
        sysfs_names: &["irdma", "ice", "i40e", "i40iw", "idpf"],
        device_names: &["irdma"],
        providers: &["irdma", "i40iw"],
        abi: 0..=5,
        poll_cq: Some("irdma_poll_cq"),
        counters: &[
            ("ip4InPkts", Received),
            ("ip6InPkts", Received),
            ("ip4OutPkts", Sent),
            ("ip6OutPkts", Sent),
            ("RetransSegs", Retry),
            ("tcpRetransSegs", Retry),
            ("InProtoErrors", ErrorCompletion),
            ("tcpInProtoErrors", ErrorCompletion),
            ("cnpHandled", Congestion),
            ("cnpSent", CongestionNotified),
        ],
        log: DriverLog { failed: &["critical pe error, glpe_criterr"], ..SILENT },
        ..PLAIN
    },
    Driver {
        name: "efa",
        is_connectionless: true,
        module: "efa",
        sysfs_names: &["efa"],
        device_names: &["efa_"],
        providers: &["efa"],
        abi: 1..=1,
        vendor_codes: Some(&vendor_codes::EFA),
        counters: &[
            ("rx_pkts", Received),
            ("tx_pkts", Sent),
            ("rx_drops", Congestion),
            ("rdma_read_wr_err", ErrorCompletion),
            ("rdma_write_wr_err", ErrorCompletion),
        ],
        log_words: &["efa"],
        ..PLAIN
    },
    Driver {
        name: "rxe",
        module: "rdma_rxe",
        sysfs_names: &["rxe"],
        own_file: Some("parent"),
        device_names: &["rxe", "rxe_eth"],
        providers: &["rxe"],
        abi: 1..=2,
        poll_cq: Some("rxe_poll_cq"),
        is_software: true,
        too_long: Some(WcStatus::LOC_QP_OP_ERR),
        counters: &[
            ("rcvd_pkts", Received),
            ("sent_pkts", Sent),
            ("rdma_sends", Completed),
            ("completer_retry_err", Retry),
            ("rcvd_rnr_err", PeerNotReady),
            ("send_rnr_err", NotReady),
            ("out_of_seq_request", OutOfSequence),
            ("duplicate_request", Duplicate),
            ("retry_exceeded_err", RetriesExceeded),
            ("retry_rnr_exceeded_err", RnrRetriesExceeded),
        ],
        log_words: &["rxe"],
        ..PLAIN
    },
    Driver {
        name: "siw",
        module: "siw",
        sysfs_names: &["siw", "Software iWARP"],
        device_names: &["siw"],
        providers: &["siw"],
        abi: 1..=1,
        poll_cq: Some("siw_poll_cq"),
        is_software: true,
        log_words: &["siw"],
        ..PLAIN
    },
    Driver {
        name: "hfi1",
        module: "rdmavt",
        sysfs_names: &["hfi1"],
        device_names: &["hfi1_"],
        providers: &["hfi1verbs"],
        poll_cq: Some("rvt_poll_cq"),
        protocol: Some("opa"),
        log_words: &["hfi1"],
        ..PLAIN
    },
    Driver {
        name: "cxgb4",
        module: "iw_cxgb4",
        network_module: Some("cxgb4"),
        sysfs_names: &["cxgb4"],
        device_names: &["cxgb4_"],
        providers: &["cxgb4"],
        poll_cq: Some("c4iw_poll_cq"),
        ..PLAIN
    },
    Driver {
        name: "qedr",
        module: "qedr",
        sysfs_names: &["qed"],
        device_names: &["qedr"],
        providers: &["qedr"],
        abi: 8..=8,
        poll_cq: Some("qedr_poll_cq"),
        ..PLAIN
    },
    Driver {
        name: "mthca",
        module: "ib_mthca",
        sysfs_names: &["ib_mthca", "mthca"],
        device_names: &["mthca"],
        providers: &["mthca"],
        abi: 0..=1,
        may_run_at_sdr: true,
        log: DriverLog { failed: &["mthca…catastrophic error detected"], ..SILENT },
        ..PLAIN
    },
    Driver {
        name: "qib",
        module: "ib_qib",
        sysfs_names: &["ib_qib", "qib"],
        device_names: &["qib"],
        providers: &["ipathverbs"],
        ..PLAIN
    },
    Driver {
        name: "hns",
        module: "hns_roce_hw_v2",
        sysfs_names: &["hns"],
        device_names: &["hns_"],
        providers: &["hns"],
        ..PLAIN
    },
    Driver {
        name: "erdma",
        module: "erdma",
        sysfs_names: &["erdma"],
        device_names: &["erdma_"],
        providers: &["erdma"],
        abi: 0..=1,
        ..PLAIN
    },
    Driver {
        name: "mana",
        module: "mana_ib",
        sysfs_names: &["mana"],
        providers: &["mana"],
        abi: 1..=1,
        ..PLAIN
    },
    Driver {
        name: "ocrdma",
        module: "ocrdma",
        sysfs_names: &["be2net", "ocrdma"],
        providers: &["ocrdma"],
        abi: 2..=2,
        ..PLAIN
    },
    Driver {
        name: "vmw_pvrdma",
        module: "vmw_pvrdma",
        sysfs_names: &["vmw_pvrdma"],
        providers: &["vmw_pvrdma"],
        abi: 3..=3,
        ..PLAIN
    },
    Driver {
        name: "usnic",
        module: "usnic_verbs",
        sysfs_names: &["enic", "usnic"],
        is_connectionless: true,
        ..PLAIN
    },
    Driver {
        name: "scif",
        module: "ibscif",
        sysfs_names: &["scif"],
        device_names: &["scif"],
        is_software: true,
        ..PLAIN
    },
];

impl Driver {
    /// Whether it has a counter of that kind.
    pub fn counts(&self, kind: CounterKind) -> bool {
        self.counters.iter().any(|&(_, own)| own == kind)
    }

    pub(crate) fn has_log_word(&self, word: &str) -> bool {
        let fits = |own: &&str| {
            own.strip_suffix('*').map_or(word == *own, |start| word.starts_with(start))
        };
        self.log_words.iter().any(fits)
    }
}

pub fn named(name: &str) -> Option<&'static Driver> {
    DRIVERS.iter().find(|driver| driver.name == name)
}

/// What a counter of a device with that driver counts.
pub fn counter_kind(driver: Option<&str>, counter: &str) -> Option<CounterKind> {
    let own = driver.and_then(named).map_or(&[][..], |driver| driver.counters);
    let own = own.iter().find(|(name, _)| *name == counter);
    own.map(|&(_, kind)| kind).or_else(|| super::counters::core_kind(counter))
}

impl Device {
    /// Its driver's row, if there is one.
    pub fn known_driver(&self) -> Option<&'static Driver> {
        named(self.driver.as_deref()?)
    }
}

impl DeviceInfo {
    pub(crate) fn known_driver(&self) -> Option<&'static Driver> {
        named(self.driver.as_deref()?)
    }
}

/// What a completion's vendor code means, as a clause. With no driver it speaks of the commonest, and says so.
pub fn vendor_note(driver: Option<&str>, code: u32) -> Option<String> {
    match driver {
        Some(driver) => named(driver)?.vendor_codes?.note(code),
        None => vendor_codes::MLX.note(code).map(|note| ["on mlx4 and mlx5, ", &note].concat()),
    }
}
