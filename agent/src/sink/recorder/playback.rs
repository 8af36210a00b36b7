//! A replay on stdout. Unlike a live stream, it waits for its reader and loses nothing.

use std::collections::HashMap;
use std::io::{self, BufWriter, StdoutLock, Write};

use crate::model::recording::{IncidentHistory, Run};
use crate::model::{Entry, LINE_LIMIT, Line, Origin};
use crate::sink::output::{fit, with_few_mounts};
use crate::sink::text::{StreamText, Style, plain};

pub struct Playback {
    out: BufWriter<StdoutLock<'static>>,
    /// `None` for JSON.
    stream_text: Option<StreamText>,
    style: Style,
    seq: u64,
    day: String,
}

impl Playback {
    pub fn new(json: bool, verbose: bool) -> Self {
        let style = Style::for_stdout();
        Self {
            out: BufWriter::with_capacity(64 * 1024, io::stdout().lock()),
            stream_text: (!json).then(|| StreamText::new(style.clone(), verbose)),
            style,
            seq: 0,
            day: String::new(),
        }
    }

    pub fn write(&mut self, origin: &Origin, entry: &Entry, names_host: bool) -> io::Result<()> {
        let Some(stream_text) = &mut self.stream_text else {
            return self.write_json(origin, entry);
        };
        let is_about_all_hosts = entry.event.kind().starts_with("merge.");
        let text = stream_text.format(
            (names_host && !is_about_all_hosts).then_some(&origin.host),
            entry,
            None,
        );
        if !text.is_empty() {
            let day = self.style.time(entry.at.time, "%A %F");
            if day != self.day {
                writeln!(self.out, "-- {day} --")?;
                self.day = day;
            }
        }
        self.out.write_all(text.as_bytes())
    }

    fn write_json(&mut self, origin: &Origin, entry: &Entry) -> io::Result<()> {
        let entry = &*with_few_mounts(entry);
        let mut whole = Vec::with_capacity(1024);
        serde_json::to_writer(&mut whole, &Line::new(self.seq, origin, entry))?;
        if whole.len() < LINE_LIMIT - 1024 {
            return self.write_line(&whole);
        }
        fit(entry).iter().try_for_each(|(part, _)| {
            self.write_line(&serde_json::to_vec(&Line::new(self.seq, origin, part))?)
        })
    }

    fn write_line(&mut self, json: &[u8]) -> io::Result<()> {
        self.seq += 1;
        self.out.write_all(json)?;
        self.out.write_all(b"\n")
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Ends text with what each run covers, so that silence is not taken for health.
    pub fn finish(mut self, history: &IncidentHistory) -> io::Result<()> {
        if self.stream_text.is_some() {
            if !self.day.is_empty() {
                writeln!(self.out)?;
            }
            let mut boot_ids = HashMap::new();
            for run in &history.runs {
                let before =
                    run.boot_id.as_ref().and_then(|id| boot_ids.insert(&run.origin.host, id));
                if before.is_some_and(|id| Some(id) != run.boot_id.as_ref()) {
                    writeln!(self.out, "{} rebooted.", plain(&run.origin.host))?;
                }
                writeln!(self.out, "{}", summary(&self.style, run))?;
            }
            if history.runs.is_empty() {
                writeln!(self.out, "Nothing was recorded in that time.")?;
            }
        }
        self.flush()
    }
}

fn summary(style: &Style, run: &Run) -> String {
    let incidents = match (run.incidents, run.still_open) {
        (0, _) => "no incident".to_owned(),
        (1, 0) => "1 incident, resolved".to_owned(),
        (1, _) => "1 incident, still open".to_owned(),
        (all, 0) => format!("{all} incidents, all resolved"),
        (all, open) => format!("{all} incidents, {open} still open"),
    };
    let [first, last] = [run.first, run.last].map(|time| style.time(time, "%F %T"));
    let ending = if run.stopped {
        ""
    } else {
        ". The recording ends there: the agent was still running, was killed or lost power"
    };
    format!("{}: {first} to {last}: {incidents}{ending}", plain(&run.origin.host))
}
