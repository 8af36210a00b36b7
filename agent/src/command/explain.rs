//! `rdmatrace explain`

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Exit;
use crate::diagnose::logs::{Explanation, LogDiagnosis};
use crate::model::fact::{Code, Fact};
use crate::model::{Cause, Device, Finding, Hypothesis, Severity, Subject, is_false};
use crate::sink::report;
use crate::sink::text::{Style, plain};
use crate::source::logs::{self, progress::Progress};

#[derive(clap::Args)]
pub struct Args {
    /// Logs or pasted output, as text or gzip; with none, or for -, standard input
    #[arg(value_name = "FILE", conflicts_with_all = ["code", "cause"])]
    files: Vec<PathBuf>,
    /// Look up a code, by number or name. KIND is status, vendor, cm, reject, errno, async or port
    #[arg(long, value_name = "KIND=VALUE", conflicts_with = "cause")]
    code: Vec<Code>,
    /// The driver whose vendor code is looked up, such as mlx5 or efa
    #[arg(long, value_name = "NAME", requires = "code")]
    driver: Option<String>,
    /// Look up a cause, such as flush-only
    #[arg(long, value_name = "ID")]
    cause: Option<Cause>,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<Exit> {
    if let Some(cause) = args.cause {
        print_cause(cause, json)?;
    } else if !args.code.is_empty() {
        let device = args
            .driver
            .map(|name| Device { driver: Some(name.as_str().into()), ..Device::new(&name, None) });
        let explanation =
            LogDiagnosis::look_up(&args.code, Subject { device, ..Subject::default() });
        print(&explanation, None, json)?;
    } else {
        return explain(&args.files, json);
    }
    Ok(Exit::Healthy)
}

/// A file that cannot be read hides nothing that the others show, and is never taken for healthy.
fn explain(files: &[PathBuf], json: bool) -> anyhow::Result<Exit> {
    let stdin = [PathBuf::from("-")];
    let files = if files.is_empty() { &stdin } else { files };
    let mut diagnosis = LogDiagnosis::default();
    let (mut lines, mut unread) = (0, 0);
    for path in files {
        diagnosis.begin((files.len() > 1).then(|| path.display().to_string()));
        match open(path).and_then(|input| logs::read(input, |message| diagnosis.observe(&message)))
        {
            Ok(count) => lines += count,
            Err(error) => {
                tracing::error!("{}", plain(&format!("cannot read {}: {error}", path.display())));
                unread += 1;
            }
        }
    }
    let explanation = diagnosis.finish();
    if unread < files.len() || !explanation.facts.is_empty() || !explanation.findings.is_empty() {
        print(&explanation, Some(lines).filter(|_| unread == 0), json)?;
    }
    Ok(match Exit::of(&explanation.findings) {
        Exit::Healthy | Exit::Warning if unread > 0 => Exit::Unknown,
        exit => exit,
    })
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    if path != Path::new("-") {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        return Ok(Box::new(Progress::new(file, Some(size).filter(|&size| size > 0))));
    }
    if io::stdin().is_terminal() {
        tracing::info!("paste the log, then press Ctrl-D");
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(Progress::new(io::stdin().lock(), None)))
}

fn print(explanation: &Explanation, lines: Option<u64>, json: bool) -> io::Result<()> {
    #[derive(Serialize)]
    struct More<'a> {
        facts: &'a [Fact],
        #[serde(skip_serializing_if = "is_false")]
        truncated: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        lines: Option<u64>,
    }
    let Explanation { findings, facts, truncated } = explanation;
    if json {
        return report::json(findings, More { facts, truncated: *truncated, lines });
    }
    let verdict = match lines {
        Some(1) if findings.is_empty() => "No RDMA fault was recognised in 1 line.\n".to_owned(),
        Some(lines) if findings.is_empty() => {
            format!("No RDMA fault was recognised in {lines} lines.\n")
        }
        _ => report::findings(&Style::for_stdout(), findings),
    };
    let mut table: String =
        facts.iter().map(|fact| format!("{}\n", plain(&fact.to_string()))).collect();
    if *truncated {
        table += "More codes were stated than are listed.\n";
    }
    let gap = if verdict.is_empty() || table.is_empty() { "" } else { "\n" };
    report::print(&format!("{verdict}{gap}{table}"))
}

fn print_cause(cause: Cause, json: bool) -> io::Result<()> {
    let article = cause.article();
    let finding = Finding::new(
        Severity::Info,
        Hypothesis::confirmed(cause),
        article.meaning,
        Subject::default(),
    );
    if json {
        let more =
            serde_json::json!({"facts": [], "family": article.family, "reasons": article.reasons});
        return report::json(&[finding], more);
    }
    report::print(&format!(
        "{cause} ({})\n  {}\n  Usual reasons: {}\n  Next: {}\n",
        article.family,
        article.meaning,
        article.reasons,
        finding.verdict.next_steps.join("\n        ")
    ))
}
