//! What the words of a line tell without a pattern: whether it is about RDMA, its device, its peer.

use std::net::{IpAddr, SocketAddr};

use super::consumers::CONSUMERS;
use super::drivers::DRIVERS;
use crate::model::{Device, Peer, Subject};

const RDMA_WORDS: &[&str] = &[
    "ib",
    "infiniband",
    "roce",
    "rocev2",
    "iwarp",
    "verbs",
    "uverbs",
    "hca",
    "iser",
    "isert",
    "srpt",
    "openib",
    "qp",
    "qpn",
    "ibwarn",
    "rping",
    "ibacm",
    "opensm",
    "dapl",
    "smb_direct",
    "smbdirect",
    "umad",
    "rnic",
    "ibgda",
    "ibrc",
    "ibdevice",
    "ibsocket",
    "cmatose",
    "iberror",
    "ibnetdiscover",
    "ibqueryerrors",
    "ibdiagnet",
];
const RDMA_PREFIXES: &[&str] = &[
    "ib_",
    "_ib_",
    "__ib_",
    "ibv",
    "libibverbs",
    "ibverbs",
    "ipoib",
    "iser_",
    "isert_",
    "iw_",
    "o2ib",
    "ko2iblnd",
    "kiblnd",
    "smbd_",
    "rtrs_",
    "cma_",
    "ibpanic",
    "vrb_",
    "net_ib",
];
/// What comes before the number in an IPoIB interface's name.
const IPOIB_NAMES: &[&str] = &["ib", "ibp", "ibs", "ibo"];
/// Likewise in the names that udev gives by a device's place, whatever its driver.
const BY_PLACE: &[&str] = &["rocep", "roces", "rdmap", "iwp"];

/// Texts of which every line that speaks of RDMA holds one. A space stands for a word's edge.
pub fn keywords() -> impl Iterator<Item = String> {
    let of_drivers = DRIVERS.iter().flat_map(|driver| driver.log_words);
    let whole = RDMA_WORDS.iter().chain(of_drivers).map(|word| match word.strip_suffix('*') {
        Some(start) => format!(" {start}"),
        None => format!(" {word} "),
    });
    let stems = DRIVERS.iter().flat_map(|it| it.device_names).chain(IPOIB_NAMES).chain(BY_PLACE);
    whole
        .chain(RDMA_PREFIXES.iter().map(|start| format!(" {start}")))
        .chain(stems.flat_map(|stem| (0..10).map(move |digit| format!(" {stem}{digit}"))))
        .chain(["rdma", "net/ofi "].map(str::to_owned))
}

/// The runs of letters, digits and `_` in `text`, each with its offset.
pub fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
        .map(|word| (word.as_ptr().addr() - text.as_ptr().addr(), word))
}

/// Whether a lower-case text has a word of RDMA's.
pub fn speaks_of_rdma(text: &str) -> bool {
    words(text).any(|(at, word)| is_rdma(word) && !is_in_address(text, at, word))
        || text.contains("net/ofi ")
}

/// As `speaks_of_rdma`, without the words that other software has too: any program may name an IPoIB
/// interface, and `ib` and `qp` are short for much else.
pub fn surely_speaks_of_rdma(text: &str) -> bool {
    let is_sure = |word: &str| is_rdma(word) && !is_ipoib(word) && !["ib", "qp"].contains(&word);
    words(text).any(|(at, word)| is_sure(word) && !is_in_address(text, at, word))
        || ["net/ofi ", "net/ib"].iter().any(|tag| text.contains(tag))
}

/// Lustre's `192.0.2.1@o2ib`, hosts such as `node7-ib0` and `rdma-worker-3`, and `rdma-ndd.service`.
fn is_in_address(text: &str, at: usize, word: &str) -> bool {
    let in_name = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let (before, after) = text.split_at(at);
    let hyphens = before
        .chars()
        .rev()
        .take_while(|&c| in_name(c))
        .chain(after.chars().take_while(|&c| in_name(c)))
        .filter(|&c| c == '-');
    before.ends_with('@')
        || (before.ends_with(['-', '.']) && (word == "ib" || is_ipoib(word)))
        || hyphens.count() > 1
        || after.trim_start_matches(in_name).starts_with(".service")
}

/// Whether a lower-case text ends in a debugging line of UCX or libfabric. Both try calls to learn
/// what a device has, and log there the ones that fail.
pub fn ends_in_debugging(text: &str) -> bool {
    let last = |levels: &[&str]| levels.iter().filter_map(|level| text.rfind(level)).max();
    last(&["ucx debug ", "ucx trace ", "<info>", "<debug>", "<trace>"])
        > last(&["ucx error ", "ucx warn ", "ucx diag ", "<warn>"])
}

/// Whether a lower-case word belongs to RDMA. An adapter's Ethernet driver does not.
pub fn is_rdma(word: &str) -> bool {
    let word = word.trim_end_matches('_');
    word.contains("rdma")
        || RDMA_WORDS.contains(&word)
        || RDMA_PREFIXES.iter().any(|start| word.starts_with(start))
        || DRIVERS.iter().any(|driver| driver.has_log_word(word))
        || driver_of(word).is_some()
        || is_ipoib(word)
}

/// Whether a lower-case line comes from one of the kernel's own users of RDMA.
pub fn is_of_kernel_consumer(line: &str) -> bool {
    let is_tag = |word| CONSUMERS.iter().any(|consumer| consumer.log_tags.contains(&word));
    words(line).any(|(at, word)| is_tag(word) && line[at + word.len()..].starts_with(':'))
}

/// `ib0`, `ibp59s0`, `ibs1`
fn is_ipoib(word: &str) -> bool {
    IPOIB_NAMES.iter().any(|stem| numbered(word, stem))
}

fn numbered(word: &str, stem: &str) -> bool {
    word.strip_prefix(stem).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// For the usual name of an RDMA device: its driver, if the name tells.
fn driver_of(word: &str) -> Option<Option<&'static str>> {
    if !word.contains(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let has_stem = |stems: &[&str]| stems.iter().any(|stem| numbered(word, stem));
    let driver = DRIVERS.iter().find(|driver| has_stem(driver.device_names));
    driver.map(|driver| Some(driver.name)).or(has_stem(BY_PLACE).then_some(None))
}

/// The device and the peer that a line names.
pub fn subject(text: &str) -> Subject {
    Subject { device: device(text), peer: peer(text), ..Subject::default() }
}

/// A device called `name`, with its driver if the name tells.
pub fn device_named(name: &str, port: Option<u32>) -> Device {
    Device { driver: driver_of(name).flatten().map(Into::into), ..Device::new(name, port) }
}

fn device(text: &str) -> Option<Device> {
    let (at, name) = words(text).find(|&(at, word)| {
        // The kernel begins a device's lines with `infiniband NAME:`, whatever its name.
        let announced =
            text[..at].ends_with("infiniband ") && text[at + word.len()..].starts_with(':');
        announced || driver_of(word).is_some()
    })?;
    let rest = &text[at + name.len()..];
    let port = ["/ports/", "/", ":", " port ", "' port ", ": Port: "].iter().find_map(|joint| {
        let (0, number) = words(rest.strip_prefix(joint)?).next()? else { return None };
        number.parse::<u8>().ok().filter(|&port| port != 0)
    });
    Some(device_named(name, port.map(u32::from)))
}

fn peer(text: &str) -> Option<Peer> {
    const LEADS: &[&str] =
        &["to", "from", "server", "peer", "addr", "with", "for", "->", "remote", "client", "dest"];
    if ["bind", "listen", "Listen"].iter().any(|own| text.contains(own)) {
        return None;
    }
    let tokens = text.split([' ', '=']).filter(|token| !token.is_empty());
    let led = |lead: &str| {
        LEADS.iter().any(|known| lead.trim_end_matches(':').eq_ignore_ascii_case(known))
    };
    // In `from A to B`, the first is this host.
    let mut named = tokens.clone().zip(tokens.skip(1)).filter(|(lead, _)| led(lead));
    let mut next = || named.find_map(|(lead, token)| Some((lead, address(token)?)));
    match (next()?, next()) {
        (("from", _), Some(("to", peer))) | ((_, peer), _) => Some(peer),
    }
}

/// `192.0.2.1:20049,` or Lustre's `192.0.2.1@o2ib`. NCCL's `192.0.2.1<40000>` is not RDMA's address.
fn address(token: &str) -> Option<Peer> {
    let token = token.split(['@', '%']).next().filter(|_| !token.contains('<'))?;
    let token = token.trim_matches(['(', ')', ',', '.', ';', '\'', '"']).trim_end_matches(':');
    let peer = match token.parse::<SocketAddr>() {
        Ok(endpoint) => Peer::from(endpoint),
        Err(_) => Peer::from(token.parse::<IpAddr>().ok()?),
    };
    peer.addr.is_some_and(|addr| !addr.is_multicast() && !addr.is_unspecified()).then_some(peer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_names_its_device_and_peer() {
        for (line, device, peer) in [
            (
                "rpcrdma: connection to 192.0.2.1:20049 on mlx4_0, memreg 5",
                "mlx4_0",
                "192.0.2.1:20049",
            ),
            ("mlx5_3/1: QP 77 error: local protection error", "mlx5_3/1", ""),
            ("infiniband fast: set down", "fast", ""),
            ("mlx5_0:dump_cqe:275:(pid 0): dump error cqe", "mlx5_0", ""),
            ("Timed out tx for 192.0.2.21@o2ib: 20 seconds", "", "192.0.2.21"),
            ("Got completion from peer ::ffff:192.0.2.7<4100> with error 12", "", ""),
            (
                "No route available from 192.0.2.1 to [2001:db8::2]:5555 (-101)",
                "",
                "[2001:db8::2]:5555",
            ),
            ("nvmet_rdma: binding CM ID to 192.0.2.10:4420 failed (-19)", "", ""),
            ("ib0: multicast join failed for ff12:401b:8000::ffff:ffff, status -22", "", ""),
        ] {
            let found = subject(line);
            assert_eq!(found.device.map(|it| it.to_string()).unwrap_or_default(), device, "{line}");
            assert_eq!(found.peer.map(|it| it.to_string()).unwrap_or_default(), peer, "{line}");
        }
    }
}
