//! Storage daemons. `status` shows their TCP connections unasked, since the usual question is whether they use RDMA.

#[derive(Clone, Copy)]
pub(crate) enum Expectation {
    /// It uses only TCP, however the file system is set up.
    Tcp,
    /// It listens on RDMA whenever it can.
    Rdma {
        remedy: &'static str,
    },
    Either,
}

const BEEGFS: Expectation = Expectation::Rdma {
    remedy: "Check connUseRDMA in its configuration, and that libbeegfs-ib is installed; then restart it.",
};

/// By how the command's name starts. The first that fits counts.
const DAEMONS: &[(&str, Expectation)] = &[
    ("beegfs-mgmtd", Expectation::Tcp),
    ("beegfs-helperd", Expectation::Tcp),
    ("beegfs-storage", BEEGFS),
    ("beegfs-meta", BEEGFS),
    ("beegfs-", Expectation::Either),
    ("glusterd", Expectation::Tcp),
    ("gluster", Expectation::Either),
    ("ceph-", Expectation::Either),
    ("ganesha.nfsd", Expectation::Either),
    ("mmfsd", Expectation::Either),
    ("daos_", Expectation::Either),
    ("spdk_tgt", Expectation::Either),
];

/// `None` for a command that is no storage daemon.
pub(crate) fn expectation(comm: &str) -> Option<Expectation> {
    DAEMONS.iter().find(|(start, _)| comm.starts_with(start)).map(|&(_, expectation)| expectation)
}
