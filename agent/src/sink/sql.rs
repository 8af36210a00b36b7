//! The SQL that answers questions about a fleet's logs.

use crate::model::Cause;

/// For the logs in `folder` and below it.
pub fn for_duckdb(folder: &str) -> String {
    let causes = |is_wanted: fn(Cause) -> bool| {
        let wanted = Cause::ALL.iter().filter(|&&cause| is_wanted(cause));
        Vec::from_iter(wanted.map(|cause| format!("'{cause}'"))).join(", ")
    };
    include_str!("fleet.sql")
        .replace("@PEER_CAUSES@", &causes(Cause::blames_the_peer))
        .replace("@PORT_CAUSES@", &causes(Cause::cuts_a_port_off))
        .replace("@FILES@", &format!("'{}/**/*.jsonl*'", literal(folder.trim_end_matches('/'))))
}

/// A path as part of a quoted glob.
fn literal(path: &str) -> String {
    let escaped = |letter| match letter {
        '\'' => "''".into(),
        '*' | '?' | '[' => format!("[{letter}]"),
        _ => letter.to_string(),
    };
    path.chars().map(escaped).collect()
}
