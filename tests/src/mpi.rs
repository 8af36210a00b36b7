//! UCX and Open MPI, on a disk of their own: few scenarios need them, and they are large.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::{Apt, Guest, host};

const SUITE: &str = "trixie";
/// NetPIPE is the MPI program: two ranks that send a message back and forth.
const PACKAGES: [&str; 3] = ["ucx-utils", "openmpi-bin", "netpipe-openmpi"];

impl Guest {
    /// Adds `ucx_perftest`, `mpirun.openmpi` and `NPopenmpi`, and makes `/etc` read-only.
    pub fn add_ucx_and_mpi(&self) {
        let folder = host::cached("mpi", &PACKAGES, build_disk).expect("UCX and Open MPI");
        self.plug_disk(&folder.join("disk.img"));
        self.sh("modprobe overlay
            mkdir /opt/mpi; mount -t ext4 -o ro /dev/vdc /opt/mpi
            mount -t tmpfs shm /dev/shm
            for folder in /etc /usr/{bin,share,lib/x86_64-linux-gnu}; do
                mount -t overlay -o ro,lowerdir=$folder:/opt/mpi$folder mpi $folder
            done");
    }
}

fn build_disk(out: &Path) -> Result<()> {
    let tree = tempfile::tempdir_in(out)?;
    Apt::new(&[SUITE])?.unpack_with_dependencies(&PACKAGES, SUITE, tree.path())?;
    let mut mke2fs = Command::new("/sbin/mke2fs");
    mke2fs.args(["-q", "-t", "ext4", "-O", "^has_journal", "-d"]).arg(tree.path());
    host::run(mke2fs.arg(out.join("disk.img")).arg("2G"))
}
