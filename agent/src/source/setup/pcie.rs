//! A device's PCIe address, link and errors.

use std::fs;
use std::path::PathBuf;

use super::root::Root;
use crate::model::setup::{Pcie, PcieErrors, PcieLink};
use crate::source::sysfs;

pub fn read(root: &Root, device: &str, gpus: &[PathBuf]) -> Pcie {
    let folder = format!("{}/{device}/device", sysfs::CLASS);
    let field = |file: &str, key: &str| {
        let text = root.text(&format!("{folder}/{file}"))?;
        text.lines().find_map(|line| Some(line.strip_prefix(key)?.trim().to_owned()))
    };
    // A virtual function has no lanes, and its speed is `Unknown`.
    let link = |which: &str| {
        let lanes = root.number(&format!("{folder}/{which}_link_width")).filter(|&it| it > 0)?;
        let speed = root.value(&format!("{folder}/{which}_link_speed"))?;
        let gigatransfers: f64 = speed.split(' ').next()?.parse().ok()?;
        gigatransfers.is_normal().then_some(PcieLink { lanes, gigatransfers })
    };
    let count = |file, key| field(file, key).and_then(|it| sysfs::number(&it)).unwrap_or(0);
    let linked = || {
        let target = fs::canonicalize(root.join(&folder)).ok()?;
        Some(target.file_name()?.to_str().filter(|name| name.contains(':'))?.to_owned())
    };
    Pcie {
        device: device.to_owned(),
        address: field("uevent", "PCI_SLOT_NAME=").or_else(linked),
        current: link("current"),
        maximum: link("max"),
        gpu_path: super::gpus::path_from(root, device, gpus),
        errors: PcieErrors {
            corrected: count("aer_dev_correctable", "TOTAL_ERR_COR"),
            non_fatal: count("aer_dev_nonfatal", "TOTAL_ERR_NONFATAL"),
            fatal: count("aer_dev_fatal", "TOTAL_ERR_FATAL"),
        },
    }
}
