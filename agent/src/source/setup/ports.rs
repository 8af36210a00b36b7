//! Ports' counters and network interfaces.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, thread};

use super::root::Root;
use crate::model::setup::{Interface, PortDetail};
use crate::model::{DeviceInfo, PortInfo};
use crate::source::sysfs::{self, DeviceFolder, Pace, PortCounters};

/// The time between the two readings that tell a rising count from an old one.
const SAMPLE: Duration = Duration::from_millis(700);

pub fn read(root: &Root, folder: &DeviceFolder, device: &DeviceInfo) -> Vec<PortDetail> {
    let open =
        |port: &PortInfo| PortCounters::open(&folder.port(port.port), device.driver.as_deref());
    let counters: Vec<PortCounters> = device.ports.iter().map(open).collect();
    if root.is_live() {
        thread::sleep(SAMPLE);
    }
    let detail = |(port, mut counters): (&PortInfo, PortCounters)| {
        let has = |file: &str| sysfs::value(&folder.port(port.port).join(file)).is_some();
        PortDetail {
            device: device.name.clone(),
            port: port.port,
            risen: root.is_live().then(|| counters.trouble(Pace::All).unwrap_or_default()),
            totals: counters.totals(),
            gids_read: has("gids/0"),
            pkeys_read: has("pkeys/0"),
            interfaces: interfaces(root, device, port),
        }
    };
    device.ports.iter().zip(counters).map(detail).collect()
}

/// The port's own interface, those that its GIDs lie on, and its IPoIB interfaces.
fn interfaces(root: &Root, device: &DeviceInfo, port: &PortInfo) -> Vec<Interface> {
    let siblings = format!("{}/{}/device/net", sysfs::CLASS, device.name);
    let mut names: BTreeSet<String> = root.names(&siblings).into_iter().flatten().collect();
    names.retain(|name| {
        Some(root.number(&format!("{siblings}/{name}/dev_port")).unwrap_or(0))
            == port.port.checked_sub(1)
    });
    names.extend(
        port.netdev.iter().chain(port.gids.iter().flat_map(|entry| &entry.netdev)).cloned(),
    );
    let interface = |name: String| {
        let listed = format!("sys/class/net/{name}");
        let folder = if root.has(&listed) { listed } else { format!("{siblings}/{name}") };
        let is_up = root
            .number::<u32>(&format!("{folder}/flags"))
            .is_none_or(|flags| flags & libc::IFF_UP as u32 != 0);
        let is_software = fs::read_link(root.join(&folder))
            .is_ok_and(|to| to.iter().any(|part| part == "virtual"));
        // One end of a veth pair names the other as its link.
        let has_link =
            root.value(&format!("{folder}/iflink")) != root.value(&format!("{folder}/ifindex"));
        let has_lower =
            root.names(&folder).into_iter().flatten().any(|entry| entry.starts_with("lower_"));
        Interface {
            mtu: root.number(&format!("{folder}/mtu")),
            pkey: root.number(&format!("{folder}/pkey")).filter(|_| is_up),
            leads_nowhere: is_software && !has_link && !has_lower,
            name,
        }
    };
    names.into_iter().filter(|name| !name.contains('/')).map(interface).collect()
}
