//! The four tables of `top`, as text.

use ratatui::layout::Constraint::{self, Fill, Length};

use super::model::{Dashboard, History};
use super::view::{TABLES, View};
use crate::model::{Finding, PortState, Severity, scaled, spoken};
use crate::sink::rates::{MOUNT_HEADINGS, PORT_HEADINGS, UNKNOWN, mount_cells, port_cells};
use crate::sink::text::plain;

const HISTORY_WIDTH: u16 = 10;

pub struct Table {
    pub headings: Vec<&'static str>,
    pub widths: Vec<Constraint>,
    pub rows: Vec<Row>,
    pub when_empty: &'static str,
}

#[derive(Default)]
pub struct Row {
    pub cells: Vec<String>,
    pub severity: Option<Severity>,
    pub incident: Option<String>,
    /// The highest comes first.
    load: f64,
}

/// Filtered and sorted.
pub fn all(dashboard: &Dashboard, view: &View) -> [Table; TABLES] {
    let filter = view.filter.to_lowercase();
    [incidents, ports, mounts, owners].map(|table: fn(&Dashboard) -> Table| {
        let mut table = table(dashboard);
        table
            .rows
            .iter_mut()
            .flat_map(|row| &mut row.cells)
            .for_each(|cell| *cell = plain(cell).into_owned());
        table.rows.retain(|row| row.cells.iter().any(|cell| cell.to_lowercase().contains(&filter)));
        if !view.sorts_by_name {
            table.rows.sort_by(|a, b| b.severity.cmp(&a.severity).then(b.load.total_cmp(&a.load)));
        }
        if !filter.is_empty() {
            table.when_empty = "Nothing here holds that text.";
        }
        table
    })
}

fn incidents(dashboard: &Dashboard) -> Table {
    let row =
        |(id, (opened, Finding { severity, message, verdict, .. })): (&String, &(_, Finding))| {
            Row {
                cells: vec![
                    severity.to_string().to_uppercase(),
                    verdict.cause.to_string(),
                    spoken(dashboard.now.time.since(*opened)),
                    message.clone(),
                ],
                severity: Some(*severity),
                incident: Some(id.clone()),
                load: 0.0,
            }
        };
    Table {
        headings: vec!["INCIDENT", "CAUSE", "FOR", "WHAT"],
        widths: vec![Length(8), Length(21), Length(7), Fill(1)],
        rows: dashboard.incidents.iter().map(row).collect(),
        when_empty: if dashboard.has_started { "No incident is open." } else { "Starting..." },
    }
}

fn ports(dashboard: &Dashboard) -> Table {
    let rows = dashboard.ports.iter().map(|((device, number), port)| {
        let is_active = port.state == Some(PortState::ACTIVE);
        let mut rates = port_cells(&port.traffic.filter(|_| is_active).unwrap_or_default());
        if !is_active {
            rates[0] = port.state.map_or(UNKNOWN.into(), |state| state.to_string());
        }
        let counts =
            [port.retries, port.errors].map(|count| scaled(count as f64).replace(".0", ""));
        let cells =
            [&[format!("{device}/{number}")], &rates[..], &counts, &[bars(&port.history)]].concat();
        Row { cells, load: port.history.latest(), ..Row::default() }
    });
    Table {
        headings: [&["PORT"], &PORT_HEADINGS[..], &["RETRY", "ERR", "TRAFFIC"]].concat(),
        widths: widths(&[8, 8, 7, 9, 5, 5]),
        rows: rows.collect(),
        when_empty: "There is no RDMA device.",
    }
}

fn mounts(dashboard: &Dashboard) -> Table {
    let rows = dashboard.mounts.iter().map(|(path, mount)| {
        let mut rates = mount_cells(&mount.activity);
        if !mount.waiting.is_zero() {
            rates[4] = format!(">{}", spoken(mount.waiting));
        }
        let cells = [std::slice::from_ref(path), &rates[..], &[bars(&mount.history)]].concat();
        let severity = (!mount.waiting.is_zero()).then_some(Severity::Warning);
        Row { cells, severity, load: mount.history.latest(), incident: None }
    });
    Table {
        headings: [&["MOUNT"], &MOUNT_HEADINGS[..], &["OPS"]].concat(),
        widths: widths(&[6, 7, 7, 8, 8]),
        rows: rows.collect(),
        when_empty: "No mount uses RDMA.",
    }
}

fn owners(dashboard: &Dashboard) -> Table {
    let rows = dashboard.owners.iter().map(|(owner, usage)| {
        let peers = match (usage.peers.first(), usage.peers.len()) {
            (Some(only), 1) => only.to_string(),
            (None, _) => UNKNOWN.into(),
            (_, many) => format!("{many} hosts"),
        };
        let traffic = usage.bytes_a_second.map_or(UNKNOWN.into(), |rate| scaled(rate) + "B");
        let cells =
            vec![owner.to_string(), usage.qps.to_string(), peers, traffic, bars(&usage.history)];
        Row { cells, load: usage.qps as f64, ..Row::default() }
    });
    Table {
        headings: vec!["OWNER", "QPS", "PEERS", "TRAFFIC/s", "HISTORY"],
        widths: widths(&[6, 18, 9]),
        rows: rows.collect(),
        when_empty: "Nothing has a QP.",
    }
}

/// The name takes the room that the figures and the history leave.
fn widths(figures: &[u16]) -> Vec<Constraint> {
    [Fill(1)]
        .into_iter()
        .chain(figures.iter().chain(&[HISTORY_WIDTH]).copied().map(Length))
        .collect()
}

/// The last seconds, against the highest of the last minute.
fn bars(History(values): &History) -> String {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let highest = values.iter().copied().fold(f64::EPSILON, f64::max);
    let bar = |age: usize| {
        values.get(age).map_or(' ', |value| BARS[((value / highest * 8.0).ceil() as usize).min(8)])
    };
    (0..HISTORY_WIDTH.into()).rev().map(bar).collect()
}
