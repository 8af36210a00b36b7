//! A probe's stages as a checklist, and several peers as a table.

use std::time::Duration;

use super::text::{Style, plain};
use crate::model::probe::{Aspect, End, Ends, Report, Stage, StageOutcome, Step, brief};
use crate::model::{Finding, Severity};

/// A heading, a line for each stage, and the two ends if they were compared.
pub fn stages(style: &Style, report: &Report) -> String {
    let device = report.stages.iter().find_map(|stage| stage.device.as_ref());
    let heading = match (report.peer, device) {
        (Some(peer), Some(device)) => format!("{peer} via {device}"),
        (Some(peer), None) => peer.to_string(),
        (None, Some(device)) => device.name.to_string(),
        (None, None) => "This host".into(),
    };
    let lines: String = report.stages.iter().map(|stage| line(style, stage)).collect();
    let ends = report.ends.as_ref().map(|ends| side_by_side(style, ends)).unwrap_or_default();
    format!("{}\n{lines}{ends}", plain(&heading))
}

fn line(style: &Style, stage: &Stage) -> String {
    let mark = match stage.outcome {
        StageOutcome::Ok => style.paint(Severity::Info, "ok     "),
        StageOutcome::Failed => style.paint(Severity::Error, "FAILED "),
        StageOutcome::Skipped => "skipped".into(),
    };
    let time = stage.duration_us.map(Duration::from_micros).map(brief).unwrap_or_default();
    format!("  {mark}  {:16}  {time:>8}  {}\n", stage.name.to_string(), plain(&stage.message))
}

fn side_by_side(style: &Style, ends: &Ends) -> String {
    let row = |label: &str, value: &dyn Fn(&End) -> Option<String>, remark: String| {
        let [here, there] = [&ends.here, &ends.there].map(|end| value(end).unwrap_or("-".into()));
        ([format!("  {label}"), here, there], remark)
    };
    let mut rows = vec![
        ([String::new(), "here".into(), "peer".into()], String::new()),
        row("device", &|end| Some(end.device.to_string()), String::new()),
        row("GID", &|end| Some(end.gid.to_string()), String::new()),
    ];
    if ends.here.lid.or(ends.there.lid).is_some() {
        rows.push(row("LID", &|end| Some(end.lid?.to_string()), String::new()));
    }
    rows.extend(Aspect::ALL.map(|aspect| {
        let remark = match aspect {
            _ if !ends.mismatches.contains(&aspect) => String::new(),
            Aspect::Firmware => "differs".into(),
            _ => style.paint(Severity::Error, "MISMATCH"),
        };
        row(aspect.label(), &|end| aspect.of(end), remark)
    }));
    format!("\n{}", columns(&rows))
}

/// A row for each peer. `verdict` gives a report's first finding, and whether it could tell.
pub fn table(
    style: &Style,
    reports: &[Report],
    verdict: impl Fn(&Report) -> (Option<Finding>, bool),
) -> String {
    let heading = (
        ["PEER", "DEVICE", "IP", "PATH", "SERVICE", "DATA", "P50"].map(String::from),
        "VERDICT".into(),
    );
    let row = |report: &Report| {
        let device = report.stages.iter().find_map(|stage| stage.device.as_ref());
        let latency = report.stage(Step::Latency).and_then(|stage| stage.latency);
        let cells = [
            report.peer.unwrap_or_default().to_string(),
            device.map_or("-".into(), ToString::to_string),
            span(report, Step::Ip, Step::Ip),
            span(report, Step::Provider, Step::Reject),
            span(report, Step::Service, Step::NfsNull),
            span(report, Step::CmConnect, Step::Bandwidth),
            latency.map_or("-".into(), |latency| brief(Duration::from_nanos(latency.p50_ns))),
        ];
        let verdict = match verdict(report) {
            (Some(finding), _) => style.paint(finding.severity, finding.verdict.cause.id()),
            (None, true) => style.paint(Severity::Info, "healthy"),
            (None, false) => style.paint(Severity::Warning, "could not tell"),
        };
        (cells, verdict)
    };
    columns(&Vec::from_iter([heading].into_iter().chain(reports.iter().map(row))))
}

/// One cell for the stages from `first` to `last`: where they stopped, if they did.
fn span(report: &Report, first: Step, last: Step) -> String {
    let stages = || report.stages.iter().filter(|stage| (first..=last).contains(&stage.name));
    match stages().find(|stage| stage.outcome == StageOutcome::Failed) {
        Some(_) if first == last => "FAILED".into(),
        Some(stage) => format!("FAILED at {}", stage.name),
        None if stages().any(|stage| stage.outcome == StageOutcome::Ok) => "ok".into(),
        None => "-".into(),
    }
}

/// Aligns plain cells. Each row ends with a remark, which may be painted.
fn columns<const N: usize>(rows: &[([String; N], String)]) -> String {
    let width = |column: usize| {
        rows.iter().map(|(cells, _)| plain(&cells[column]).chars().count()).max().unwrap_or(0)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |(cells, remark): &([String; N], String)| {
        let padded =
            cells.iter().zip(widths).map(|(cell, width)| format!("{:width$}  ", plain(cell)));
        (padded.collect::<String>() + remark).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_stand_side_by_side_and_the_peers_words_stay_text() {
        let there = End { mtu: 1024, firmware: Some("1\x1b[2J".into()), ..End::sample() };
        let (here, mismatches) = (End::sample(), End::sample().mismatches(&there));
        let ends = Ends { peer: Default::default(), here, there, mismatches };
        let text = side_by_side(&Style::bare(), &ends);
        assert!(
            text.contains("  MTU         4096              1024              MISMATCH\n"),
            "{text}"
        );
        assert!(
            text.contains("  firmware    22.39.1002        1\\u{1b}[2J        differs\n"),
            "{text}"
        );
    }
}
