//! Of all the hosts and peers in a finding's lines, those to look at: the peer that most reporters
//! blame, or else the host that failed first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::run::{LogRun, Quote, Report, Reporter};
use crate::model::fact::{Context, Software};
use crate::model::{Name, Subject};

pub struct Focus<'a> {
    pub subject: Subject,
    pub context: Context,
    /// The line that those come from, and its file.
    pub quote: Option<(Option<&'a str>, &'a Quote)>,
    /// How many peers the lines of the root cause name.
    pub peers: usize,
    /// How many ranks, processes or hosts name the subject's peer.
    pub blamers: usize,
    /// How many have a line in the finding.
    pub reporters: usize,
    /// The other hosts that have a line in the finding, and how many reporters are on them.
    pub other_hosts: BTreeSet<&'a str>,
    pub reporters_elsewhere: usize,
}

type Cited<'a> = (&'a LogRun, &'a Reporter, &'a Report);

impl<'a> Focus<'a> {
    /// `runs` are all those of the finding.
    pub fn of(root: &'a LogRun, runs: &[&'a LogRun]) -> Self {
        let all = || {
            runs.iter()
                .flat_map(|&run| run.reports.iter().map(move |(key, report)| (run, &key.0, report)))
        };
        let of_root = || all().filter(|(run, ..)| run.meaning == root.meaning);
        let mut by_peer: BTreeMap<Name, Vec<Cited>> = BTreeMap::new();
        for cited in of_root() {
            if let Some(peer) = peer_name(cited.2) {
                by_peer.entry(peer).or_default().push(cited);
            }
        }
        // A failed host's many ranks all blame their neighbours, so hosts count before ranks.
        let weight = |cited: &&Vec<Cited<'a>>| {
            let reporters: BTreeSet<&Reporter> = cited.iter().map(|it| it.1).collect();
            let hosts: BTreeSet<_> = reporters.iter().map(|it| &it.host).collect();
            let has_addr = cited.iter().any(|it| it.2.subject.addr().is_some());
            let first = earliest(cited.iter().copied()).map(|it| it.2.quote.position);
            (
                hosts.len(),
                reporters.len(),
                has_addr,
                first.map(|it| Reverse((it.dated_since(root.first), it.order()))),
            )
        };
        let blamed = by_peer.values().max_by_key(weight);
        let chosen = match blamed {
            Some(cited) => earliest(cited.iter().copied()),
            None => earliest(of_root()),
        };
        let (mut subject, mut context) = match chosen {
            Some((.., report)) => (report.subject.clone(), report.context.clone()),
            None => (root.subject.clone(), root.context.clone()),
        };
        for run in [root].into_iter().chain(runs.iter().copied()) {
            context.software = context.software.or(run.context.software);
            context.link_layer = context.link_layer.or(run.context.link_layer);
            if !context.is_of_another_host(&run.context) {
                let names_peer = subject.peer.is_some() || context.peer_host.is_some();
                let peer = run.subject.peer.filter(|_| !names_peer);
                context.peer_host =
                    context.peer_host.or(run.context.peer_host.clone().filter(|_| !names_peer));
                subject.fill_from(&Subject { peer, ..run.subject.clone() });
                context.fill_from(&run.context);
            }
        }
        context.software.get_or_insert(Software::Other);
        context.better_device.clone_from(&root.context.better_device);
        let reporters: BTreeSet<&Reporter> = all().map(|it| it.1).collect();
        let elsewhere = || {
            reporters
                .iter()
                .filter_map(|it| it.host.as_deref())
                .filter(|&it| Some(it) != context.host.as_deref())
        };
        Self {
            quote: chosen.map(|(run, _, report)| (run.file.as_deref(), &report.quote)),
            peers: by_peer.len(),
            blamers: blamed.as_ref().map_or(0, |cited| weight(cited).1),
            reporters: reporters.len(),
            other_hosts: elsewhere().collect(),
            reporters_elsewhere: elsewhere().count(),
            subject,
            context,
        }
    }
}

/// A host has an address for each rail, so its name is the better key.
fn peer_name(report: &Report) -> Option<Name> {
    report
        .context
        .peer_host
        .clone()
        .or_else(|| Some(report.subject.peer?.host().to_string().into()))
}

fn earliest<'a>(cited: impl Iterator<Item = Cited<'a>>) -> Option<Cited<'a>> {
    cited.reduce(
        |first, next| {
            if next.2.quote.position.is_before(first.2.quote.position) { next } else { first }
        },
    )
}
