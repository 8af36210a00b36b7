//! For the fuzzer: the files that tell how a host is set up.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, symlink};

use tempfile::TempDir;

use super::root::Root;
use super::{gpus, memory, modules, pcie, ports, programs, services, verbs};
use crate::model::setup::Setup;
use crate::model::{Event, Subject};
use crate::source::{nvme, seen, sysfs};

/// The files without which others are not read. `@` is the device's folder.
const FIXED: [(&str, &str); 6] = [
    ("@/ports/1/state", "4: ACTIVE"),
    ("@/ports/1/link_layer", "InfiniBand"),
    ("sys/class/infiniband_verbs/uverbs0/ibdev", "mlx5_0"),
    ("sys/class/nvme/nvme0/transport", "rdma"),
    ("sys/class/nvme/nvme0/nvme0n1", ""),
    ("proc/sys/kernel/osrelease", "test"),
];

const FUZZED: &str = "
    @/node_type @/fw_ver @/device/uevent @/device/aer_dev_fatal @/device/aer_dev_correctable
    @/device/current_link_width @/device/current_link_speed @/device/max_link_width
    @/device/max_link_speed @/device/net/ib0/mtu @/device/net/ib0/flags @/device/net/ib0/pkey
    @/ports/1/phys_state @/ports/1/rate @/ports/1/lid @/ports/1/gids/0 @/ports/1/pkeys/0
    @/ports/1/counters/symbol_error @/ports/1/hw_counters/local_ack_timeout_err
    sys/class/infiniband_verbs/abi_version sys/class/nvme/nvme0/address sys/class/nvme/nvme0/state
    proc/1/mounts proc/1/status proc/1/limits proc/1/uid_map proc/buddyinfo proc/cmdline proc/modules
    proc/net/route proc/fs/nfsd/portlist etc/fstab etc/nfs.conf etc/nvme/discovery.conf
    etc/modprobe.d/rdma.conf etc/libibverbs.d/mlx5.driver lib/modules/test/modules.dep
    usr/lib64/libibverbs.so.1 dmesg";

/// A captured host whose files are links to one file, so that one write changes them all.
pub struct LinkedTree {
    folder: TempDir,
    content: File,
}

impl LinkedTree {
    pub fn create() -> io::Result<Self> {
        let folder = tempfile::tempdir()?;
        let place = |file: &str| {
            let path = folder.path().join(file.replace('@', &format!("{}/mlx5_0", sysfs::CLASS)));
            path.parent().map_or(Ok(()), fs::create_dir_all).map(|()| path)
        };
        for (file, text) in FIXED {
            fs::write(place(file)?, text)?;
        }
        let target = place("content")?;
        for file in FUZZED.split_whitespace() {
            symlink(&target, place(file)?)?;
        }
        Ok(Self { content: File::create(target)?, folder })
    }

    /// Reads the host as the reader process does, with `bytes` in each file.
    pub fn read(&self, bytes: &[u8]) -> io::Result<Setup> {
        self.content.write_all_at(bytes, 0)?;
        self.content.set_len(bytes.len() as u64)?;
        let root = &Root::new(Some(self.folder.path()));
        let mut setup = Setup {
            verbs: Some(verbs::read(root)),
            modules: Some(modules::read(root)),
            nfsd_ports: services::nfsd_ports(root),
            wishes: services::rdma_config(root),
            memory: Some(memory::read(root)),
            ..Setup::default()
        };
        let mut observations = services::captured_log(root)?;
        observations.extend(nvme::controllers_in(root.path()));
        for folder in sysfs::devices(root.path())? {
            let device = folder.read();
            setup.pcie.push(pcie::read(root, &folder.name, &[]));
            setup.ports.extend(ports::read(root, &folder, &device));
            let subject = Subject::of_device(&folder.name, None);
            observations.push(seen(subject, Event::DeviceState(device)));
        }
        observations.push(seen(Subject::default(), Event::DeviceCensus));
        Ok(Setup { listing: observations.into_iter().collect(), ..setup })
    }
}

/// As a line of the table of TCP sockets, and as a PCI function's configuration space.
pub fn tables(bytes: &[u8]) -> [bool; 2] {
    [programs::socket(&String::from_utf8_lossy(bytes)).is_some(), gpus::redirects(bytes)]
}
