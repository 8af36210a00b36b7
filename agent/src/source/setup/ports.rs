//! Ports' counters and network interfaces.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, thread};

use ipnet::Ipv4Net;
use procfs_core::FromBufRead;
use procfs_core::net::RouteEntries;

use super::root::Root;
use crate::model::setup::{FULL_MEMBER, FlowControl, Interface, PortDetail};
use crate::model::{DeviceInfo, PortInfo};
use crate::source::ethernet::Answers;
use crate::source::sysfs::{self, DeviceFolder, Pace, PortCounters};

/// The time between the two readings that tell a rising count from an old one.
const SAMPLE: Duration = Duration::from_millis(700);
/// Each P_Key that is read costs a firmware command.
const PKEYS_SEARCHED: u32 = 128;

pub fn read(root: &Root, folder: &DeviceFolder, device: &DeviceInfo) -> Vec<PortDetail> {
    let open =
        |port: &PortInfo| PortCounters::open(&folder.port(port.port), device.driver.as_deref());
    let counters: Vec<PortCounters> = device.ports.iter().map(open).collect();
    if root.is_live() {
        thread::sleep(SAMPLE);
    }
    let detail = |(port, mut counters): (&PortInfo, PortCounters)| {
        let value = |file: &str| sysfs::value(&folder.port(port.port).join(file));
        let is_full = |index: &u32| {
            let key = value(&format!("pkeys/{index}")).and_then(|it| sysfs::number::<u16>(&it));
            key.is_some_and(|key| key > FULL_MEMBER)
        };
        let has_full_pkey = port.pkeys.iter().any(|&key| key > FULL_MEMBER);
        let symbol_errors = value("counters/symbol_error");
        PortDetail {
            device: device.name.clone(),
            port: port.port,
            risen: root.is_live().then(|| counters.trouble(Pace::All).unwrap_or_default()),
            totals: counters.totals(),
            counters_unreadable: symbol_errors
                .is_some_and(|it| sysfs::number::<u64>(&it).is_none()),
            gids_read: value("gids/0").is_some(),
            pkeys_read: value("pkeys/0").is_some(),
            first_full_pkey: has_full_pkey.then(|| (0..PKEYS_SEARCHED).find(is_full)).flatten(),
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
        let flags = root.number::<u32>(&format!("{folder}/flags"));
        let is_up = flags.map(|flags| flags & libc::IFF_UP as u32 != 0);
        // The kernel uses the larger of the interface's value and that for all.
        let sysctl = |key: &str| -> Option<u8> {
            let read = |of: &str| root.number(&format!("proc/sys/net/ipv4/conf/{of}/{key}"));
            read(&name).map(|own: u8| own.max(read("all").unwrap_or(0)))
        };
        let is_software = fs::read_link(root.join(&folder))
            .is_ok_and(|to| to.iter().any(|part| part == "virtual"));
        // One end of a veth pair names the other as its link.
        let has_link =
            root.value(&format!("{folder}/iflink")) != root.value(&format!("{folder}/ifindex"));
        let has_lower =
            root.names(&folder).into_iter().flatten().any(|entry| entry.starts_with("lower_"));
        let is_adapters_own = root.is_live()
            && port.is_ethernet()
            && !device.is_virtual
            && port.netdev.as_ref() == Some(&name);
        let ecn = (0..8).filter_map(|priority| {
            root.number::<u8>(&format!("{folder}/ecn/roce_rp/enable/{priority}"))
        });
        let flow_control = is_adapters_own.then(|| Answers::of(&name).settings()).flatten();
        Interface {
            flow_control: flow_control
                .map(|it| FlowControl { has_ecn: ecn.max().map(|it| it > 0), ..it }),
            mtu: root.number(&format!("{folder}/mtu")),
            pkey: root.number(&format!("{folder}/pkey")).filter(|_| is_up != Some(false)),
            leads_nowhere: is_software && !has_link && !has_lower,
            is_up,
            subnets: subnets(root, &name),
            answers_any_arp: (sysctl("arp_ignore"), sysctl("arp_filter")) == (Some(0), Some(0)),
            has_strict_rp_filter: sysctl("rp_filter") == Some(1),
            name,
        }
    };
    names.into_iter().filter(|name| !name.contains('/')).map(interface).collect()
}

/// The subnets that an interface reaches with no gateway.
fn subnets(root: &Root, interface: &str) -> Vec<String> {
    let table = root.text("proc/net/route").unwrap_or_default();
    let routes = RouteEntries::from_buf_read(table.as_bytes()).map(|it| it.0).unwrap_or_default();
    let direct =
        routes.into_iter().filter(|it| it.iface == interface && it.gateway.is_unspecified());
    let subnets = direct.filter_map(|it| Ipv4Net::with_netmask(it.destination, it.mask).ok());
    // Some distributions give every interface a route to the link-local range.
    let real = subnets.filter(|net| net.prefix_len() > 0 && !net.addr().is_link_local());
    real.map(|net| net.to_string()).collect()
}
