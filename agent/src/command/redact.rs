//! `--redact`, for the commands that print a report.

use std::io;

use serde::Serialize;

use crate::model::Finding;
use crate::sink::redact::Redactor;
use crate::sink::report;
use crate::source::host;

#[derive(clap::Args)]
pub struct RedactFlag {
    /// Replace host names, addresses, GUIDs, users and paths, for sharing. Read the result before you send it
    #[arg(long)]
    redact: bool,
}

impl RedactFlag {
    pub fn redactor(&self) -> Option<Redactor> {
        let mut redactor = self.redact.then(Redactor::default)?;
        redactor.learn_host(&host::name());
        Some(redactor)
    }
}

/// Prints a report as JSON, or else `text`, which is made from the same data.
pub fn print(
    redactor: Option<Redactor>,
    findings: &[Finding],
    more: impl Serialize,
    text: Option<String>,
) -> io::Result<()> {
    let Some(mut redactor) = redactor else {
        return text.map_or_else(|| report::json(findings, more), |text| report::print(&text));
    };
    redactor.learn(&(findings, &more))?;
    match text {
        Some(text) => report::print(&redactor.text(&text)),
        None => report::json(&redactor.data(&findings.to_vec())?, redactor.json(&more)?),
    }
}
