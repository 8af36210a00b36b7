//! Problems of devices, ports and paths. `name` is that of the device or port, or a list of several.

use super::shown;
use crate::diagnose::problem::setup::*;
use crate::diagnose::signal::Signal;
use crate::diagnose::wording::Description;
use crate::diagnose::wording::phrases::{count_of, list_of};
use crate::model::setup::{FlowControl, PcieLink};
use crate::model::{Cause, Counter, PortInfo, PortState};

const PCIE_STEPS: [&str; 2] = [
    "lspci -vv -d ::0207; lspci -vv -d ::0200, for \
                 LnkCap, LnkSta and the error status",
    "Reseat the adapter and its riser, or move it to a slot with enough lanes.",
];

pub fn device(problem: &DeviceProblem, name: &str) -> Description {
    use DeviceProblem::*;
    match problem {
        NoSuchName => shown(
            format!("There is no RDMA device called {name}."),
            "sysfs",
            "it is not in /sys/class/infiniband",
        )
        .advising(["rdmatrace status, which lists the devices"]),
        NoneAtAll { nfsd_port, unloaded } => {
            let effect = nfsd_port.map(|port| {
                format!(", so no client can reach nfsd's RDMA listener on port {port}")
            });
            let text = format!("This host has no RDMA device{}.", effect.unwrap_or_default());
            let mut description = shown(text, "sysfs", "/sys/class/infiniband lists nothing");
            for (network, rdma) in unloaded {
                description = description.citing(
                    "module",
                    format!("{network} is loaded, and its RDMA driver {rdma} is not"),
                );
            }
            let loads = unloaded.iter().map(|(_, rdma)| format!("modprobe {rdma}"));
            description.advising(
                loads.chain([
                    "lspci -k | grep -A3 -i -E 'infiniband|ethernet', \
                 for the adapter and its driver"
                        .into(),
                    "Load the adapter's RDMA driver. Without an adapter: rdma \
                 link add rxe0 type rxe netdev INTERFACE"
                        .into(),
                ]),
            )
        }
        HalfRemoved => shown(
            format!("{name} is half removed: something still holds it."),
            "sysfs",
            "sysfs has it and netlink does not; a device of \
                 another network namespace looks the same",
        )
        .advising([
            "ps -eo state,pid,wchan:30,comm | grep ^D, for the task that is removing it",
            "End or unmount its users. If the removal stays stuck, reboot.",
        ]),
        FailedAndGone(address) => {
            let text = format!("The adapter at {address} failed, and has no RDMA device now.");
            shown(text, "sysfs", format!("no device in /sys/class/infiniband is at {address}"))
        }
        FailedAndRecovered => {
            let text = format!("{name} has failed since the host was started, and works now.");
            shown(text, "sysfs", "it answers, and has an active port").advising([
                "dmesg; devlink health show",
                "If it fails again, update its firmware or replace it.",
            ])
        }
        OldFirmware(board, adapters) => {
            let all = list_of(adapters.iter().map(|(version, name)| format!("{name} {version}")));
            shown(
                format!("{name} has older firmware than an equal adapter."),
                "sysfs",
                format!("board {board}: {all}"),
            )
        }
        SlowPcie { current, maximum, port_gbps } => {
            let fact =
                format!("its PCIe link is {}, and could be {}", link(current), link(maximum));
            if current.gbps() < *port_gbps {
                let text = format!(
                    "PCIe gives {name} only {:.0} Gb/s, and its port runs at {port_gbps} Gb/s.",
                    current.gbps()
                );
                shown(text, "sysfs", fact).advising(PCIE_STEPS)
            } else {
                shown(
                    format!(
                        "The PCIe link of {name} is reduced, and still fast enough for its port."
                    ),
                    "sysfs",
                    fact,
                )
            }
        }
        PcieErrors(errors) => shown(
            format!("The PCIe link of {name} has had errors since the host was started."),
            "sysfs",
            format!(
                "{} fatal, {} non-fatal and {} corrected",
                errors.fatal, errors.non_fatal, errors.corrected
            ),
        )
        .advising(PCIE_STEPS),
        AcsRedirects(ports) => shown(
            format!(
                "Traffic between {name} and the GPUs beside it goes through the CPU, because ACS is on in their PCIe switch."
            ),
            "sysfs",
            format!("ACS redirects at {}", list_of(ports)),
        ),
        IommuTranslates => shown(
            format!(
                "The IOMMU translates the addresses of {name}, which can slow or break its traffic with GPUs."
            ),
            "sysfs",
            "its IOMMU group is of the type DMA, not identity",
        ),
        BadDefault { flaw, better, better_qps, order } => {
            let verb = if order.is_some() { "get" } else { "may get" };
            let source = match order {
                Some(OrderSource::Library) => "it is first in ibv_get_device_list",
                Some(OrderSource::Netlink) => {
                    "it is first in netlink, whose order libibverbs keeps"
                }
                Some(OrderSource::NodeNumbers) => "it has the lowest uverbs number",
                None => "the order of the devices was not captured",
            };
            let text = format!(
                "Programs that name no device {verb} {name}, which \
                 {}. They probably want {better}.",
                default_flaw(flaw)
            );
            shown(text, "libibverbs", format!("{name}: {source}")).citing(
                "sysfs",
                format!("{better} has an active port, and {}", count_of(*better_qps, "QP")),
            )
        }
    }
}

pub fn link(link: &PcieLink) -> String {
    format!("x{} at {} GT/s", link.lanes, link.gigatransfers)
}

pub fn flow_control(settings: &FlowControl) -> String {
    let pauses =
        match list_of((0..8).filter(|priority| settings.pfc_priorities >> priority & 1 == 1)) {
            priorities if !priorities.is_empty() => format!("PFC on priority {priorities}"),
            _ if settings.pauses_link => "pauses for the whole link".to_owned(),
            _ => "no PFC".to_owned(),
        };
    match settings.dscp_priorities.len() {
        0 => format!("{pauses}, priority by VLAN tag"),
        values => format!("{pauses}, priority by DSCP ({})", count_of(values, "value")),
    }
}

fn default_flaw(flaw: &DefaultFlaw) -> String {
    match flaw {
        DefaultFlaw::Virtual => "is virtual".into(),
        DefaultFlaw::NoActivePort => "has no active port".into(),
        DefaultFlaw::Isolated => "is virtual, on an interface that leads to no other host".into(),
        DefaultFlaw::NoAddress => "has no IP address".into(),
        DefaultFlaw::OtherProtocol(own, used) => {
            format!("uses {own}, while the traffic here is {used}")
        }
        DefaultFlaw::Unused => "is virtual, and carries none of the traffic here".into(),
    }
}

pub fn port(problem: &PortProblem, signal: &Signal, name: &str) -> Description {
    use PortProblem::*;
    match problem {
        NotActive(info, is_up, need) => not_active(info, *is_up, need, signal, name),
        Slow(rate, slowness) => {
            let fact = match slowness {
                Slowness::OneLane => "only one of its lanes is up".to_owned(),
                Slowness::Sdr => "it fell back to SDR, the slowest speed".to_owned(),
                Slowness::SlowerThan(port, rate) => {
                    format!("{port}, an equal port, runs at {rate}")
                }
                Slowness::BelowExpected(gbps) => format!("{gbps} Gb/s is expected"),
            };
            shown(format!("{name} runs at a reduced rate, {rate}."), "sysfs", fact).advising([
                "iblinkinfo, or ethtool on Ethernet, for what the two ends of the link could do",
                "Reseat or replace the cable, and check the speeds that the switch port allows.",
            ])
        }
        TooFewActive { expected, active, inactive } => {
            let text = format!("Active ports: {active} of {expected} expected.");
            match list_of(inactive) {
                ports if ports.is_empty() => shown(text, "sysfs", "the host has no other port")
                    .advising(["lspci; dmesg, for an adapter that is missing or did not start"]),
                ports => shown(
                    format!("{text} Not active: {ports}."),
                    "sysfs",
                    format!("not ACTIVE: {ports}"),
                )
                .advising([
                    "rdma link show",
                    "Check the cables and switch ports of those that should be up.",
                ]),
            }
        }
        CounterRises(Counter { name: counter, delta: total, .. }, rise) => {
            let fact = format!("{counter} rose by {rise} within a second, to {total}");
            let steps =
                ["rdmatrace watch, which shows whether it goes on and whom it affects".into()];
            shown(format!("{name} is counting errors now."), "port.counters", fact)
                .advising(steps.into_iter().chain(signal.cause().next_steps(&signal.subject)))
        }
        CounterSaturated(Counter { name: counter, delta: total, .. }) => shown(
            format!(
                "{name} has a saturated counter: there were many \
                 errors, and new ones no longer show."
            ),
            "port.counters",
            format!("{counter} has stopped at its maximum, {total}"),
        )
        .advising(["Reset the counters with perfquery -R (-C and -P \
                 choose the port), then look again."]),
        OldCounts { totals, read_twice } => {
            let text = match read_twice {
                true => format!(
                    "{name} has old counts of errors or failed \
                 requests, which did not rise just now."
                ),
                false => format!(
                    "{name} has old counts of errors or failed requests. One \
                 reading cannot tell whether they still rise."
                ),
            };
            let counts =
                Vec::from_iter(totals.iter().map(|it| format!("{} {}", it.name, it.delta)));
            shown(text, "port.counters", counts.join(", "))
                .advising(["rdmatrace watch, on that host under load, reports any that rise."])
        }
    }
}

fn not_active(
    info: &PortInfo,
    is_up: Option<bool>,
    need: &Need,
    signal: &Signal,
    name: &str,
) -> Description {
    let state = info.state.unwrap_or(PortState::DOWN);
    let text = match need {
        _ if signal.cause() == Cause::NoSubnetManager => {
            format!("{name} has a link, and no subnet manager has activated it.")
        }
        _ if state != PortState::DOWN => {
            format!("{name} has a link, and its driver has not activated it.")
        }
        Need::OnlyPort => format!("{name} is down, and no other port has a link."),
        Need::HasQps(_) => format!("{name} is down while it is in use."),
        Need::HasAddress | Need::HadTraffic(_) => {
            format!("{name} is down, and seems meant to be up.")
        }
        Need::EqualPortsActive(count) => {
            format!("No link on {name}, while {count} equal ports are active.")
        }
        Need::Unused(other) => format!(
            "{name} is down and shows no sign of use, which \
                 is no fault: {other} has a link."
        ),
    };
    let condition = match is_up.filter(|_| info.is_ethernet() && state == PortState::DOWN) {
        Some(true) => Some("its interface is set up, and has no carrier"),
        Some(false) => Some("its interface is set down"),
        None => info.link_condition(),
    };
    let condition = condition.map(|it| format!(": {it}")).unwrap_or_default();
    let mut description = shown(text, "sysfs", format!("{name} is {state}{condition}"));
    if let Some(lid) = info.sm_lid.filter(|_| state != PortState::DOWN) {
        let past = if lid == 0 { "no subnet manager has" } else { "a subnet manager has" };
        description =
            description.citing("sysfs", format!("its SM LID is {lid}: {past} reached it before"));
    }
    match need {
        Need::HasQps(count) => {
            description.citing("sysfs", format!("it has {}", count_of(*count, "QP")))
        }
        Need::HasAddress => description.citing("sysfs", "its interface has an IP address"),
        Need::HadTraffic(total) => description
            .citing("sysfs", format!("it has carried traffic: {} is {}", total.name, total.delta)),
        _ if signal.cause() == Cause::Harmless => {
            description.advising(["Nothing, unless it should be cabled; then: rdma link show"])
        }
        _ => description,
    }
}

pub fn path(problem: &PathProblem, name: &str) -> Description {
    use PathProblem::*;
    const GIVE_ADDRESS: [&str; 2] = [
        "rdma link show; ip -brief address",
        "Give the port's interface an address. In a container that interface, or a \
                 macvlan on it, must be in the container's network namespace.",
    ];
    let of_pkeys = |text: String, table: &[u16]| {
        let keys = list_of(table.iter().map(|key| format!("{key:#06x}")));
        shown(text, "sysfs", format!("its P_Key table holds {keys}"))
    };
    match problem {
        NoGid { is_roce } => {
            let text = format!("{name} is active and has no GID, so no QP can connect through it.");
            shown(text, "sysfs", "every entry of its GID table is zero").advising(match is_roce {
                true => GIVE_ADDRESS,
                false => [
                    "ibstat",
                    "Give the port a GUID; for a virtual function: ip \
                 link set PF vf N port_guid GUID",
                ],
            })
        }
        OnlyLinkLocal(equal) => {
            let text = format!(
                "{name} has no IP address, and so only a link-local \
                 GID. rdma_cm, NFS and NVMe cannot use it."
            );
            let equal =
                equal.as_ref().map(|port| format!("; {port}, an equal port, has an address"));
            shown(
                text,
                "sysfs",
                format!("all of its GIDs are link-local{}", equal.unwrap_or_default()),
            )
            .advising(GIVE_ADDRESS)
        }
        NoPartition => shown(
            format!("{name} is a member of no partition."),
            "sysfs",
            "its P_Key table is empty",
        ),
        NotInPartition { interface, pkey, table } => of_pkeys(
            format!("{interface} uses the partition {pkey:#06x}, of which {name} is not a member."),
            table,
        ),
        OnlyLimitedMember(table) => of_pkeys(
            format!(
                "{name} is only a limited member of its \
                 partitions, so it reaches only full members."
            ),
            table,
        ),
        DefaultPkeyIsLimited { full_index, table } => of_pkeys(
            format!(
                "P_Key index 0 of {name}, which programs take by default, is a limited member \
                 and reaches only full members. Index {full_index} is a full member."
            ),
            table,
        )
        .advising([
            format!(
                "Have programs use P_Key index {full_index} (perftest: \
                 --pkey_index={full_index}; NCCL_IB_PKEY={full_index})."
            ),
            "Or make the port a full member of the default partition \
                 in the subnet manager's configuration."
                .into(),
        ]),
        MtuTooLarge { roce, own, upper, upper_mtu } => shown(
            format!(
                "{name} offers programs an MTU of {roce}, which does \
                 not fit {upper}, where it has an address."
            ),
            "sysfs",
            format!("its own interface has MTU {own}, and {upper} has {upper_mtu}"),
        ),
        MtuTooSmall { own } => shown(
            format!(
                "{name} has an MTU below 1024, which peers on ordinary \
                 Ethernet use and many programs assume."
            ),
            "sysfs",
            format!("its interface has MTU {own}, which must hold RoCE's headers too"),
        ),
        MtuBelowExpected { mtu, expected } => shown(
            format!("{name} has an MTU of {mtu}, not {expected}."),
            "sysfs",
            "that follows from its interface's MTU",
        ),
        NoFlowControl { is_ecn_known } => {
            let ecn = if *is_ecn_known { "ECN is off" } else { "nothing shows that ECN is in use" };
            let text = format!("{name} has no PFC, and {ecn}, so its packets may be dropped under load.");
            shown(text, "netlink", "no priority has PFC, and pause frames are off").advising([
                "dcb pfc show dev INTERFACE; ethtool -a INTERFACE, for the netdev that rdma link shows",
                "Ask which the switches are set up for, PFC or ECN, and set the same here.",
            ])
        }
        PrioritiesDiffer { own, other: (port, settings) } => shown(
            format!("The priorities of {name} differ from those of {port}, an equal port."),
            "netlink",
            format!("{name}: {}; {port}: {}", flow_control(own), flow_control(settings)),
        )
        .advising([
            "dcb pfc show dev INTERFACE; dcb app show dev INTERFACE, for each netdev that rdma link shows",
            "Give every rail the settings that its switch expects.",
        ]),
        SharedSubnet { subnet, interfaces, answers_any_arp } => {
            let (effect, fact) = match answers_any_arp {
                true => (
                    "one may answer ARP for another's address, so that \
                 RDMA packets come to the wrong port",
                    "arp_ignore and arp_filter are 0",
                ),
                false => (
                    "each drops IP packets unless its address has a routing table of its own",
                    "rp_filter is 1",
                ),
            };
            shown(
                format!("{} share the subnet {subnet}, and {effect}.", list_of(interfaces)),
                "sysctl",
                fact,
            )
            .advising([
                "ip rule; sysctl -a -r 'arp_ignore|arp_announce|rp_filter'",
                "Give each rail its own subnet. Or set arp_ignore=1, arp_announce=2 \
                 and rp_filter=2, and give each address a routing table.",
            ])
        }
    }
}
