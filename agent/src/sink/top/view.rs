//! What the user has chosen in `top`, and the keys that change it.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

pub const HELP: &str = "\
Tab, Shift-Tab   The next or the previous table
Up, Down, j, k   Choose a row
Enter            The chosen incident's evidence and next steps
s                Sort by load, or by name
/                Show only rows that hold a text; Esc shows all again
?                This help
q, Ctrl-C        Quit

OF RATE is the busier direction's share of the link's rate.
PAUSES/s are the pause frames received, then those sent.
RETRY and ERR are counts since top began.
QUEUE is the time before a request is sent, and REPLY the time after.
A history has a mark for each second, the newest on the right.
A dash is something that the driver does not count.";

/// Incidents, ports, mounts and owners.
pub const TABLES: usize = 4;

#[derive(Default, PartialEq)]
pub enum Page {
    #[default]
    Tables,
    Help,
    Evidence,
    /// The tables, while the filter is typed.
    Filter,
}

#[derive(Default)]
pub struct View {
    pub page: Page,
    pub table: usize,
    pub row: usize,
    /// How far a page of text has been scrolled.
    pub scroll: u16,
    /// The id of the incident in the chosen row, as last drawn.
    pub incident: Option<String>,
    pub sorts_by_name: bool,
    pub filter: String,
}

impl View {
    /// Returns whether to go on.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        match (&self.page, key.code) {
            (_, KeyCode::Char('c')) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return false;
            }
            (Page::Filter, KeyCode::Char(letter)) => self.filter.push(letter),
            (Page::Filter, KeyCode::Backspace) => _ = self.filter.pop(),
            (Page::Filter | Page::Tables, KeyCode::Esc) => {
                (self.page, self.filter) = Default::default()
            }
            (Page::Filter, KeyCode::Enter) => self.page = Page::Tables,
            (Page::Filter, _) => {}
            (_, KeyCode::Char('q')) => return false,
            (Page::Tables, code) => self.choose(code),
            (_, KeyCode::Down | KeyCode::Char('j')) => self.scroll = self.scroll.saturating_add(1),
            (_, KeyCode::Up | KeyCode::Char('k')) => self.scroll = self.scroll.saturating_sub(1),
            _ => (self.page, self.scroll) = Default::default(),
        }
        true
    }

    fn choose(&mut self, code: KeyCode) {
        match code {
            KeyCode::Tab => (self.table, self.row) = ((self.table + 1) % TABLES, 0),
            KeyCode::BackTab => (self.table, self.row) = ((self.table + TABLES - 1) % TABLES, 0),
            KeyCode::Down | KeyCode::Char('j') => self.row += 1,
            KeyCode::Up | KeyCode::Char('k') => self.row = self.row.saturating_sub(1),
            KeyCode::Enter if self.incident.is_some() => self.page = Page::Evidence,
            KeyCode::Char('s') => self.sorts_by_name = !self.sorts_by_name,
            KeyCode::Char('/') => self.page = Page::Filter,
            KeyCode::Char('?') => self.page = Page::Help,
            _ => {}
        }
    }
}
