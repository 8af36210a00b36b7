//! `rdmatrace explain`

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::Exit;
use super::redact::{self, RedactFlag};
use crate::diagnose::logs::{Explanation, LogDiagnosis};
use crate::model::fact::{Code, Fact, LogMessage};
use crate::model::{Cause, Device, Finding, Hypothesis, Severity, Subject, is_false};
use crate::sink::redact::Redactor;
use crate::sink::report;
use crate::sink::text::{Style, plain};
use crate::source::logs::{self, NOT_A_LOG, Summary, files};

#[derive(clap::Args)]
pub struct Args {
    /// Logs or pasted output, compressed or not, or folders and tar archives of them; with none, or for -, standard input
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
    #[command(flatten)]
    redact: RedactFlag,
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
        print(&explanation, None, None, json)?;
    } else {
        return explain(&args.files, args.redact.redactor(), json);
    }
    Ok(Exit::Healthy)
}

/// A file that cannot be read hides nothing that the others show, and is never taken for healthy.
fn explain(paths: &[PathBuf], mut redactor: Option<Redactor>, json: bool) -> anyhow::Result<Exit> {
    const PROGRESS_PAUSE: Duration = Duration::from_secs(5);
    let stdin = [PathBuf::from("-")];
    let paths = if paths.is_empty() { &stdin } else { paths };
    let mut diagnosis = LogDiagnosis::default();
    let mut total = Summary::default();
    let (mut read, mut unread, mut skipped, mut told) = (0, 0, 0, Instant::now());
    files::visit(paths, &mut |files::Log { name, is_member, content }| {
        diagnosis.begin((is_member || paths.len() > 1).then(|| name.to_owned()));
        redactor
            .iter_mut()
            .filter(|_| is_member || paths.len() > 1)
            .for_each(|it| it.learn_path(name));
        let mut observe = |message: LogMessage| {
            if let Some(redactor) = &mut redactor {
                message.context.host_names().for_each(|name| _ = redactor.learn_host(name));
            }
            diagnosis.observe(&message)
        };
        let summary = content.and_then(|input| logs::read_with_summary(input, &mut observe));
        match summary {
            // Among others, an empty file is a rank that printed nothing or a log just rotated.
            Ok(Summary { has_text: false, .. }) => skipped += 1,
            Ok(summary) => {
                total.lines += summary.lines;
                total.speaks_of_rdma |= summary.speaks_of_rdma;
                read += 1;
            }
            Err(error) if is_member && error.kind() == NOT_A_LOG => skipped += 1,
            Err(error) => {
                tracing::error!("{}", plain(&format!("cannot read {name}: {error}")));
                unread += 1;
            }
        }
        if is_member && told.elapsed() >= PROGRESS_PAUSE {
            tracing::info!("read {read} files");
            told = Instant::now();
        }
    });
    if read + unread == 0 {
        let names: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
        anyhow::bail!("cannot read {}: it is empty, or holds no text", names.join(", "));
    }
    if skipped > 0 {
        tracing::info!("empty or binary files that were passed over: {skipped}");
    }
    let explanation = diagnosis.finish();
    if read > 0 || !explanation.facts.is_empty() || !explanation.findings.is_empty() {
        print(&explanation, Some(&total).filter(|_| unread == 0), redactor, json)?;
    }
    Ok(match Exit::of(&explanation.findings) {
        Exit::Healthy | Exit::Warning if unread > 0 => Exit::Unknown,
        exit => exit,
    })
}

fn print(
    explanation: &Explanation,
    summary: Option<&Summary>,
    redactor: Option<Redactor>,
    json: bool,
) -> io::Result<()> {
    #[derive(Serialize)]
    struct More<'a> {
        facts: &'a [Fact],
        #[serde(skip_serializing_if = "is_false")]
        truncated: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        lines: Option<u64>,
        #[serde(skip_serializing_if = "is_false")]
        no_rdma_lines: bool,
    }
    let Explanation { findings, facts, truncated } = explanation;
    let lines = summary.map(|summary| summary.lines);
    let no_rdma_lines =
        findings.is_empty() && facts.is_empty() && summary.is_some_and(|it| !it.speaks_of_rdma);
    let verdict = match lines.filter(|_| findings.is_empty()) {
        Some(lines) => {
            let unit = if lines == 1 { "line" } else { "lines" };
            let caveat = " No line is about RDMA, so this says nothing of its health.";
            let caveat = if no_rdma_lines { caveat } else { "" };
            format!("No RDMA fault was recognised in {lines} {unit}.{caveat}\n")
        }
        None => report::findings(&Style::for_stdout(), findings),
    };
    let mut table: String =
        facts.iter().map(|fact| format!("{}\n", plain(&fact.to_string()))).collect();
    if *truncated {
        table += "More codes were stated than are listed.\n";
    }
    let gap = if verdict.is_empty() || table.is_empty() { "" } else { "\n" };
    let more = More { facts, truncated: *truncated, lines, no_rdma_lines };
    redact::print(redactor, findings, more, (!json).then(|| format!("{verdict}{gap}{table}")))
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
