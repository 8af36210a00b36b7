//! A post-mortem as text: the chains first, so that the verdict stays on the screen.

use std::fmt::Write;

use crate::model::recording::{Chain, Health, Postmortem};
use crate::model::{Finding, Severity};
use crate::sink::report;
use crate::sink::text::{Style, plain};

/// With more chains than this, a healthy one gets a single line.
const FEW_CHAINS: usize = 3;
const FINDING_LIMIT: usize = 20;

pub fn text(style: &Style, postmortem: &Postmortem) -> String {
    let Postmortem { findings, summary, chains, unseen, .. } = postmortem;
    let mut text = String::new();
    for one in chains {
        let is_healthy =
            one.links.iter().all(|link| matches!(link.health, Health::Ok | Health::Note));
        text += &match is_healthy && chains.len() > FEW_CHAINS {
            true => format!("{}: ok\n", plain(&one.title)),
            false => chain(style, one),
        };
        text += "\n";
    }
    for gap in unseen {
        let _ = writeln!(text, "Not seen: {}", plain(gap));
    }
    if !unseen.is_empty() {
        text += "\n";
    }
    // The chains above already show this evidence.
    let mut shown: Vec<Finding> = findings.iter().take(FINDING_LIMIT).cloned().collect();
    for finding in &mut shown {
        finding.verdict.evidence.retain(|seen| !seen.kind.starts_with("postmortem."));
    }
    text += &report::findings(style, &shown);
    let _ = match findings.len() {
        0 => writeln!(text, "{}", plain(summary)),
        1..=FINDING_LIMIT => Ok(()),
        all => writeln!(text, "\nAnd {} more: see --json, or replay.", all - FINDING_LIMIT),
    };
    text
}

fn chain(style: &Style, chain: &Chain) -> String {
    let mut text = format!("{}\n", plain(&chain.title));
    let mut above = None;
    for link in &chain.links {
        let mark = match link.health {
            Health::Ok => style.paint(Severity::Info, "ok "),
            Health::Bad => style.paint(Severity::Critical, "BAD"),
            Health::Unknown => style.paint(Severity::Warning, "?  "),
            Health::Note => "   ".to_owned(),
        };
        let is_new = above.replace(link.layer) != Some(link.layer);
        let layer = if is_new { link.layer.to_string() } else { String::new() };
        let _ = writeln!(text, "  {layer:11}{mark}  {}", plain(&link.message));
    }
    text
}
