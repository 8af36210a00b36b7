//! A port's state, addresses and partitions.

use std::fs::{self, File};
use std::net::Ipv6Addr;
use std::path::Path;

use super::attribute::{number, open, reread, value};
use super::folder::DeviceFolder;
use crate::model::{Gid, PhysState, PortInfo, PortState};

/// The entries kept of a port's table.
const TABLE_LIMIT: usize = 32;
/// The GIDs kept of all of a device's ports.
const DEVICE_GID_LIMIT: usize = 80;
/// Tables fill from the start, so this many empty entries in a row end one. A P_Key costs a firmware command.
const GID_GAP: u32 = 128;
const PKEY_GAP: u32 = 32;

/// Reads one of a device's `ports` ports.
pub fn read(device: &DeviceFolder, port: u32, ports: usize, progress: &dyn Fn()) -> PortInfo {
    let folder = device.port(port);
    let text = |file: &str| {
        progress();
        value(&folder.join(file))
    };
    let code = |file: &str| number::<u32>(&text(file)?);
    let link_layer = text("link_layer").map(|layer| {
        let known =
            ["InfiniBand", "Ethernet"].into_iter().find(|name| name.eq_ignore_ascii_case(&layer));
        known.map_or(layer, str::to_owned)
    });
    let is_infiniband = link_layer.as_deref() == Some("InfiniBand");
    let gid = |index| {
        let gid: Ipv6Addr = text(&format!("gids/{index}"))?.parse().ok()?;
        // InfiniBand leaves the subnet's prefix in an unused entry.
        (!gid.is_unspecified() && (!is_infiniband || gid.to_bits() as u64 != 0)).then(|| Gid {
            index,
            gid,
            gid_type: text(&format!("gid_attrs/types/{index}")),
            netdev: text(&format!("gid_attrs/ndevs/{index}")),
        })
    };
    let pkey =
        |index| number::<u16>(&text(&format!("pkeys/{index}"))?).filter(|key| key & 0x7fff != 0);
    let (gids, more_gids) = table(TABLE_LIMIT.min(DEVICE_GID_LIMIT / ports.max(1)), GID_GAP, gid);
    let (pkeys, more_pkeys) =
        if is_infiniband { table(TABLE_LIMIT, PKEY_GAP, pkey) } else { (Vec::new(), false) };
    let netdev = gids.first().and_then(|entry| entry.netdev.clone());
    PortInfo {
        port,
        state: code("state").map(PortState),
        phys_state: code("phys_state").map(PhysState),
        link_layer,
        rate: text("rate"),
        netdev: netdev
            .or_else(|| device.value("parent"))
            .or_else(|| sibling_netdev(&device.path, port)),
        lid: is_infiniband.then(|| code("lid")).flatten(),
        sm_lid: is_infiniband.then(|| code("sm_lid")).flatten(),
        gids,
        pkeys,
        truncated: more_gids || more_pkeys,
    }
}

/// The first `limit` entries in use, and whether there are more.
fn table<T>(limit: usize, gap: u32, entry: impl Fn(u32) -> Option<T>) -> (Vec<T>, bool) {
    let (mut entries, mut index, mut end) = (Vec::new(), 0, gap);
    while index < end {
        if let Some(found) = entry(index) {
            if entries.len() == limit {
                return (entries, true);
            }
            entries.push(found);
            end = index + 1 + gap;
        }
        index += 1;
    }
    (entries, false)
}

/// The adapter's own interface for that port, such as IPoIB's. Its children have longer names.
fn sibling_netdev(device: &Path, port: u32) -> Option<String> {
    let interfaces = fs::read_dir(device.join("device/net")).ok()?.flatten();
    let index = |path: &Path| value(&path.join("dev_port")).and_then(|text| number::<u32>(&text));
    let own =
        interfaces.filter(|entry| Some(index(&entry.path()).unwrap_or(0)) == port.checked_sub(1));
    own.filter_map(|entry| entry.file_name().into_string().ok())
        .min_by_key(|name| (name.len(), name.clone()))
}

/// Notices that a port's state changed, with as few queries of the port as possible.
pub struct PortWatch {
    state: Option<File>,
    /// The state of the port's network interface, which is free to read.
    operstate: Option<File>,
    last_operstate: Option<String>,
    /// The port may follow its interface late, so it is read this many more times.
    reads_left: u8,
    /// While an Ethernet interface has no known speed, many drivers log a warning at each query of its port.
    warns: bool,
}

impl PortWatch {
    pub fn open(device: &DeviceFolder, known: &PortInfo) -> Self {
        let interface = known.netdev.as_ref().zip(device.path.parent());
        let interface = interface.map(|(name, class)| class.with_file_name("net").join(name));
        let operstate = interface.as_ref().and_then(|folder| open(&folder.join("operstate")));
        let speed = || number::<i32>(&value(&interface.as_ref()?.join("speed"))?);
        Self {
            state: open(&device.port(known.port).join("state")),
            last_operstate: operstate.as_ref().and_then(reread),
            // It may have changed since `known` was read.
            reads_left: 1,
            warns: known.is_ethernet() && operstate.is_some() && speed().is_none(),
            operstate,
        }
    }

    /// Whether the port's state is no longer as `known` has it.
    pub fn differs_from(&mut self, known: &PortInfo) -> bool {
        self.has_changed(known, true)
    }

    /// The same, but unless a read `is_due`, the port is read only after its interface has changed.
    pub(crate) fn has_changed(&mut self, known: &PortInfo, is_due: bool) -> bool {
        let operstate = self.operstate.as_ref().and_then(reread);
        if operstate != self.last_operstate {
            (self.last_operstate, self.reads_left) = (operstate, 5);
        }
        if self.reads_left == 0 && (self.warns || !is_due) {
            return false;
        }
        self.reads_left = self.reads_left.saturating_sub(1);
        let state = self.state.as_ref().and_then(|file| number(&reread(file)?));
        state.map(PortState) != known.state
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::sysfs;

    #[test]
    fn a_port_is_read_when_that_is_due_or_its_interface_changes() {
        let root = tempfile::tempdir().unwrap();
        let set = |file: &str, text: &str| {
            let path = root.path().join("sys/class").join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        set("infiniband/a/ports/1/state", "4: ACTIVE");
        set("infiniband/a/parent", "eth0");
        set("net/eth0/operstate", "up");
        let device = sysfs::devices(root.path()).unwrap().remove(0);
        let known = read(&device, 1, 1, &|| {});
        let mut watch = PortWatch::open(&device, &known);
        assert!(!watch.has_changed(&known, false));
        set("infiniband/a/ports/1/state", "1: DOWN");
        assert!(!watch.has_changed(&known, false));
        assert!(watch.has_changed(&known, true));
        set("net/eth0/operstate", "down");
        assert!(watch.has_changed(&known, false));
    }
}
