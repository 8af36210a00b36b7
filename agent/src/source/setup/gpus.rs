//! What lies between an adapter and the GPUs that it moves data for: PCIe switches, and the IOMMU.

use std::fs;
use std::path::{Path, PathBuf};

use super::root::Root;
use crate::model::setup::GpuPath;
use crate::source::netlink::at;
use crate::source::sysfs;

const DEVICES: &str = "sys/bus/pci/devices";
/// NVIDIA's 3D controllers, and AMD's display controllers and accelerators: not a server's console.
const GPUS: [(&str, &str); 3] = [("0x10de", "0x0302"), ("0x1002", "0x0380"), ("0x1002", "0x1200")];
const ACS: u32 = 0x000d;
/// In its control register: requests, and completions, go up to the CPU.
const REDIRECTS: u16 = 0b1100;

/// Where each GPU is in the tree of devices.
pub fn find(root: &Root) -> Vec<PathBuf> {
    let is_gpu = |address: &String| {
        let has = |file, start| {
            root.value(&format!("{DEVICES}/{address}/{file}"))
                .is_some_and(|it| it.starts_with(start))
        };
        GPUS.iter().any(|&(vendor, class)| has("vendor", vendor) && has("class", class))
    };
    let gpus = root.names(DEVICES).into_iter().flatten().filter(is_gpu);
    gpus.filter_map(|address| fs::canonicalize(root.join(&format!("{DEVICES}/{address}"))).ok())
        .collect()
}

/// `None` on a host without GPUs.
pub fn path_from(root: &Root, device: &str, gpus: &[PathBuf]) -> Option<GpuPath> {
    gpus.first()?;
    let adapter = fs::canonicalize(root.join(&format!("{}/{device}/device", sysfs::CLASS))).ok()?;
    // A switch has a root port above it. Without one in common, traffic passes the CPU anyway.
    let below_switch = |gpu: &PathBuf| {
        let common = adapter.ancestors().find(|above| gpu.starts_with(above))?;
        common.parent().filter(|it| is_function(it))?;
        let ports = [&adapter, gpu]
            .map(|end| end.ancestors().skip(1).take_while(|it| *it != common).map(Path::to_owned));
        Some(ports.into_iter().flatten().collect::<Vec<_>>())
    };
    let mut redirecting: Vec<String> = (gpus.iter().filter_map(below_switch).flatten())
        .filter(|port| fs::read(port.join("config")).is_ok_and(|config| redirects(&config)))
        .filter_map(|port| Some(port.file_name()?.to_str()?.to_owned()))
        .collect();
    redirecting.sort();
    redirecting.dedup();
    let mode = sysfs::value(&adapter.join("iommu_group/type"));
    Some(GpuPath { redirecting, is_translated: mode.is_some_and(|mode| mode.starts_with("DMA")) })
}

fn is_function(folder: &Path) -> bool {
    folder.join("class").is_file()
}

/// Follows the list of extended capabilities, which only root may read.
pub(super) fn redirects(config: &[u8]) -> bool {
    let header = |offset: usize| at(config, offset).map(u32::from_le_bytes);
    let offsets = std::iter::successors(Some(0x100), |&offset| {
        Some(header(offset)? as usize >> 20).filter(|&next| next >= 0x100)
    });
    let acs = offsets
        .take(config.len() / 4)
        .find(|&offset| header(offset).is_some_and(|it| it & 0xffff == ACS));
    acs.and_then(|offset| at(config, offset + 6))
        .is_some_and(|control| u16::from_le_bytes(control) & REDIRECTS != 0)
}
