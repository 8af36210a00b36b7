//! The kernel's users of RDMA, one row each.

use crate::model::{Controller, MountInfo, Transport};

pub(crate) struct Consumer {
    pub name: &'static str,
    /// The module that holds its connections.
    pub module: &'static str,
    /// The types that its mounts have in the mount table.
    pub file_systems: &'static [&'static str],
    /// All its connections go to the server that the mount table names.
    pub has_one_server: bool,
    /// Its usual port over RDMA, if the mount table says which port a mount uses.
    pub port: Option<u16>,
    /// How a mount shows its transport, the first that fits. NFS has its `proto` option.
    pub transports: &'static [(MountMark, Transport)],
    /// What the kernel stack of a task that waits for it shows.
    pub stack_frames: &'static [&'static str],
    /// What its lines in the kernel's log start with, in lower case and without the colon.
    pub log_tags: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub(crate) enum MountMark {
    Option(&'static str),
    /// Text within the name of what is mounted.
    InExport(&'static str),
    Otherwise,
}

/// The module of the file systems whose connections a daemon holds.
pub(crate) const FUSE: &str = "fuse";

const PLAIN: Consumer = Consumer {
    name: "",
    module: "",
    file_systems: &[],
    has_one_server: false,
    port: None,
    transports: &[],
    stack_frames: &[],
    log_tags: &[],
};

pub(crate) const NFS: Consumer = Consumer {
    name: "NFS",
    module: "rpcrdma",
    file_systems: &["nfs", "nfs4"],
    has_one_server: true,
    port: Some(20049),
    stack_frames: &["[nfs]", "[nfsv4]", "[nfsv3]", "rpc_wait", "nfs_", "nfs4_"],
    log_tags: &["rpcrdma", "svcrdma"],
    ..PLAIN
};

/// Whether an nfsd thread that sleeps in this kernel function waits for a transfer to or from a client,
/// and not for storage. On Linux 6.1, for one, a thread sleeps until it has fetched the data of a write.
pub(crate) fn nfsd_waits_for_a_client(function: &str) -> bool {
    function.starts_with("svc_rdma_")
}

pub(crate) const NVME_TARGET: Consumer =
    Consumer { name: "NVMe target", module: "nvmet_rdma", log_tags: &["nvmet_rdma"], ..PLAIN };

pub(crate) const NVME: Consumer = Consumer {
    name: "NVMe",
    module: "nvme_rdma",
    has_one_server: true,
    stack_frames: &[
        "blk",
        "bio_wait",
        "io_schedule",
        "folio_wait",
        "wait_on_page",
        "iomap_dio",
        "[nvme_core]",
        "[jbd2]",
    ],
    ..PLAIN
};

pub(crate) const IPOIB: Consumer = Consumer { name: "IPoIB", module: "ib_ipoib", ..PLAIN };

pub(crate) const CONSUMERS: &[Consumer] = &[
    NFS,
    NVME,
    IPOIB,
    Consumer {
        name: "Lustre",
        module: "ko2iblnd",
        file_systems: &["lustre"],
        transports: &[
            (MountMark::InExport("@o2ib"), Transport::Rdma),
            (MountMark::InExport("@tcp"), Transport::Tcp),
        ],
        stack_frames: &["[lustre]", "[ptlrpc]", "ptlrpc_"],
        log_tags: &["lneterror", "lustreerror"],
        ..PLAIN
    },
    Consumer {
        name: "BeeGFS",
        module: "beegfs",
        file_systems: &["beegfs"],
        stack_frames: &["[beegfs]"],
        ..PLAIN
    },
    Consumer {
        name: "SMB",
        module: "cifs",
        file_systems: &["cifs", "smb3"],
        has_one_server: true,
        transports: &[
            (MountMark::Option("rdma"), Transport::Rdma),
            (MountMark::Otherwise, Transport::Tcp),
        ],
        stack_frames: &["[cifs]"],
        log_tags: &["cifs", "smb_direct"],
        ..PLAIN
    },
    Consumer {
        name: "Ceph",
        module: "ceph",
        file_systems: &["ceph"],
        transports: &[(MountMark::Otherwise, Transport::Tcp)],
        ..PLAIN
    },
    Consumer { name: "GlusterFS", module: FUSE, file_systems: &["fuse.glusterfs"], ..PLAIN },
    NVME_TARGET,
    Consumer { name: "iSER", module: "ib_iser", log_tags: &["iser"], ..PLAIN },
    Consumer { name: "iSER target", module: "ib_isert", log_tags: &["isert"], ..PLAIN },
    Consumer { name: "SRP", module: "ib_srp", log_tags: &["ib_srp"], ..PLAIN },
    Consumer { name: "SRP target", module: "ib_srpt", log_tags: &["ib_srpt"], ..PLAIN },
];

pub(crate) fn of_module(module: &str) -> Option<&'static Consumer> {
    CONSUMERS.iter().find(|consumer| consumer.module == module)
}

pub(crate) fn of_file_system(fs_type: &str) -> Option<&'static Consumer> {
    CONSUMERS.iter().find(|consumer| consumer.file_systems.contains(&fs_type))
}

impl Consumer {
    /// Whether the mount is one of its own that may use RDMA.
    pub fn carries(&self, mount: &MountInfo) -> bool {
        self.file_systems.contains(&mount.fs_type.as_str())
            && mount.transport.is_none_or(|transport| transport == Transport::Rdma)
    }

    /// The transport that a mount's line in the mount table shows.
    pub fn transport_of(
        &self,
        export: &str,
        has_option: impl Fn(&str) -> bool,
    ) -> Option<Transport> {
        let fits = |mark: MountMark| match mark {
            MountMark::Option(option) => has_option(option),
            MountMark::InExport(text) => export.contains(text),
            MountMark::Otherwise => true,
        };
        self.transports.iter().find(|(mark, _)| fits(*mark)).map(|&(_, transport)| transport)
    }
}

impl Controller {
    /// Whether it has lost its target, so that I/O to its disks waits or fails.
    pub(crate) fn is_lost(&self) -> bool {
        matches!(self.controller_state.as_str(), "resetting" | "connecting" | "dead")
    }
}
