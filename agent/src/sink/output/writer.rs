//! Numbers the lines of one output and writes them, on a thread of its own.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::model::{Entry, Event, Line, Loss, Moment, Origin, Severity, Subject, Time};
use crate::sink::channel::{Priority, Receiver, Sender};

/// How many bytes of JSON may wait for one reader.
const CAPACITY: usize = 2 << 20;
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// While lines are being dropped, that is reported this often.
const LOSS_INTERVAL: Duration = Duration::from_secs(1);
/// At exit, a reader that takes nothing for this long is given up.
const DEAD_AFTER: Duration = Duration::from_secs(2);

pub type LineRef<'a> = Line<&'a Origin, &'a Entry>;

pub trait Destination: Send + 'static {
    fn render(&mut self, line: &LineRef) -> io::Result<Vec<u8>> {
        json(line)
    }

    /// Writes what `render` gave, and may wait. After an error it is called again with what it
    /// left in `bytes`, unless the error is `BrokenPipe`, which ends the output.
    fn write(&mut self, bytes: &mut Vec<u8>) -> io::Result<()>;

    fn reopen(&mut self) {}
}

pub fn json(line: &LineRef) -> io::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(line)?;
    bytes.push(b'\n');
    Ok(bytes)
}

pub enum Job {
    /// An entry, and until when it is muted.
    Write(Arc<Entry>, Option<Time>),
    Reopen,
}

/// The agent's side of one output.
pub struct Handle {
    /// The output's name in `agent.loss`.
    pub source: String,
    pub queue: Sender<Job>,
    /// How many of the dropped lines an `agent.loss` line has reported.
    reported: Arc<AtomicU64>,
}

impl Handle {
    pub fn start(name: &str, destination: impl Destination, origin: Origin) -> io::Result<Self> {
        let (source, reported) = (format!("output.{name}"), Arc::<AtomicU64>::default());
        let mut writer = Writer {
            source: source.clone(),
            destination,
            origin,
            seq: 0,
            reported: Arc::clone(&reported),
            reported_at: None,
        };
        let queue = Sender::spawn(name, CAPACITY, move |queue| _ = writer.run(queue))?;
        Ok(Self { source, queue, reported })
    }

    pub fn send(&self, entry: Arc<Entry>, bytes: usize, muted_until: Option<Time>) {
        let priority = if entry.is_routine() {
            Priority::Low
        } else if entry.event.verdict().is_some() || entry.event.kind().starts_with("agent.") {
            Priority::High
        } else {
            Priority::Normal
        };
        self.queue.send(Job::Write(entry, muted_until), bytes, priority);
    }

    /// Waits for a closed queue to empty. Returns how many lines were neither written nor reported.
    pub fn drain(&self, closed: Instant, deadline: Instant) -> u64 {
        let mut status = self.queue.status();
        while !status.has_ended {
            let progress = status.busy_since.unwrap_or_else(Instant::now).max(closed);
            let left =
                deadline.min(progress + DEAD_AFTER).saturating_duration_since(Instant::now());
            if left.is_zero() {
                let unreported = status.dropped - self.reported.load(Ordering::Relaxed);
                return status.items + u64::from(status.busy_since.is_some()) + unreported;
            }
            status = self.queue.wait(left, |status| status.has_ended);
        }
        0
    }
}

struct Writer<D> {
    source: String,
    destination: D,
    origin: Origin,
    seq: u64,
    reported: Arc<AtomicU64>,
    reported_at: Option<Instant>,
}

impl<D: Destination> Writer<D> {
    fn run(&mut self, queue: &Receiver<Job>) -> io::Result<()> {
        while let Ok(job) = queue.receive(Duration::MAX) {
            let Job::Write(entry, muted_until) = job else {
                self.destination.reopen();
                continue;
            };
            let status = queue.status();
            let lost = status.dropped - self.reported.load(Ordering::Relaxed);
            let is_due = status.items == 0
                || self.reported_at.is_none_or(|at| at.elapsed() >= LOSS_INTERVAL);
            // `agent.start` stays the first line.
            if lost > 0 && is_due && self.seq > 0 {
                self.reported.store(status.dropped, Ordering::Relaxed);
                self.reported_at = Some(Instant::now());
                self.write(&loss(&self.source, lost, entry.at), None)?;
            }
            self.write(&entry, muted_until)?;
        }
        Ok(())
    }

    /// Tries until the destination takes the line, so that a full disk or a restart of journald
    /// loses only what the queue drops meanwhile.
    fn write(&mut self, entry: &Entry, muted_until: Option<Time>) -> io::Result<()> {
        self.seq += 1;
        let line = Line { muted_until, ..Line::new(self.seq, &self.origin, entry) };
        let mut bytes = self.destination.render(&line)?;
        let mut has_warned = false;
        while let Err(error) = self.destination.write(&mut bytes) {
            if error.kind() == io::ErrorKind::BrokenPipe {
                return Err(error);
            }
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("{}: {error}; trying again until it works", self.source);
            }
            std::thread::sleep(RETRY_AFTER);
            self.destination.reopen();
        }
        Ok(())
    }
}

fn loss(source: &str, lost: u64, at: Moment) -> Entry {
    Entry {
        at,
        event: Event::AgentLoss(Loss { source: source.to_owned(), lost }),
        severity: Severity::Warning,
        message: format!(
            "{lost} lines were dropped because this output did not keep up; routine events are dropped first, incidents last"
        ),
        incident: None,
        subject: Subject::default(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

    use super::super::samples::{incident, routine};
    use super::*;

    /// Takes a line only when the test does, after failing as often as it is reported to.
    struct Reader(SyncSender<Line>, u32);

    impl Destination for Reader {
        fn write(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
            if self.1 > 0 {
                self.1 -= 1;
                return Err(io::ErrorKind::StorageFull.into());
            }
            self.0
                .send(serde_json::from_slice(bytes)?)
                .map_err(|_| io::ErrorKind::BrokenPipe.into())
        }
    }

    fn output(failures: u32) -> (Handle, Receiver<Line>) {
        let (sender, lines) = sync_channel(0);
        (Handle::start("test", Reader(sender, failures), Origin::default()).unwrap(), lines)
    }

    #[test]
    fn a_stalled_reader_gets_every_incident_and_an_exact_count_of_the_rest() {
        let (output, lines) = output(0);
        for index in 0..1000 {
            output.send(
                Arc::new(if index % 100 == 50 { incident() } else { routine() }),
                CAPACITY / 20,
                None,
            );
        }
        output.queue.close();
        let lines: Vec<Line> = lines.iter().collect();
        assert!(lines.iter().map(|line| line.seq).eq(1..=lines.len() as u64));
        let count = |entry: Entry| lines.iter().filter(|line| line.entry == entry).count() as u64;
        let reported = |line: &Line| match &line.entry.event {
            Event::AgentLoss(loss) => loss.lost,
            _ => 0,
        };
        let lost: u64 = lines.iter().map(reported).sum();
        assert_eq!((count(incident()), count(routine()) + lost), (10, 990));
        assert!(lost >= 979 && lost == output.queue.status().dropped);
    }

    #[test]
    fn a_line_that_failed_is_written_once_the_destination_recovers() {
        let (output, lines) = output(1);
        output.send(Arc::new(incident()), 100, None);
        output.queue.close();
        assert_eq!(
            lines.iter().map(|line| (line.seq, line.entry)).collect::<Vec<_>>(),
            [(1, incident())]
        );
    }

    #[test]
    fn a_dead_reader_is_given_up_and_its_lines_are_counted() {
        let (output, _unread) = output(0);
        (0..5).for_each(|_| output.send(Arc::new(routine()), 100, None));
        output.queue.close();
        assert_eq!(output.drain(Instant::now(), Instant::now()), 5);
    }
}
