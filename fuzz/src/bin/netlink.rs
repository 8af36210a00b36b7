//! Any bytes as a page of RDMA netlink's answer, and as the attributes of one message.
#![no_main]

use rdmatrace::model;

/// The included files look for it here.
mod source {
    pub(crate) use crate::netlink;
}

#[allow(dead_code)]
#[path = "../../../agent/src/source/nldev/decode.rs"]
mod decode;
#[path = "../../../agent/src/source/nldev/mlx5.rs"]
mod mlx5;
#[allow(dead_code)]
#[path = "../../../agent/src/source/netlink.rs"]
mod netlink;

libfuzzer_sys::fuzz_target!(|page: &[u8]| {
    let messages = netlink::messages(page).filter_map(|message| match message {
        netlink::Message::Attributes(attributes) => Some(attributes),
        netlink::Message::End(_) => None,
    });
    for attributes in messages.chain([page]) {
        decode::device(attributes);
        decode::qp(attributes);
        decode::counters(attributes);
        decode::is_smi(attributes);
        mlx5::peer(
            decode::raw(attributes).unwrap_or(attributes),
            0,
            0,
            page.len().is_multiple_of(2),
        );
        assert!(
            decode::qps(attributes).len() + decode::connections(attributes).len() <= page.len()
        );
    }
});
