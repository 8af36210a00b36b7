//! For the fuzzer: the records of the kernel programs, and the files of procfs that the hooks need.

use std::net::Ipv6Addr;
use std::sync::LazyLock;

use rdmatrace_records::{Field, Sample};

use super::bytes::cast;
use super::decode::Decoder;
use super::format::Format;
use super::learning::Learner;
use super::{provider, route, symbols};

/// A tracepoint of each kind that is decoded in its own way, all with the fields of all.
static FORMATS: LazyLock<[(&str, Format); 3]> = LazyLock::new(|| {
    let fields = "\
        field:int status; offset:0; size:4; signed:1;
        field:int event; offset:4; size:4; signed:1;
        field:__data_loc char[] addr; offset:8; size:4; signed:0;
        field:__data_loc char[] port; offset:12; size:4; signed:0;
        field:__data_loc char[] device; offset:16; size:4; signed:0;
        field:unsigned char srcaddr[28]; offset:20; size:28; signed:0;
        field:unsigned char dstaddr[28]; offset:48; size:28; signed:0;";
    ["cm_event_handler", "xprtrdma_connect", "svcrdma_accept_err"]
        .map(|name| (name, Format::parse(fields)))
});

pub fn record(bytes: &[u8]) -> bool {
    let mut decoder = Decoder::default();
    cast(bytes).and_then(|source| decoder.over_limit(&source, 1));
    decoder.decode(bytes, &*FORMATS).is_some()
}

/// A sample of a module without BTF, from which layouts are learnt.
pub fn sample(bytes: &[u8]) -> bool {
    let mut learner = Learner::default();
    cast::<Sample>(bytes).map(|sample| learner.take(&sample));
    learner.offset(Field::DeviceName).is_some()
}

/// As the ARP table, a process's mappings, and the list of the kernel's symbols.
pub fn procfs(text: &str) -> [bool; 3] {
    const GID: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0x5054, 0xff, 0xfe00, 2);
    [
        route::neighbour(GID, text).is_some(),
        provider::locate(1, 0x1800, text).is_some(),
        symbols::compiled_name(text, "cm_issue_rej").is_some(),
    ]
}
