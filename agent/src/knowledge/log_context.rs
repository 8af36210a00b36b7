//! Whose a log line is: its host, rank, peer, adapter and link layer, in the ways that programs print them.

use std::net::IpAddr;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use super::drivers::DRIVERS;
use super::{log_words, software};
use crate::model::fact::{Context, LinkLayer};
use crate::model::{Name, Peer, Subject};

/// Patterns for a message in lower case, each with a sample. The first to give a value decides it.
#[rustfmt::skip]
const PATTERNS: &[(&str, &str)] = &[
    // The host, process and rank
    (r"{host}:{pid}:\d+ \[\d+\] ", "node-a:4211:4250 [0] NCCL WARN"),
    (r"\[{host}:{pid} ?(?::\d+)*\]", "[node-a:4211 :0:4211] ib_mlx5_log.c:115"),
    (r"^{host}\.{pid}(?:hf[ip]|psm|ips_)", "node-a.4211PSM2 can't open hfi unit"),
    (r"\bmlx5: {host}: got completion", "mlx5: node-a: got completion with error:"),
    (r"\b(?:local host|my host id): {host}", "Local host: node-a"),
    (r"\bfrom {host} to: {peer_host}", "from node-a to: node-b error polling"),
    (r"^\[?\w+@{host}[ :]\S*[#$] ", "[root@node-a ~]# ib_write_bw"),
    (r"\brank[ =:]?{rank}\b", "[rank12]: NCCL WARN"),
    (r"^\[\d+,{rank}\]<std", "[1,12]<stderr>:"),
    (r"^\[?{rank}[\]:] \S+:\d+:\d+ \[", "12: node-a:4211:4250 [0]"),
    (r"\b(?:oob|bootstrap ?: using) [^ :]+:{own_addr}<", "NCCL INFO Bootstrap : Using eth0:192.0.2.11<0>"),
    (r"\blocalgid {own_addr}", "localGid ::ffff:198.51.100.11"),
    (r"\bnvme {controller}:", "nvme nvme2: starting error recovery"),

    // The peer. NCCL names it by the address at which the job was set up, which is often not RDMA's.
    (r"\bpeer {peer_host}(?:%\w+)?<\d+>", "Got completion from peer 192.0.2.12<4100>"),
    (r"\b(?:remote ?gids?|dgid)[ =]?{peer_addr}", "remoteGids::ffff:198.51.100.12"),
    (r"\bpeer_nic: (?:{peer_ipv4}|{peer_name})(?::\d+)?@{peer_device}", "peer_nic: 192.0.2.13:15001@mlx5_0"),
    (r"\brdma://{peer_name}/{peer_device}", "IBSocket RDMA://node-b/mlx5_0:1/953"),
    (r"\bpeer efa addr: \w+://\[{peer_addr}\]", "Peer EFA addr: fi_addr_efa://[fe80::2]:0:1"),
    (r"\b(?:peer|remote)[ _](?:host(?:name)?|node)(?: id)?[:=] ?{peer_name}", "Peer host id: i-0002"),
    (r"\b(?:peer|remote|dest|dst)[ _]?(?:ip|addr|address)[:=] ?{peer_ipv4}", "remote_ip=192.0.2.12"),
    (r"\bnode: {peer_name}", "Communication error. Node: node_storage_1"),
    (r"\bto [\d.]+ \({peer_name}\)", "closed connection to 192.0.2.21 (node-b)"),
    (r"\bnfs: server {peer_name} ", "nfs: server server-a not responding"),
    (r"\b(?:mount //|beegfs-\w+@){peer_ipv4}", "CIFS: Attempting to mount //192.0.2.10/share"),
    (r"\bremote address: lid \w+, qpn \w+, psn \w+[,:] gid {peer_addr}", "remote address: LID 0x0000, QPN 0x000012, PSN 0x4d5e6f, GID ::ffff:192.0.2.2"),
    (r"\b(?:remote address: lid 0x(?P<peer_lid_hex>[0-9a-f]{1,4})|[dr]lid[ =]{peer_lid})\b", "remote address: LID 0x0004, QPN 0x000012"),
    (r"\b(?:ib_[a-z]+_(?:bw|lat)|ibv_\w+_pingpong)(?: -\S+| \w+)* {peer_ipv4}", "ib_write_bw -d mlx5_0 192.0.2.10"),

    // The adapter and its link
    (r"\bethtool -\w+ (?P<netdev>[\w.]+)", "# ethtool -S eth2"),
    (r"\berrors for (?:0x\w+ )?\x22(?P<node_name>[^\x22]{1,64})\x22", "Errors for 0x2c90300000001 \"switch-a\""),
    (r"\bguid (?P<guid>0x[0-9a-f]{1,16}) port (?:all|(?P<guid_port>\d{1,3})):", "GUID 0x2c90300000001 port 7: [SymbolErrorCounter == 1200]"),
    (r"\b(?P<pci>[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])\b", "mlx5_core 0000:3b:00.0: wait_func"),
    (r"(?P<ethernet>\d/roce\b|\broce ?v[12]\b|link[ _](?:layer|type) ?: ethernet|gids? ?::ffff:|[(, ]ethernet[,)]|_prio\d_|_cnp_)", "Link layer: Ethernet"),
    (r"(?P<infiniband>\d/ib\b|link[ _](?:layer|type) ?: (?:infiniband|ib)\b|\(infiniband\)|\bib\d+: |address: lid 0x0*[1-9a-f])", "mlx5_0:1/IB"),
];

/// What a `{name}` matches. `peer_ipv4` and `peer_name` are for where a colon ends the value.
const SLOTS: &[(&str, &str)] = &[
    ("host", r"[a-z0-9][\w.-]*"),
    ("pid", r"\d{1,7}"),
    ("rank", r"\d{1,6}"),
    ("controller", r"nvme\d+"),
    ("own_addr", r"[0-9a-f:.]{3,45}"),
    ("peer_addr", r"[0-9a-f:.]{3,45}"),
    ("peer_ipv4", r"\d+\.\d+\.\d+\.\d+"),
    ("peer_host", r"[\w:.-]*\w"),
    ("peer_name", r"\w(?:[\w.-]*\w)?"),
    ("peer_device", r"\w+"),
    ("peer_lid", r"\d{1,5}"),
];
/// `[rdma.c:4629]` is not a host and a process.
const SOURCE_FILES: &[&str] =
    &[".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".py", ".go", ".rs", ".java"];

static REGEXES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let expand = |source: &str| {
        SLOTS.iter().fold(source.to_owned(), |pattern, (name, shape)| {
            pattern.replace(&format!("{{{name}}}"), &format!("(?P<{name}>{shape})"))
        })
    };
    let compile =
        |(source, _): &(&str, _)| RegexBuilder::new(&expand(source)).unicode(false).build().ok();
    PATTERNS.iter().filter_map(compile).collect()
});

/// The subject and context that a message gives. `lower` is `text` in lower case.
pub fn of_message(text: &str, lower: &str) -> (Subject, Context) {
    let mut slots = Vec::new();
    for regex in REGEXES.iter() {
        let is_of_a_host = |found: &regex::bytes::Captures| {
            let host = found.name("host").map_or(&[][..], |host| host.as_bytes());
            !SOURCE_FILES.iter().any(|end| host.ends_with(end.as_bytes()))
        };
        let Some(found) = regex.captures_iter(lower.as_bytes()).find(is_of_a_host) else {
            continue;
        };
        let named = regex.capture_names().zip(found.iter());
        slots.extend(named.filter_map(|(name, it)| Some((name?, it?.range()))));
    }
    let span =
        |name: &str| slots.iter().find(|(own, _)| *own == name).map(|(_, span)| span.clone());
    let slot = |name: &str| text.get(span(name)?);
    let name = |name: &str| slot(name).map(Name::from);
    let number = |name: &str| slot(name)?.parse::<u32>().ok();
    let addr = |name: &str| Some(slot(name)?.parse::<IpAddr>().ok()?.to_canonical());

    // The peer's device may come before this host's.
    let mut own_text = text.to_owned();
    if let Some(span) = span("peer_device") {
        own_text.replace_range(span, "");
    }
    let mut subject = log_words::subject(&own_text);
    let lid = number("peer_lid").or_else(|| u32::from_str_radix(slot("peer_lid_hex")?, 16).ok());
    subject.peer = match addr("peer_addr").or(addr("peer_ipv4")).filter(|it| !it.is_unspecified()) {
        Some(IpAddr::V6(gid)) if gid.is_unicast_link_local() => {
            Some(Peer { gid: Some(gid), ..Peer::default() })
        }
        Some(addr) if subject.addr() != Some(addr) => Some(addr.into()),
        _ => subject
            .peer
            .or(lid.filter(|&lid| lid != 0).map(|lid| Peer { lid: Some(lid), ..Peer::default() })),
    };
    let peer_host = addr("peer_host").map(|addr| addr.to_string().into()).or(name("peer_host"));
    let context = Context {
        software: software::marked_in(lower),
        link_layer: match (span("infiniband"), span("ethernet")) {
            (Some(_), None) => Some(LinkLayer::InfiniBand),
            (None, Some(_)) => Some(LinkLayer::Ethernet),
            _ => None,
        },
        driver: driver(lower),
        pci_address: name("pci"),
        netdev: name("netdev"),
        guid: name("guid"),
        guid_port: number("guid_port"),
        node_name: name("node_name"),
        host: name("host"),
        own_addr: addr("own_addr"),
        rank: number("rank"),
        pid: number("pid"),
        controller: name("controller"),
        peer_host: peer_host.or(name("peer_name").filter(|_| addr("peer_name").is_none())),
        peer_device: name("peer_device"),
        better_device: None,
    };
    subject.peer = subject.peer.or(addr("peer_name").map(Peer::from));
    (subject, context)
}

fn driver(lower: &str) -> Option<&'static str> {
    log_words::words(lower).find_map(|(_, word)| {
        // `ice` is a common word.
        let is_module = word.contains('_');
        let owns = |driver: &&super::drivers::Driver| {
            driver.has_log_word(word) || (is_module && driver.network_module == Some(word))
        };
        DRIVERS.iter().find(owns).map(|driver| driver.name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> (Subject, Context) {
        of_message(text, &text.to_ascii_lowercase())
    }

    #[test]
    fn every_pattern_matches_its_sample_and_gives_a_value() {
        assert_eq!(REGEXES.len(), PATTERNS.len());
        for (regex, (_, sample)) in REGEXES.iter().zip(PATTERNS) {
            assert!(regex.is_match(sample.to_lowercase().as_bytes()), "{sample}");
            let (subject, context) = read(sample);
            let context = Context { software: None, driver: None, ..context };
            assert!(subject.peer.is_some() || context != Context::default(), "{sample}");
        }
    }

    #[test]
    fn a_source_file_is_no_host_and_a_peer_s_device_is_not_this_host_s() {
        assert_eq!(read("[rdma.c:4629] [node-a:77] x").1.host.as_deref(), Some("node-a"));
        let (subject, context) = read("RDMA://node-b/mlx5_0:1/953 accept timeout, port {mlx5_1:1,");
        assert_eq!(
            (subject.device_name(), context.peer_device.as_deref()),
            (Some("mlx5_1"), Some("mlx5_0"))
        );
    }
}
