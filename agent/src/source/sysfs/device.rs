//! A device's driver, protocol and ports.

use std::fs;

use super::attribute::number;
use super::folder::DeviceFolder;
use super::port;
use crate::knowledge::drivers::{self, DRIVERS, Driver};
use crate::model::DeviceInfo;
use crate::source::process;

/// A switch's representors can be thousands of ports, and a line has room for few.
const PORT_LIMIT: usize = 8;

impl DeviceFolder {
    /// Everything but the counters.
    pub fn read(&self) -> DeviceInfo {
        self.read_with_progress(&|| {})
    }

    /// The same, calling `progress` before each of a port's files, of which there are hundreds.
    pub fn read_with_progress(&self, progress: &dyn Fn()) -> DeviceInfo {
        let mut numbers: Vec<u32> = process::ids(self.path.join("ports")).collect();
        numbers.sort_unstable();
        let shown = numbers.len().min(PORT_LIMIT);
        let mut ports: Vec<_> = numbers
            .iter()
            .take(shown)
            .map(|&number| port::read(self, number, shown, progress))
            .collect();
        if let Some(last) = ports.last_mut() {
            last.truncated |= shown < numbers.len();
        }
        let driver = self.driver();
        let row = driver.as_deref().and_then(drivers::named);
        let node_type = self.value("node_type").and_then(|text| number(&text));
        let link_layer = ports.first().and_then(|port| port.link_layer.as_deref());
        let protocol = match (node_type, link_layer) {
            (Some(4), _) => Some("iw"),
            (Some(5 | 6), _) => Some("usnic"),
            (_, Some("InfiniBand")) => Some(row.and_then(|row| row.protocol).unwrap_or("ib")),
            (_, Some("Ethernet")) => Some("roce"),
            _ => None,
        };
        let has_no_bus = fs::read_link(&self.path)
            .is_ok_and(|target| target.iter().any(|part| part == "virtual"));
        DeviceInfo {
            name: self.name.clone(),
            protocol: protocol.map(str::to_owned),
            firmware: self.value("fw_ver"),
            board: self.value("board_id"),
            node_guid: self.value("node_guid"),
            is_virtual: has_no_bus || row.is_some_and(|row| row.is_software),
            driver,
            ports,
        }
    }

    /// Netlink's answer to this would load `ib_uverbs`. Devices get renamed, so the name comes last.
    pub(crate) fn driver(&self) -> Option<String> {
        let known = |hint: &str| {
            DRIVERS.iter().find(|row| row.sysfs_names.iter().any(|start| hint.starts_with(start)))
        };
        // Older kernels put a soft device below its network adapter.
        let described = self.value("node_desc").and_then(|text| known(&text));
        let has_own_file = |row: &&Driver| row.own_file.and_then(|file| self.value(file)).is_some();
        let link = fs::read_link(self.path.join("device/driver")).ok();
        let bus = link.and_then(|link| Some(link.file_name()?.to_str()?.to_owned()));
        described
            .filter(|row| row.is_software)
            .or_else(|| DRIVERS.iter().find(has_own_file))
            .or_else(|| known(bus.as_deref()?))
            .or_else(|| known(&self.name))
            .map(|row| row.name.to_owned())
            .or(bus)
    }
}
