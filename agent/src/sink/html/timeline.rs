//! Lays out the lanes and counters on one time axis, for `timeline.html`.

use std::collections::BTreeMap;

use super::axis::{Axis, Span};
use super::lanes::{Host, Kind, LaneKey, Mark};
use crate::model::probe::brief;
use crate::model::recording::{Incident, IncidentHistory, Load, LoadHistory, Run};
use crate::model::{load_in_words, per_second, scaled};
use crate::sink::text::Style;

const HOST_LIMIT: usize = 24;
/// In percent of the axis. Marks closer than this would cover each other.
const MARK_WIDTH: f64 = 2.2;
const COLUMN_WIDTH: f64 = 0.8;
/// Incidents that overlap in a lane are stacked this high. Further ones share a bar.
const LEVEL_LIMIT: usize = 3;

pub struct Timeline<'a> {
    pub axis: Axis,
    /// Each labelled time, and its position.
    pub ticks: Vec<(f64, String)>,
    pub rows: Vec<Row<'a>>,
    pub counters: Vec<CounterRow<'a>>,
    pub loads: Vec<LoadRow<'a>>,
    pub hidden_hosts: usize,
}

/// A lane as it is drawn.
pub struct Row<'a> {
    pub kind: Kind,
    pub label: String,
    pub owners: String,
    pub runs: Vec<(Span, &'a Run)>,
    pub bars: Vec<Bar<'a>>,
    pub marks: Vec<(f64, Mark)>,
}

impl Row<'_> {
    pub fn levels(&self) -> usize {
        self.bars.iter().map(|bar| bar.level + 1).max().unwrap_or(0)
    }
}

/// Incidents that are drawn as one.
pub struct Bar<'a> {
    pub level: usize,
    pub span: Span,
    pub worst: &'a Incident,
    pub count: usize,
}

pub struct CounterRow<'a> {
    pub host: &'a str,
    pub port: &'a str,
    pub name: &'a str,
    pub total: u64,
    pub highest: u64,
    pub columns: Vec<(f64, Mark)>,
}

/// A mount's latency or throughput.
pub struct LoadRow<'a> {
    pub host: &'a str,
    pub mount: &'a str,
    pub title: String,
    /// The position, the height in percent, and the figures.
    pub columns: Vec<(f64, f64, String)>,
}

impl<'a> Timeline<'a> {
    pub fn new(
        hosts: &'a BTreeMap<String, Host>,
        history: &'a IncidentHistory,
        style: &Style,
    ) -> Self {
        let mut incidents: BTreeMap<&str, Vec<&Incident>> = BTreeMap::new();
        for incident in &history.incidents {
            incidents.entry(&history.run_of(incident).origin.host).or_default().push(incident);
        }
        let mut hosts: Vec<(&String, &Host)> = hosts.iter().collect();
        hosts.sort_by_key(|(name, _)| !incidents.contains_key(name.as_str()));
        let hidden_hosts = hosts.split_off(hosts.len().min(HOST_LIMIT)).len();

        let lanes = hosts.iter().flat_map(|(_, host)| host.lanes.values());
        let times = (lanes.flat_map(|lane| lane.notable.iter()).map(|mark| mark.first))
            .chain(history.incidents.iter().flat_map(|one| [one.opened, history.end_of(one)]))
            .chain(history.runs.iter().flat_map(|run| [run.first, run.last]));
        let axis = Axis::new(times);

        let ticks = axis.ticks();
        let day = |tick: Option<&_>| tick.map(|&tick| style.time(tick, "%F"));
        let format = if day(ticks.first()) == day(ticks.last()) { "%T" } else { "%m-%d %R" };
        let ticks = ticks.iter().map(|&at| (axis.position(at), style.time(at, format))).collect();

        let mut timeline =
            Self { axis, ticks, rows: vec![], counters: vec![], loads: vec![], hidden_hosts };
        history
            .loads
            .iter()
            .for_each(|((host, mount), loads)| timeline.add_loads(host, mount, loads));
        for (name, host) in hosts {
            let incidents = incidents.remove(name.as_str()).unwrap_or_default();
            timeline.add_lanes(name, host, history, &incidents);
            timeline.add_counters(name, host);
        }
        timeline
    }

    fn add_lanes(
        &mut self,
        name: &str,
        host: &Host,
        history: &'a IncidentHistory,
        all: &[&'a Incident],
    ) {
        let own: LaneKey = (Kind::Host, String::new());
        let mut by_lane: BTreeMap<LaneKey, Vec<&Incident>> =
            host.lanes.keys().chain([&own]).map(|key| (key.clone(), Vec::new())).collect();
        for incident in all {
            for key in host.lanes_of(&incident.finding.subject) {
                by_lane.entry(key).or_default().push(incident);
            }
        }
        for (key, incidents) in by_lane {
            let lane = host.lanes.get(&key).into_iter();
            let owners: Vec<_> = lane.clone().flat_map(|lane| lane.owners.clone()).collect();
            let marks = lane.flat_map(|lane| lane.notable.iter().chain(lane.routine.iter()));
            let runs = history.runs.iter().filter(|run| key == own && run.origin.host == name);
            self.rows.push(Row {
                owners: owners.join(", "),
                runs: runs.map(|run| (self.axis.span(run.first, run.last), run)).collect(),
                bars: bars(&self.axis, history, &incidents),
                marks: combined(&self.axis, marks, MARK_WIDTH),
                kind: key.0,
                label: match key {
                    (Kind::Host, _) => name.to_owned(),
                    (_, label) if label.is_empty() => "others".to_owned(),
                    (_, label) => label,
                },
            });
        }
    }

    fn add_loads(&mut self, host: &'a str, mount: &'a str, history: &LoadHistory) {
        let mut columns: Vec<(f64, Load)> = Vec::new();
        for (position, load) in history.iter().map(|(time, load)| (self.axis.position(time), load))
        {
            match columns.last_mut() {
                Some((start, last)) if position - *start < COLUMN_WIDTH => last.add(load),
                _ => columns.push((position, load)),
            }
        }
        let latency: fn(&Load) -> f64 = |it| it.requests.each(it.requests.total_ms()).as_secs_f64();
        let throughput: fn(&Load) -> f64 = |it| per_second(it.requests.bytes, it.interval_ms);
        let highest = |value: fn(&Load) -> f64| {
            columns.iter().map(|(_, load)| value(load)).fold(0.0, f64::max)
        };
        let slowest = std::time::Duration::try_from_secs_f64(highest(latency)).unwrap_or_default();
        let titles = [
            format!("latency, up to {}", brief(slowest)),
            format!("throughput, up to {}B/s", scaled(highest(throughput))),
        ];
        for (value, title) in
            [latency, throughput].into_iter().zip(titles).filter(|_| !columns.is_empty())
        {
            let scale = 80.0 / highest(value).max(f64::EPSILON);
            let column = |(left, load): &(f64, Load)| {
                (*left, value(load) * scale, load_in_words(load.requests, load.interval_ms))
            };
            self.loads.push(LoadRow {
                host,
                mount,
                title,
                columns: columns.iter().map(column).collect(),
            });
        }
    }

    fn add_counters(&mut self, host_name: &'a str, host: &'a Host) {
        for ((port, name), rises) in &host.counters {
            let columns = combined(&self.axis, rises.iter(), COLUMN_WIDTH);
            let counts = columns.iter().map(|(_, rise)| rise.count);
            let highest = counts.clone().fold(1, u64::max);
            let total = counts.fold(0, u64::saturating_add);
            self.counters.push(CounterRow { host: host_name, port, name, total, highest, columns });
        }
    }
}

fn bars<'a>(axis: &Axis, history: &IncidentHistory, incidents: &[&'a Incident]) -> Vec<Bar<'a>> {
    let mut bars: Vec<Bar> = Vec::new();
    // The last bar of each level.
    let mut levels: Vec<usize> = Vec::new();
    for &incident in incidents {
        let mut span = axis.span(incident.opened, history.end_of(incident));
        span.right = span.right.max(span.left + COLUMN_WIDTH);
        let overlaps = |last: usize| span.left < bars[last].span.right;
        let is_repeat = |last: usize| {
            overlaps(last)
                && bars[last].worst.finding.verdict.cause == incident.finding.verdict.cause
        };
        let free = levels.iter().position(|&last| !overlaps(last));
        let repeated = levels.iter().find(|&&last| is_repeat(last));
        if let Some(&last) = repeated.or(levels.get(LEVEL_LIMIT - 1).filter(|_| free.is_none())) {
            let bar = &mut bars[last];
            (bar.span.right, bar.count) = (bar.span.right.max(span.right), bar.count + 1);
            if incident.finding.severity > bar.worst.finding.severity {
                bar.worst = incident;
            }
        } else {
            let level = free.unwrap_or(levels.len());
            levels.resize(levels.len().max(level + 1), 0);
            levels[level] = bars.len();
            bars.push(Bar { level, span, worst: incident, count: 1 });
        }
    }
    bars
}

/// Combines the marks that are less than `width` apart, and gives each its position.
fn combined<'a>(
    axis: &Axis,
    marks: impl Iterator<Item = &'a Mark>,
    width: f64,
) -> Vec<(f64, Mark)> {
    let mut marks: Vec<&Mark> = marks.collect();
    marks.sort_by_key(|mark| mark.first);
    let mut combined: Vec<(f64, Mark)> = Vec::new();
    for mark in marks {
        let position = axis.position(mark.first);
        match combined.last_mut() {
            Some((start, last)) if position - *start < width => last.add(mark.clone()),
            _ => combined.push((position, mark.clone())),
        }
    }
    combined.iter_mut().for_each(|(_, mark)| mark.groups.sort_by_key(|group| group.time));
    combined
}
