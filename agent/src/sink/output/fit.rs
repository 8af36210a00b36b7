//! Keeps every line under the documented limit of 16 KiB.

use std::borrow::Cow;

use serde_json::Value;

use crate::model::{CoverageReport, Entry, Event, LINE_LIMIT, Resolved};

/// What is left of a line beside `schema`, `seq`, `run` and `host`.
const ROOM: usize = LINE_LIMIT - 1024;

/// An incident's line names this many mounts. They are cut only here, so that filters see them all.
const MOUNT_LIMIT: usize = 16;

/// The most items of a list and bytes of a text, tried in turn.
const CUTS: [(usize, usize); 6] = [(64, 4096), (32, 1024), (16, 512), (8, 256), (4, 128), (1, 64)];

/// `entry` as one or more entries that each fit a line, with the length of their JSON.
pub fn fit(entry: &Entry) -> Vec<(Entry, usize)> {
    let entry = &*with_few_mounts(entry);
    if let Some(bytes) = fitting(entry) {
        return vec![(entry.clone(), bytes)];
    }
    match &entry.event {
        // Split rather than cut, so that every hook is reported.
        Event::AgentCoverage(report) if report.hooks.len() > 1 => {
            let part = |hooks: &[_]| {
                let report = CoverageReport { hooks: hooks.to_vec(), ..report.clone() };
                fit(&Entry { event: Event::AgentCoverage(report), ..entry.clone() })
            };
            report.hooks.chunks(report.hooks.len().div_ceil(2)).flat_map(part).collect()
        }
        _ => shortened(entry).into_iter().collect(),
    }
}

pub(crate) fn with_few_mounts(entry: &Entry) -> Cow<'_, Entry> {
    if entry.subject.mounts.len() <= MOUNT_LIMIT {
        return Cow::Borrowed(entry);
    }
    let mut entry = entry.clone();
    if let Event::IncidentOpened(verdict)
    | Event::IncidentUpdated(verdict)
    | Event::IncidentResolved(Resolved { verdict, .. }) = &mut entry.event
    {
        verdict.truncated = true;
        entry.subject.mounts.truncate(MOUNT_LIMIT);
    }
    Cow::Owned(entry)
}

fn fitting(entry: &Entry) -> Option<usize> {
    serde_json::to_vec(entry).ok().map(|json| json.len()).filter(|&bytes| bytes <= ROOM)
}

fn shortened(entry: &Entry) -> Option<(Entry, usize)> {
    let mut json = serde_json::to_value(entry).ok()?;
    CUTS.into_iter().find_map(|(items, bytes)| {
        cut(&mut json, items, bytes);
        let entry = serde_json::from_value(json.clone()).ok()?;
        fitting(&entry).map(|bytes| (entry, bytes))
    })
}

/// Returns whether `value` is a list that was cut.
fn cut(value: &mut Value, most_items: usize, most_bytes: usize) -> bool {
    match value {
        Value::String(text) if text.len() > most_bytes => {
            text.truncate(text.floor_char_boundary(most_bytes));
            text.push('…');
        }
        Value::Array(items) => {
            let too_long = items.len() > most_items;
            items.truncate(most_items);
            items.iter_mut().for_each(|item| _ = cut(item, most_items, most_bytes));
            return too_long;
        }
        Value::Object(fields) => {
            let mut truncated = false;
            for value in fields.values_mut() {
                truncated |= cut(value, most_items, most_bytes);
            }
            if truncated {
                fields.insert("truncated".to_owned(), true.into());
            }
        }
        _ => {}
    }
    false
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::samples::{entry, incident};
    use super::*;
    use crate::model::{Line, Origin};

    fn fitted(entry: &Entry) -> Vec<Entry> {
        let origin = Origin { run: "r".repeat(64), host: "\u{1}".repeat(64) };
        let parts: Vec<Entry> = fit(entry).into_iter().map(|(part, _)| part).collect();
        for part in &parts {
            assert!(
                serde_json::to_vec(&Line::new(u64::MAX, &origin, part)).unwrap().len() + 1
                    < LINE_LIMIT
            );
        }
        parts
    }

    #[test]
    fn a_short_line_is_left_alone() {
        assert_eq!(fitted(&incident()), [incident()]);
    }

    #[test]
    fn a_long_incident_is_cut_and_says_so() {
        for text in ["é".repeat(40), "é".repeat(3000), "\u{1}".repeat(4000)] {
            let owner = json!({"comm": text, "cgroup": text, "module": text, "pod": text});
            let fields = json!({
                "message": text, "mounts": vec![&text; 300], "next_steps": vec![&text; 5], "owner": owner,
                "evidence": vec![json!({"type": "kernel.log", "message": text}); 20],
            });
            let parts = fitted(&entry("incident.resolved", fields));
            assert_eq!(parts.len(), 1);
            assert!(
                parts[0].event.verdict().unwrap().truncated && !parts[0].subject.mounts.is_empty()
            );
        }
    }

    #[test]
    fn a_long_coverage_report_is_split_and_loses_no_hook() {
        let hook = json!({"name": "hook", "coverage": "failed", "reason": "why ".repeat(100)});
        let hooks =
            |part: &Entry| serde_json::to_value(part).unwrap()["hooks"].as_array().unwrap().len();
        let parts = fitted(&entry("agent.coverage", json!({"hooks": vec![hook; 101]})));
        assert_eq!(parts.iter().map(hooks).sum::<usize>(), 101);
    }
}
