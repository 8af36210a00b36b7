//! nfsd's listeners, and NFS mounts that missed RDMA.

use super::{Advice, Summary};
use crate::diagnose::usage;
use crate::diagnose::wording::phrases::{count_of, list_of};
use crate::model::setup::Setup;
use crate::model::{Cause, CmState, Finding, Hypothesis, Owner, Severity, Subject, Transport};

pub fn runs_nfsd(setup: &Setup) -> bool {
    setup.nfsd_ports.as_ref().is_some_and(|ports| !ports.is_empty())
}

pub fn rdma_ports(setup: &Setup) -> impl Iterator<Item = u16> {
    let ports = setup.nfsd_ports.iter().flatten().filter(|(transport, _)| transport == "rdma");
    ports.map(|&(_, port)| port).collect::<std::collections::BTreeSet<_>>().into_iter()
}

pub fn nfs(setup: &Setup, findings: &mut Vec<Finding>) -> Summary {
    let listing = &setup.listing;
    let nfsd = || Subject { owner: Some(Owner::of_module("nfsd")), ..Subject::default() };
    let mut seen = Vec::new();
    if runs_nfsd(setup) && rdma_ports(setup).next().is_none() && !listing.devices.is_empty() {
        let mut transports: Vec<String> = setup
            .nfsd_ports
            .iter()
            .flatten()
            .map(|(name, port)| format!("{name} {port}"))
            .collect();
        transports.dedup();
        let severity =
            if setup.wishes.nfsd.is_some() { Severity::Error } else { Severity::Warning };
        let message = "nfsd does not listen on RDMA, so it refuses RDMA mounts.";
        let finding =
            Finding::new(severity, Hypothesis::confirmed(Cause::NoListener), message, nfsd())
                .citing("nfsd.listener", format!("its portlist has only {}", list_of(transports)))
                .advising([
                    "echo rdma 20049 >/proc/fs/nfsd/portlist",
                    "To keep it, set rdma=y under [nfsd] in /etc/nfs.conf.",
                ]);
        findings.push(setup.wishes.nfsd.iter().fold(finding, |finding, file| {
            finding.citing("configuration", format!("{file} asks for RDMA"))
        }));
    }
    for port in rdma_ports(setup) {
        let mut listeners =
            listing.connections.iter().filter(|(_, id)| id.state == CmState::LISTEN);
        let is_bound =
            listeners.any(|(_, id)| id.local.is_some_and(|local| local.port == Some(port)));
        // With no device at all, the finding about that says so.
        if listing.devices.is_empty() {
            return Err(format!("nfsd's RDMA listener on port {port} has no device"));
        } else if !is_bound && listing.is_exhaustive() && !setup.filtered {
            let message = format!("nfsd's RDMA listener on port {port} has no device behind it.");
            let finding = Finding::new(
                Severity::Error,
                Hypothesis::likely(Cause::NoDevice, &[Cause::NoListener]),
                message,
                nfsd(),
            );
            findings.push(finding.citing("nfsd.listener", format!("the portlist has `rdma {port}`, and no device has a listener on that port")).advising([
                "rdma resource show cm_id",
                "Restart nfsd. If it still has no listener, the devices lack a connection manager or are in another network namespace.",
            ]));
        }
        seen.push(format!("nfsd listens on RDMA port {port}"));
    }
    findings.extend(usage::fallbacks(listing, &setup.wishes));
    for transport in [Transport::Rdma, Transport::Tcp] {
        let mounts = listing.mounts.iter().filter(|(_, mount)| {
            mount.fs_type.starts_with("nfs") && mount.transport == Some(transport)
        });
        seen.extend(
            Some(mounts.count())
                .filter(|&mounts| mounts > 0)
                .map(|mounts| format!("{} over {transport}", count_of(mounts, "mount"))),
        );
    }
    super::listing(seen, "no RDMA listener of nfsd and no mount was found")
}
