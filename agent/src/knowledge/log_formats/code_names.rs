//! The standard names and strings of codes, in any software's lines.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};

use crate::knowledge::log_words::words;
use crate::model::fact::Code;
use crate::model::{AsyncEvent, CmEvent, Errno, PortState, RejectReason, WcStatus};

/// By code: the kernel's string, then rdma-core's and others' where they differ.
/// A `!` marks those that nothing but RDMA says.
const STATUSES: &[&str] = &[
    "",
    "local length error",
    "!local qp operation error|!local qp operation err|!local qp operation",
    "!local ee context operation error",
    "!local protection error|local protection",
    "!wr flushed|!work request flushed|!work request flush error|!wr flush error|flush error",
    "!memory bind operation error|!memory management operation error|!memory window bind error",
    "bad response error",
    "local access error",
    "!remote invalid request error|!remote invalid request|invalid request error",
    "remote access error",
    "remote operation error",
    "!transport retry counter exceeded|!transport retry count exceeded|retry exceeded error|retries exceeded error|retry counter exceeded",
    "!rnr retry counter exceeded|!rnr retry count exceeded|!rnr retry exceeded|!receive-no-ready retry count exceeded|!receiver not ready retry exceeded",
    "!local rdd violation error",
    "!remote invalid rd request",
    "operation aborted|aborted error|remote side aborted",
    "!invalid ee context number",
    "!invalid ee context state",
    "fatal error",
    "response timeout error",
    "general error",
];

const ASYNC_EVENTS: &[&str] = &[
    "cq error",
    "!qp fatal error|!local work queue catastrophic error",
    "!qp request error|!invalid request local work queue error",
    "!qp access error|!local access violation work queue error",
    "communication established",
    "send queue drained",
    "path migration successful|path migrated",
    "path migration error|path migration request error",
    "device fatal error|!local catastrophic error",
    "port active",
    "port error",
    "lid change",
    "p_key change",
    "sm change",
    "srq error|!srq catastrophic error",
    "!srq limit reached",
    "!last wqe reached",
    "client reregister|client reregistration",
    "gid changed|gid table change|gid table changed",
    "wq fatal",
];

/// The kernel's strings for these are not their names with spaces.
const OTHERS: &[(&str, Code)] = &[
    ("address error", Code::Cm(CmEvent::ADDR_ERROR)),
    ("address change", Code::Cm(CmEvent::ADDR_CHANGE)),
    ("stale connection", Code::Reject(RejectReason::STALE_CONN)),
    ("vendor option is not supported", Code::Reject(RejectReason::VENDOR_OPTION_NOT_SUPPORTED)),
    ("!port_down (1)", Code::Port(PortState::DOWN)),
    ("!port_init (2)", Code::Port(PortState::INIT)),
    ("!port_armed (3)", Code::Port(PortState::ARMED)),
    ("!port_active (4)", Code::Port(PortState::ACTIVE)),
];

const ASYNC_LEADS: &[&str] = &["async event", "async error"];

struct Name {
    text: String,
    value: Code,
    /// It needs no context.
    distinct: bool,
}

static NAMES: LazyLock<Vec<Name>> = LazyLock::new(|| {
    let mut names: Vec<(String, Code)> =
        OTHERS.iter().map(|&(text, value)| (text.into(), value)).collect();
    let statuses = (0..).map(|code| Code::Status(WcStatus(code))).zip(STATUSES);
    let events = (0..).map(|code| Code::Async(AsyncEvent(code))).zip(ASYNC_EVENTS);
    for (value, strings) in statuses.chain(events).filter(|(_, strings)| !strings.is_empty()) {
        names.extend(strings.split('|').map(|text| (text.into(), value)));
    }
    let mut constants = |prefixes: &[&str], value: Code| {
        let name = value.parts().2.unwrap_or_default().to_ascii_lowercase();
        names.extend(prefixes.iter().map(|prefix| (format!("{prefix}{name}"), value)));
        match value {
            Code::Cm(_) | Code::Reject(_) => names.push((name.replace('_', " "), value)),
            Code::Errno(errno) => names.push((errno.meaning().to_ascii_lowercase(), value)),
            _ => {}
        }
    };
    for &status in WcStatus::KNOWN {
        let vague =
            [WcStatus::SUCCESS, WcStatus::FATAL_ERR, WcStatus::GENERAL_ERR].contains(&status);
        constants(&["!wc_", if vague { "" } else { "!" }], Code::Status(status));
    }
    CmEvent::KNOWN.iter().for_each(|&it| constants(&["!cm_event_", ""], Code::Cm(it)));
    RejectReason::KNOWN.iter().for_each(|&it| constants(&["!cm_rej_", ""], Code::Reject(it)));
    AsyncEvent::KNOWN
        .iter()
        .for_each(|&it| constants(&["!ibv_event_", "!ib_event_", ""], Code::Async(it)));
    PortState::KNOWN.iter().for_each(|&it| constants(&["!ibv_port_", "!ib_port_"], Code::Port(it)));
    Errno::KNOWN.iter().for_each(|&it| constants(&[""], Code::Errno(it)));
    let name = |(text, value): (String, Code)| Name {
        distinct: text.starts_with('!'),
        text: text.trim_start_matches('!').into(),
        value,
    };
    names.into_iter().map(name).collect()
});

/// Texts of which a message holds one if it names a code and has no word of RDMA's.
pub fn keywords() -> impl Iterator<Item = String> {
    let of_names = NAMES.iter().filter_map(|name| match name.value {
        _ if name.distinct => Some(name.text.clone()),
        Code::Status(status) if !needs_rdma_word(status) => Some(name.text.clone()),
        Code::Cm(event) => Some(format!("{} ({}): status", name.text, event.0)),
        _ => None,
    });
    of_names.chain(ASYNC_LEADS.iter().map(|&lead| lead.to_owned()))
}

/// Its string is too common to count beside its number alone.
fn needs_rdma_word(status: WcStatus) -> bool {
    use WcStatus as S;
    matches!(
        status,
        S::FATAL_ERR | S::GENERAL_ERR | S::SUCCESS | S::REM_ABORT_ERR | S::WR_FLUSH_ERR
    )
}

/// The status that has this string.
pub fn status_called(text: &str) -> Option<WcStatus> {
    NAMES.iter().find_map(|name| match name.value {
        Code::Status(status) if name.text == text => Some(status),
        _ => None,
    })
}

/// The codes that a message names. Whether an error number is RDMA's is left to the caller.
/// `is_of_rdma` tells whether the text around an offset is about RDMA.
pub fn find(
    text: &str,
    lower: &str,
    is_of_rdma: impl Fn(usize) -> bool,
) -> Vec<(Range<usize>, Code)> {
    static SEARCH: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
        let texts = NAMES.iter().map(|name| &name.text);
        AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(texts).ok()
    });
    let found = SEARCH.iter().flat_map(|search| search.find_iter(lower));
    found
        .filter_map(|found| Some((found.range(), NAMES.get(found.pattern().as_usize())?)))
        .filter(|(span, name)| is_meant(name, text, lower, span.clone(), || is_of_rdma(span.start)))
        .map(|(span, name)| (span, name.value))
        .collect()
}

/// Whether the words at `span` stand for the code here.
fn is_meant(
    name: &Name,
    text: &str,
    lower: &str,
    span: Range<usize>,
    of_rdma: impl Fn() -> bool,
) -> bool {
    let before = &lower[lower.floor_char_boundary(span.start.saturating_sub(80))..span.start];
    let after = &lower[span.end..lower.floor_char_boundary(span.end + 24)];
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let in_constant = before.ends_with('_') && name.distinct;
    if (before.ends_with(in_word) && !in_constant)
        || after.starts_with(in_word)
        || is_not_stated(before)
    {
        return false;
    }
    let numbered = is_numbered(before, after, name.value.parts().1);
    let led_by = |leads: &[&str]| leads.iter().any(|lead| before.contains(lead));
    let is_phrase = name.text.contains([' ', '_']);
    match name.value {
        _ if name.distinct => true,
        Code::Status(WcStatus::FATAL_ERR | WcStatus::GENERAL_ERR | WcStatus::SUCCESS) => {
            numbered && of_rdma()
        }
        Code::Status(WcStatus::REM_ABORT_ERR | WcStatus::WR_FLUSH_ERR) => {
            (numbered || led_by(&["status", "completion"])) && of_rdma()
        }
        Code::Status(_) => numbered || led_by(&["completion", "wc", "work request"]) || of_rdma(),
        Code::Async(_) => led_by(ASYNC_LEADS) || ((numbered || led_by(&["event"])) && of_rdma()),
        Code::Cm(_) => {
            let is_event = words(before).last().is_some_and(|(_, word)| word == "event")
                || after.starts_with(" event");
            (numbered && after.contains("): status")) || ((numbered || is_event) && of_rdma())
        }
        Code::Reject(_) => led_by(&["rej"]) && (numbered || is_phrase) && of_rdma(),
        Code::Errno(_) => is_phrase || !text[span].contains(char::is_lowercase),
        Code::Vendor(_) | Code::Port(_) => false,
    }
}

/// Pasted source code, and what a program hoped for.
fn is_not_stated(before: &str) -> bool {
    let lead = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    ["case ", "== ", "!= ", " expected "].iter().any(|it| lead.ends_with(it)) || lead == "expected "
}

/// Whether the code's own number stands beside its name: `name (12)`, `12 (name)`, `(12): name`.
fn is_numbered(before: &str, after: &str, code: u32) -> bool {
    let is_code =
        |word: Option<(usize, &str)>| word.is_some_and(|(_, word)| word.parse() == Ok(code));
    let after = after.strip_prefix(" error").unwrap_or(after).trim_start();
    let following = after.strip_prefix('(').or(after.strip_prefix("status number "));
    let preceding =
        before.trim_end().trim_end_matches("message:").trim_end().strip_suffix(['(', ':', ',']);
    following.is_some_and(|it| is_code(words(it).next()))
        || preceding.is_some_and(|it| is_code(words(it).last()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(line: &str) -> Vec<Code> {
        let lower = line.to_ascii_lowercase();
        find(line, &lower, |_| lower.contains("rdma")).into_iter().map(|(_, code)| code).collect()
    }

    #[test]
    fn every_string_is_known_beside_its_number() {
        for name in NAMES.iter().filter(|name| !matches!(name.value, Code::Errno(_))) {
            let line = format!("app: rdma rej: {} ({})", name.text, name.value.parts().1);
            assert_eq!(values(&line), [name.value], "{line}");
        }
    }

    #[test]
    fn common_words_need_rdma_beside_them() {
        for line in [
            "vpn: remote access error",
            "rdma: fatal error, giving up",
            "serial: port error (10)",
            "mail rejected (8)",
            "rdma: eio",
            "case RDMA_CM_EVENT_REJECTED:",
            "mlx5_0 req_remote_access_errors 0",
        ] {
            assert_eq!(values(line), [], "{line}");
        }
    }
}
