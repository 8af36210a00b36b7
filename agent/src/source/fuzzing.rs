//! For the fuzzer: the parsers of short files in procfs, and of the network stack's netlink.

use super::{ethernet, hooks, neighbours, nfsd, process, setup};
use crate::model::Owner;

/// Gives the bytes to each parser. Returns how many read something.
pub fn host(bytes: &[u8]) -> usize {
    let text = &*String::from_utf8_lossy(bytes);
    let answers = ethernet::Answers { pause: Some(bytes.to_vec()), ieee: Some(bytes.to_vec()) };
    let read = [
        nfsd::parse(text).is_some(),
        process::add_cgroup(Owner::default(), text).cgroup.is_some(),
        !neighbours::silent_in(&[bytes.to_vec()]).is_empty(),
        answers.pauses().is_some(),
        answers.settings().is_some_and(|it| it.pauses_link),
    ];
    let others = hooks::fuzzing::procfs(text).into_iter().chain(setup::fuzzing::tables(bytes));
    read.into_iter().chain(others).filter(|&has_read| has_read).count()
}
