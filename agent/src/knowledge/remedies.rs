//! The next steps for a cause: the catalogue's, unless a row here fits the software, link layer or driver.

mod table;

use self::table::{REMEDIES, When};
use super::{consumers, drivers, software};
use crate::model::fact::{Context, LinkLayer, Software};
use crate::model::{Cause, Subject};

/// What a command does without, and its form then. `rdma link show` lists every link.
const OPTIONAL: &[(&str, &str)] = &[
    (" -d {device}", ""),
    (" --device {device}", ""),
    (" -C {device}", ""),
    (" link {device}", ""),
    ("/{device}/", "/*/"),
    (" show {netdev}", " show"),
    (" --port {port}", ""),
    ("On {peer}:", "On the peer:"),
    (" on {peer}", " on the peer"),
];

pub fn next_steps(cause: Cause, subject: &Subject, known: &Context) -> Vec<String> {
    let mut context = known.clone();
    context.fill_from(&context_of(subject));
    let rows = || {
        let of_cause = REMEDIES.iter().filter(|row| row.causes.contains(&cause));
        of_cause.filter(|row| row.when.iter().all(|when| holds(*when, subject, &context)))
    };
    let article = cause.article();
    let checks = rows().find_map(|row| row.checks).unwrap_or(article.checks);
    let remedy = rows().find_map(|row| row.remedy).unwrap_or(article.remedy);
    let checks = checks.iter().map(|check| fill(check, subject, &context, true));
    checks.chain([fill(remedy, subject, &context, false)]).collect()
}

/// What a subject tells by itself.
fn context_of(subject: &Subject) -> Context {
    let owner = subject.owner.as_ref().filter(|owner| !owner.is_connection_manager());
    // A process that waits for a mount says nothing of the file system.
    let command = || owner?.comm.as_deref().filter(|_| subject.mounts.is_empty());
    let software = subject
        .module()
        .filter(|_| owner.is_some())
        .or_else(command)
        .map(|name| software::marked_in(&name.to_ascii_lowercase()).unwrap_or(Software::Other));
    let nfs_port = subject.peer.is_some_and(|peer| peer.port == consumers::NFS.port);
    let driver = subject.driver_name().and_then(drivers::named);
    let netdev = subject.device.as_ref().and_then(|device| device.netdev.as_deref());
    let link_layer = match netdev {
        _ if subject.peer.is_some_and(|peer| peer.lid.is_some_and(|lid| lid != 0)) => {
            Some(LinkLayer::InfiniBand)
        }
        Some(name) if name.starts_with("ib") => Some(LinkLayer::InfiniBand),
        Some(name) if name.starts_with('e') || name.starts_with("bond") => {
            Some(LinkLayer::Ethernet)
        }
        _ => None,
    };
    Context {
        software: if nfs_port { Some(Software::Nfs) } else { software },
        link_layer,
        driver: driver.map(|driver| driver.name),
        pid: subject.pid(),
        ..Context::default()
    }
}

fn holds(when: When, subject: &Subject, context: &Context) -> bool {
    let driver = context.driver.and_then(drivers::named);
    let netdev = subject.device.as_ref().and_then(|device| device.netdev.as_deref());
    match when {
        When::Runs(software) => context.software == Some(software),
        When::NotNfs => context.software.is_some_and(|software| software != Software::Nfs),
        When::On(link_layer) => context.link_layer == Some(link_layer),
        When::Driver(name) => context.driver == Some(name),
        When::Adapter => driver.is_some_and(|driver| !driver.is_software),
        When::PodInterface => {
            netdev.and_then(|it| it.strip_prefix("net")).is_some_and(|it| it.parse::<u8>().is_ok())
        }
        When::HasGuid => context.guid.is_some(),
        When::HasPciAddress => context.pci_address.is_some(),
        When::HasBetterDevice => context.better_device.is_some(),
    }
}

/// Fills in a step. Where to run it, and where to find a value that is missing, follow after `#`.
fn fill(step: &str, subject: &Subject, context: &Context, is_check: bool) -> String {
    let device = subject.device.as_ref();
    let addr = subject.addr().map(|addr| addr.to_string());
    let peer_host = context.peer_host.as_deref().and_then(shell_word);
    let mut notes = Vec::new();
    if let Some(host) = context.host.as_deref().filter(|_| is_check && !step.starts_with("On ")) {
        notes.push(format!("run on {host}"));
    }
    let mut step = step.to_owned();
    if let Some(host) = &peer_host {
        step = step
            .replace("On {peer}", &format!("On {host}"))
            .replace(" on {peer}", &format!(" on {host}"));
        if addr.is_none() && step.contains("{peer}") {
            notes.push(format!("if {host} is not on the RDMA network, use the address that rdmatrace status shows there"));
        }
    }
    let blanks = [
        (
            "{peer}",
            addr.or(peer_host),
            "PEER",
            "the other host's address on the RDMA network, which rdmatrace status shows there",
        ),
        (
            "{port}",
            subject.peer.and_then(|peer| peer.port).map(|it| it.to_string()),
            "PORT",
            "the port in the service's configuration",
        ),
        (
            "{device}",
            device.and_then(|it| shell_word(&it.name)),
            "DEVICE",
            "one of those that rdma link lists",
        ),
        (
            "{better_device}",
            context.better_device.as_deref().and_then(shell_word),
            "DEVICE",
            "one of those that rdma link lists",
        ),
        (
            "{netdev}",
            device
                .and_then(|it| it.netdev.as_deref())
                .or(context.netdev.as_deref())
                .and_then(shell_word),
            "INTERFACE",
            "the netdev that rdma link shows",
        ),
        (
            "{guid}",
            context.guid.as_deref().and_then(shell_word),
            "GUID",
            "one of those that ibnetdiscover lists",
        ),
        (
            "{pci}",
            context.pci_address.as_deref().and_then(shell_word),
            "ADDRESS",
            "the adapter's address in lspci -D",
        ),
        (
            "{pid}",
            subject.pid().or(context.pid).map(|it| it.to_string()),
            "PID",
            "the program's process id, which ps lists",
        ),
    ];
    for (blank, value, placeholder, source) in blanks {
        if value.is_none() {
            for (with, without) in OPTIONAL.iter().filter(|(with, _)| with.contains(blank)) {
                step = step.replace(with, without);
            }
            notes.extend(step.contains(blank).then(|| format!("{placeholder} is {source}")));
        }
        step = step.replace(blank, value.as_deref().unwrap_or(placeholder));
    }
    if notes.is_empty() { step } else { format!("{step}  # {}", notes.join("; ")) }
}

/// People paste these commands into a root shell, so only a plain name may enter one.
fn shell_word(name: &str) -> Option<String> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:".contains(c));
    (is_plain && !name.starts_with('-')).then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Device, Owner, Peer};

    fn all_steps(subject: &Subject) -> String {
        Cause::ALL.iter().flat_map(|cause| cause.next_steps(subject)).collect::<Vec<_>>().join("\n")
    }

    fn on(driver: &str, netdev: &str) -> Subject {
        let device = Device {
            driver: Some(driver.into()),
            netdev: Some(netdev.into()),
            ..Device::new("d0", None)
        };
        Subject { device: Some(device), ..Subject::default() }
    }

    #[test]
    fn only_nfs_gets_advice_for_nfs() {
        let of = |module| {
            all_steps(&Subject { owner: Some(Owner::of_module(module)), ..Subject::default() })
        };
        assert!(of("rpcrdma").contains("/proc/fs/nfsd/portlist"));
        for module in ["beegfs", "nvme_rdma", "ko2iblnd", "ib_iser"] {
            let steps = of(module).to_lowercase();
            assert!(!steps.contains("nfs") && !steps.contains("rpcrdma"), "{steps}");
        }
    }

    #[test]
    fn advice_fits_the_link_layer_and_the_driver() {
        let infiniband = all_steps(&on("mlx5", "ib0"));
        for word in ["PFC", "ECN", "GID_INDEX", "RoCE", "4791", "nft"] {
            assert!(!infiniband.contains(word), "{word}: {infiniband}");
        }
        let roce = all_steps(&on("mlx5", "eth2"));
        assert!(roce.contains("PFC") && roce.contains("GID_INDEX") && !roce.contains("nft"));
        assert!(all_steps(&on("rxe", "eth0")).contains("nft"));
    }

    #[test]
    fn a_step_has_its_values_or_says_where_to_find_them() {
        let nothing = (Subject::default(), Context::default());
        let rows = REMEDIES
            .iter()
            .flat_map(|row| row.checks.unwrap_or_default().iter().copied().chain(row.remedy));
        let catalogue = Cause::ALL.iter().flat_map(|cause| cause.article().checks).copied();
        for step in rows.chain(catalogue).map(|step| fill(step, &nothing.0, &nothing.1, true)) {
            for word in ["PEER", "DEVICE", "INTERFACE", "PID", "PORT"] {
                let has_word =
                    step.split(|c: char| !c.is_alphanumeric() && c != '_').any(|it| it == word);
                assert_eq!(has_word, step.contains(&format!("{word} is ")), "{step}");
            }
        }
        let subject =
            Subject::of_peer(Peer::from("192.0.2.1".parse::<std::net::IpAddr>().unwrap()));
        assert_eq!(Cause::PeerUnreachable.next_steps(&subject)[0], "rdmatrace probe 192.0.2.1");
        let hostile = Context { peer_host: Some("a;reboot".into()), ..Context::default() };
        assert!(
            !next_steps(Cause::PeerUnreachable, &nothing.0, &hostile).concat().contains("reboot")
        );
    }
}
