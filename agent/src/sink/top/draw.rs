//! Draws one screen of `top`.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::widgets::{self, Paragraph, TableState, Wrap};

use super::model::Dashboard;
use super::tables::{self, Table};
use super::view::{HELP, Page, TABLES, View};
use crate::model::Severity;
use crate::sink::text::{self, plain};

pub struct Screen {
    pub host: String,
    pub style: text::Style,
}

impl Screen {
    pub fn draw(&self, frame: &mut Frame, dashboard: &Dashboard, view: &mut View) {
        let [top, body, bottom] =
            Layout::vertical([Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)])
                .areas(frame.area());
        frame.render_widget(Paragraph::new(self.title(dashboard)).bold(), top);
        frame.render_widget(Paragraph::new(keys(view)), bottom);
        let text = match view.page {
            Page::Tables | Page::Filter => return self.tables(frame, body, dashboard, view),
            Page::Help => HELP.to_owned(),
            Page::Evidence => {
                match view.incident.as_ref().and_then(|id| dashboard.incidents.get(id)) {
                    Some((_, finding)) => self.style.without_colour().finding(finding),
                    None => "This incident is over.".to_owned(),
                }
            }
        };
        frame.render_widget(
            Paragraph::new(text).wrap(Wrap { trim: false }).scroll((view.scroll, 0)),
            body,
        );
    }

    fn title(&self, dashboard: &Dashboard) -> String {
        let time = if dashboard.now == Default::default() {
            String::new()
        } else {
            self.style.time(dashboard.now.time, "%T")
        };
        let title = match Vec::from_iter(dashboard.failed.iter().map(String::as_str)).join(", ") {
            failed if failed.is_empty() => format!("rdmatrace top on {}  {time}", self.host),
            failed => format!("rdmatrace top on {}  {time}  Working without: {failed}", self.host),
        };
        plain(&title).into_owned()
    }

    fn tables(&self, frame: &mut Frame, area: Rect, dashboard: &Dashboard, view: &mut View) {
        let tables = tables::all(dashboard, view);
        let rows = &tables[view.table].rows;
        view.row = view.row.min(rows.len().saturating_sub(1));
        view.incident = rows.get(view.row).and_then(|row| row.incident.clone());
        let heights = heights(tables.each_ref().map(|table| table.rows.len()), area.height);
        let areas: [Rect; TABLES] = Layout::vertical(heights.map(Constraint::Length)).areas(area);
        for (index, (table, area)) in tables.into_iter().zip(areas).enumerate() {
            self.table(frame, area, table, (index == view.table).then_some(view.row));
        }
    }

    fn table(&self, frame: &mut Frame, area: Rect, table: Table, chosen: Option<usize>) {
        let Table { headings, widths, rows, when_empty } = table;
        let mut headings = Vec::from_iter(headings.into_iter().map(str::to_owned));
        if rows.len() >= area.height.into() {
            headings[0] += &format!(" ({})", rows.len());
        }
        if rows.is_empty() {
            frame.render_widget(Paragraph::new(format!("\n  {when_empty}")), area);
        }
        let row = |row: tables::Row| {
            let colour =
                row.severity.filter(|_| self.style.has_colour()).map(|severity| match severity {
                    Severity::Info | Severity::Warning => Color::Yellow,
                    Severity::Error | Severity::Critical => Color::Red,
                });
            widgets::Row::new(row.cells)
                .style(colour.map_or(Style::new(), |it| Style::new().fg(it)))
        };
        let table = widgets::Table::new(rows.into_iter().map(row), widths)
            .header(widgets::Row::new(headings).reversed())
            .highlight_symbol("> ")
            .highlight_spacing(widgets::HighlightSpacing::Always)
            .row_highlight_style(Style::new().bold());
        frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(chosen));
    }
}

/// Each table gets a line in turn, until it has its heading, its rows and a blank line.
fn heights(rows: [usize; TABLES], room: u16) -> [u16; TABLES] {
    let mut heights = [0; TABLES];
    let rounds = (0..usize::from(room))
        .flat_map(|line| (0..TABLES).filter(move |&table| line < rows[table].max(1) + 2));
    rounds.take(room.into()).for_each(|table| heights[table] += 1);
    heights
}

fn keys(view: &View) -> String {
    let (filter, order) = (plain(&view.filter), if view.sorts_by_name { "name" } else { "load" });
    match view.page {
        Page::Filter => format!("Show only: {filter}_"),
        Page::Help | Page::Evidence => "Up, Down: scroll   Any other key: back   q: quit".into(),
        Page::Tables if filter.is_empty() => {
            format!(
                "Tab: table  Enter: evidence  s: sorted by {order}  /: filter  ?: help  q: quit"
            )
        }
        Page::Tables => {
            format!("Only \"{filter}\"  Esc: show all  s: sorted by {order}  ?: help  q: quit")
        }
    }
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;
    use serde_json::json;

    use super::*;
    use crate::sink::output::samples::entry;

    #[test]
    fn a_big_host_fits_any_terminal_and_outside_text_stays_text() {
        let mut dashboard = Dashboard::default();
        for number in 0..200_u64 {
            let device = json!({"name": format!("mlx5_{number}"), "port": 1});
            let ports = [json!({"port": 1, "state": {"code": 4}})];
            dashboard.note(&entry("device.state", json!({"name": device["name"], "ports": ports})));
            let octets = json!({"received": 62_500_000 * number, "sent": 0});
            dashboard.note(&entry("port.traffic", json!({"device": device, "interval_ms": 1000, "capacity_mbps": 100_000, "octets": octets})));
        }
        dashboard.note(&entry("incident.opened", json!({"message": "a\u{1b}[2Jb"})));
        dashboard.note(&entry("agent.tick", json!({})));
        let shown = |width, height| {
            let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
            let screen = Screen { host: "h".into(), style: text::Style::bare() };
            terminal.draw(|frame| screen.draw(frame, &dashboard, &mut View::default())).unwrap();
            terminal.backend().to_string()
        };
        let screen = shown(80, 24);
        for wanted in [
            "a\\u{1b}[2Jb",
            "PORT (200)",
            "mlx5_199/1",
            "100Gb",
            "100%",
            "No mount uses RDMA.",
            "Nothing has a QP.",
        ] {
            assert!(screen.contains(wanted), "{wanted}: {screen}");
        }
        for (width, height) in [(1, 0), (1, 1), (20, 5), (300, 300)] {
            shown(width, height);
        }
    }
}
