//! Which software a log line, a module or a command belongs to.

use crate::model::fact::Software::{self, *};

/// Texts in lower case. Software comes before the libraries that it uses.
#[rustfmt::skip]
const MARKS: &[(Software, &[&str])] = &[
    (Nvshmem, &["nvshmem", "ibgda", "ibrc.cpp", "not enumerated as an mlx5"]),
    (Nccl, &["nccl", "rccl", "net/ib"]),
    (Mooncake, &["mooncake", "worker_pool.cpp", "rdma_context.cpp", "rdma_endpoint.cpp", "rdma_transport.cpp"]),
    (BeeGfs, &["beegfs", "usable nics", "ibvsocket"]),
    (Lustre, &["lustre", "lnet:", "lneterror", "o2ib"]),
    (Gluster, &["gluster", "rpc-transport", "0-rdma", "0-management"]),
    (Nfs, &["rpcrdma", "svcrdma", "xprtrdma", "nfs:", "nfsd", "mount.nfs", "proto=rdma"]),
    (Nvme, &["nvme"]),
    (Smb, &["cifs", "smbd_", "smb_direct"]),
    (Ucx, &["ucx", "ib_mlx5_log"]),
    (Psm, &["psm2", "hfi_userinit"]),
    (Mpi, &["openib", "openfabrics", "mpi "]),
    (OpenSm, &["opensm", "osm_", "sm port is down"]),
    (IbDiagnostics, &["ibwarn", "iberror", "ibpanic"]),
    (TestTool, &["ib_write_", "ib_read_", "ib_send_", "ib_atomic_", "_pingpong", "ethernet_read_keys", "dual-port", "remote address: lid", "#iterations"]),
];

pub fn marked_in(lower: &str) -> Option<Software> {
    let is_marked = |marks: &[&str]| marks.iter().any(|mark| lower.contains(mark));
    MARKS.iter().find(|(_, marks)| is_marked(marks)).map(|&(software, _)| software)
}
