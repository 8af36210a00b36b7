//! What each of `doctor`'s checks saw, for the line that it prints when it finds no fault.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::{hardware, software};
use crate::diagnose::problem::setup::OrderSource;
use crate::diagnose::state::{HostState, Port, roce_mtu};
use crate::diagnose::wording::phrases::{count_of, list_of};
use crate::knowledge::consumers::{NFS, NVME};
use crate::model::setup::Fit;
use crate::model::{Coverage, DeviceInfo, QpType, Transport};

/// What a check saw, or why it could not look.
pub type Summary = Result<String, String>;

fn list_or(items: impl IntoIterator<Item = impl Display>, reason: &str) -> Summary {
    Some(list_of(items)).filter(|text| !text.is_empty()).ok_or_else(|| reason.to_owned())
}

pub fn devices(state: &HostState) -> Summary {
    let described = |device: &DeviceInfo| {
        let is_virtual = device.is_virtual.then_some("virtual");
        let facts = [device.driver.as_deref(), device.protocol.as_deref(), is_virtual];
        match list_of(facts.into_iter().flatten()) {
            facts if facts.is_empty() => device.name.clone(),
            facts => format!("{} ({facts})", device.name),
        }
    };
    match state.knows_every_device() {
        true => list_or(state.devices.values().map(described), "every device was excluded"),
        false => Err("they could not be listed".into()),
    }
}

pub fn stack(state: &HostState) -> Summary {
    let modules = state.setup.modules.as_ref().ok_or("the modules could not be read")?;
    let loaded = modules.loaded.as_ref().ok_or("proc/modules was not captured")?;
    let is_built_in = modules.known.get("ib_core").is_some_and(|core| core.built_in);
    let name = match loaded.get("ib_core").map(|core| core.out_of_tree) {
        None if !is_built_in => return Err("ib_core is not loaded".into()),
        None | Some(false) => return Ok("the kernel's own".into()),
        Some(true) if loaded.contains_key("mlx_compat") => "NVIDIA's MLNX_OFED or DOCA",
        Some(true) => "a vendor's",
    };
    Ok(format!("{name}, version {}", modules.version.as_deref().unwrap_or("unknown")))
}

pub fn modules(state: &HostState) -> Summary {
    let modules = state.setup.modules.as_ref().ok_or("they could not be read")?;
    let described = |name: &str| {
        let module = modules.known.get(name)?;
        let condition = match (&module.path, &module.fit) {
            _ if state.is_loaded(name) => "is loaded",
            _ if module.built_in => "is built in",
            (Some(_), Some(Fit::Agrees)) => "can load (its symbol versions agree)",
            (Some(_), _) => "is installed",
            (None, _) => modules.indexed.then_some("is not installed")?,
        };
        Some(format!("{name} {condition}"))
    };
    let known = [NFS.module, NVME.module].into_iter().filter_map(described);
    list_or(known, "the running kernel's /lib/modules is not there")
}

pub fn ports(state: &HostState) -> Summary {
    let states = state.ports().filter_map(|port| Some(format!("{port} {}", port.info.state?)));
    list_or(states, "no port's state is known")
}

pub fn management_qps(state: &HostState) -> Summary {
    let listing = &state.setup.listing;
    let qps = listing.qps.iter().filter(|(subject, qp)| {
        qp.qp_type == QpType::GSI && state.port(subject).is_some_and(|port| port.is_active())
    });
    let reason = match listing.is_exhaustive() {
        true => "no active port has one",
        false => "its state comes from netlink only",
    };
    list_or(
        qps.filter_map(|(it, qp)| Some(format!("{} {}", it.device.as_ref()?, qp.state))),
        reason,
    )
}

pub fn rates(state: &HostState) -> Summary {
    let rate = |port: Port| Some(format!("{port} {}", port.gbps().and(port.info.rate.as_ref())?));
    list_or(state.active_ports().filter_map(rate), "no adapter has an active port")
}

pub fn pcie(state: &HostState) -> Summary {
    let link =
        |name| Some(format!("{name} {}", hardware::link(state.pcie(name)?.current.as_ref()?)));
    list_or(
        state.devices.keys().map(String::as_str).filter_map(link),
        "no device shows its PCIe link",
    )
}

pub fn gpu_direct(state: &HostState) -> Summary {
    match state.setup.pcie.iter().any(|it| it.gpu_path.is_some()) {
        true => Ok("no ACS or IOMMU setting is known to slow it; only root can read ACS".into()),
        false => Err("no GPU was found".into()),
    }
}

pub fn flow_control(state: &HostState) -> Summary {
    let described = |port: Port| {
        Some(format!(
            "{port} has {}",
            hardware::flow_control(port.own_interface()?.flow_control.as_ref()?)
        ))
    };
    list_or(state.active_ports().filter_map(described), "no RoCE adapter shows its settings")
}

pub fn addresses(state: &HostState) -> Summary {
    let tables = |port: Port| {
        let detail = port.detail.filter(|_| port.is_roce() || port.is_infiniband())?;
        let gids = detail.gids_read.then(|| count_of(port.info.gids.len(), "GID"));
        let has_pkeys = detail.pkeys_read && port.is_infiniband();
        let pkeys = has_pkeys.then(|| count_of(port.info.pkeys.len(), "P_Key"));
        let both = gids.into_iter().chain(pkeys).reduce(|a, b| format!("{a} and {b}"))?;
        Some(format!("{port} has {both}"))
    };
    list_or(state.active_ports().filter_map(tables), "no active port has tables to read")
}

pub fn mtu(state: &HostState) -> Summary {
    let mtu = |port: Port| {
        let interface = port.own_interface().filter(|_| port.is_roce())?;
        let own = interface.mtu?;
        Some(format!("{port} {}, from {}'s {own}", roce_mtu(own), interface.name))
    };
    let reason = "sysfs shows it only for an active RoCE port with a known interface";
    list_or(state.active_ports().filter_map(mtu), reason)
}

pub fn counters(state: &HostState) -> Summary {
    let ports = &state.setup.ports;
    let unreadable = state.ports().filter(|it| it.detail.is_some_and(|it| it.counters_unreadable));
    match list_of(unreadable) {
        _ if ports.is_empty() => Err("there is no port".into()),
        names if !names.is_empty() => Err(format!("the error counters of {names} cannot be read")),
        _ if state.setup.live => {
            Ok(format!("no error count is rising on {}", count_of(ports.len(), "port")))
        }
        _ if ports.iter().all(|port| port.totals.is_empty()) => {
            Err("the capture has no counts".into())
        }
        _ => Ok("none is saturated; a capture cannot show which are rising".into()),
    }
}

pub fn firmware(state: &HostState) -> Summary {
    let versions = state.devices.values().filter_map(|device| device.firmware.as_ref());
    list_or(BTreeSet::from_iter(versions), "no device has firmware")
}

pub fn library(state: &HostState) -> Summary {
    let verbs = state.setup.verbs.as_ref().ok_or("its files could not be read")?;
    match &state.setup.library_devices {
        _ if state.devices.is_empty() => Err("there is no device for it to list".into()),
        Some(listed) => Ok(format!("it lists {}", list_or(listed, "it lists no device")?)),
        None if verbs.nodes.is_none() => Err("sys/class/infiniband_verbs was not captured".into()),
        None if verbs.configured.is_none() => Err("etc/libibverbs.d was not captured".into()),
        None if state.setup.live && verbs.library.is_none() => Err("it is not installed".into()),
        None => Ok("its files show no fault".into()),
    }
}

pub fn default_device(
    state: &HostState,
    order: &(Vec<&DeviceInfo>, Option<OrderSource>),
) -> Summary {
    match (&order.0[..], order.1) {
        _ if state.setup.filtered => Err("not every device was read".into()),
        ([], _) => Err("programs find no device".into()),
        ([first], _) | ([first, ..], Some(_)) => Ok(first.name.clone()),
        _ => Err("the order of the devices was not captured".into()),
    }
}

pub fn nfs(state: &HostState) -> Summary {
    let mut seen = Vec::new();
    for port in state.nfsd_rdma_ports() {
        if state.devices.is_empty() {
            return Err(format!("nfsd's RDMA listener on port {port} has no device"));
        }
        seen.push(format!("nfsd listens on RDMA port {port}"));
    }
    for transport in [Transport::Rdma, Transport::Tcp] {
        let mounts = state.mounts.values().filter(|(_, mount)| {
            NFS.file_systems.contains(&mount.fs_type.as_str()) && mount.transport == Some(transport)
        });
        if let count @ 1.. = mounts.count() {
            seen.push(format!("{} over {transport}", count_of(count, "mount")));
        }
    }
    list_or(seen, "no RDMA listener of nfsd and no mount was found")
}

pub fn nvme(state: &HostState) -> Summary {
    let states =
        state.controllers.iter().map(|(name, it)| format!("{name} {}", it.1.controller_state));
    list_or(states, "no controller uses RDMA")
}

pub fn memlock(state: &HostState) -> Summary {
    let memory = state.setup.memory.as_ref().ok_or("the limits could not be read")?;
    let own = memory.own.as_ref().ok_or("proc/self/limits was not captured")?;
    match own.limit_bytes.map(software::size) {
        _ if state.devices.is_empty() => Err("there is no device to register memory with".into()),
        None => Ok("unlimited in this session".into()),
        Some(limit) if own.exempt => Ok(format!("{limit} in this session; root is exempt")),
        Some(limit) => {
            Ok(format!("{limit} in this session; MPI and NCCL jobs usually need it unlimited"))
        }
    }
}

pub fn fragmentation(state: &HostState) -> Summary {
    match state.setup.omissions.is_empty() {
        true => Ok("no allocation for RDMA has failed".into()),
        false => Err("the kernel's log could not be read".into()),
    }
}

pub fn hooks(state: &HostState) -> Summary {
    let hooks = &state.setup.hooks;
    if hooks.is_empty() {
        return Err("only the host itself can tell what watch would attach".into());
    }
    let those = |coverage| hooks.iter().filter(move |hook| hook.coverage == coverage);
    let attached = those(Coverage::Attached).count();
    let mut text = format!("could attach {attached} of {}", count_of(hooks.len(), "hook"));
    let later = Vec::from_iter(those(Coverage::Attached).filter_map(|hook| hook.reason.as_ref()));
    if let Some(reason) = later.first() {
        text += &format!(", {} of them {reason}", later.len());
    }
    for (coverage, words) in [
        (Coverage::Waiting, "waiting for a module"),
        (Coverage::Absent, "absent from this kernel"),
        (Coverage::Failed, "would fail"),
    ] {
        if let count @ 1.. = those(coverage).count() {
            text += &format!("; {count} {words}");
        }
    }
    match those(Coverage::Failed).next() {
        Some(first) => {
            Err(format!("{text}: {}", first.reason.as_deref().unwrap_or("no reason is known")))
        }
        None => Ok(text),
    }
}

/// What should have been read and was not.
pub fn read_failures(state: &HostState) -> Vec<String> {
    let unread =
        state.devices.values().filter(|it| it.ports.iter().all(|port| port.state.is_none()));
    let unread = unread.map(|device| format!("the state of {}'s ports", device.name));
    state.setup.failures.iter().cloned().chain(unread).collect()
}
