//! The kernel's log.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::logs::kernel::{Faults, concerns_rdma};
use super::{Closed, Feed, clock};
use crate::knowledge::log_words as words;
use crate::model::{Coverage, Device, Event, LogLine, Loss, Mono, Observation, Subject};

const NAME: &str = "kmsg";
const PATH: &str = "/dev/kmsg";
const DEVICES: &str = "/sys/class/infiniband";
/// `so_far` gives this many of the last lines, and as many again that show a fault.
const KEPT: usize = 200;
const LINES_A_SECOND: u32 = 100;
/// Lines that show a fault have an allowance of their own, so that no storm hides them.
const FAULTS_A_SECOND: u32 = 20;

/// Follows the log from now on, giving `kernel.log` for lines about RDMA.
pub fn follow(feed: &Feed) {
    let opened = Log::open().and_then(|mut log| log.file.seek(SeekFrom::End(0)).map(|_| log));
    feed.spawn(NAME, move |feed| {
        let error = match opened {
            Ok(log) => {
                feed.report(NAME, Coverage::Attached, None)?;
                relay(log, feed)?
            }
            Err(error) => error,
        };
        let absent = error.kind() == io::ErrorKind::NotFound;
        let coverage = if absent { Coverage::Absent } else { Coverage::Failed };
        feed.report(NAME, coverage, Some(error.to_string()))
    });
}

/// The last lines about RDMA that the log still holds, oldest first. An error says what is missing.
/// The log's clock drifts from the host's, so old times may be off by seconds.
pub fn so_far() -> io::Result<Vec<Observation>> {
    /// More than the largest log holds, so that a flood cannot keep this reading.
    const MOST_RECORDS: usize = 1_000_000;
    let mut log = Log::open()?;
    let (mut lines, mut faults) = (VecDeque::new(), VecDeque::new());
    for order in 0..MOST_RECORDS {
        let Some(record) = log.next()? else { break };
        let Some(Kept { subject, line, is_fault }) = log.filter.take(&record) else { continue };
        let kept = if is_fault { &mut faults } else { &mut lines };
        if kept.len() == KEPT {
            kept.pop_front();
        }
        let at = clock::at(record.mono);
        kept.push_back((order, Observation { at, subject, event: Event::KernelLog(line) }));
    }
    let mut all: Vec<_> = lines.into_iter().chain(faults).collect();
    all.sort_by_key(|&(order, _)| order);
    Ok(all.into_iter().map(|(_, observation)| observation).collect())
}

/// Passes lines on until the log fails, and returns that failure.
fn relay(mut log: Log, feed: &Feed) -> Result<io::Error, Closed> {
    let mut allowance = Allowance::default();
    loop {
        if let Some(dropped) = allowance.renew(clock::now().mono) {
            let overrun = std::mem::take(&mut log.overrun);
            for (source, lost) in [(NAME, overrun), ("kmsg-rate", dropped)] {
                if lost > 0 {
                    feed.send_event(
                        Subject::default(),
                        Event::AgentLoss(Loss { source: source.into(), lost }),
                    )?;
                }
            }
        }
        match log.next() {
            Ok(Some(record)) => {
                let line = log.filter.take(&record).filter(|kept| allowance.admits(kept.is_fault));
                if let Some(Kept { subject, line, .. }) = line {
                    feed.send_event(subject, Event::KernelLog(line))?;
                }
            }
            Ok(None) => log.wait(allowance.dropped > 0 || log.overrun > 0),
            Err(error) => return Ok(error),
        }
    }
}

struct Log {
    file: File,
    filter: Filter,
    last_sequence: Option<u64>,
    /// Records, about anything, that were overwritten before they could be read.
    overrun: u64,
}

impl Log {
    fn open() -> io::Result<Self> {
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(PATH);
        let file = opened.map_err(|error| {
            let denied = error.kind() == io::ErrorKind::PermissionDenied;
            let hint =
                if denied { "; it needs CAP_SYSLOG, or kernel.dmesg_restrict=0" } else { "" };
            io::Error::new(error.kind(), format!("cannot read {PATH}: {error}{hint}"))
        })?;
        let mut filter = Filter::default();
        filter.adapters.learn(DEVICES.as_ref());
        Ok(Self { file, filter, last_sequence: None, overrun: 0 })
    }

    /// The next record, or `None` if there is none yet.
    fn next(&mut self) -> io::Result<Option<Record>> {
        // The kernel refuses a buffer that is shorter than the record.
        let mut buffer = [0; 8192];
        loop {
            let length = match self.file.read(&mut buffer) {
                // Some containers put /dev/null in its place.
                Ok(0) => return Err(io::Error::other(format!("{PATH} is not the kernel's log"))),
                Ok(length) => length,
                Err(error) => match error.kind() {
                    io::ErrorKind::WouldBlock => return Ok(None),
                    // After an overrun, reading goes on at the oldest record that is left.
                    io::ErrorKind::BrokenPipe | io::ErrorKind::Interrupted => continue,
                    _ => return Err(error),
                },
            };
            let Some(record) = Record::parse(&String::from_utf8_lossy(&buffer[..length])) else {
                return Err(io::Error::other(format!("{PATH} gave a record of an unknown form")));
            };
            if let Some(last) = self.last_sequence.replace(record.sequence) {
                self.overrun += record.sequence.saturating_sub(last).saturating_sub(1);
            }
            return Ok(Some(record));
        }
    }

    /// Sleeps until there is a record; `briefly`, for a second at most.
    fn wait(&self, briefly: bool) {
        let second = Timespec { tv_sec: 1, tv_nsec: 0 };
        let _ = poll(&mut [PollFd::new(&self.file, PollFlags::IN)], briefly.then_some(&second));
    }
}

struct Record {
    facility: u32,
    sequence: u64,
    mono: Mono,
    text: String,
}

impl Record {
    /// `priority,sequence,microseconds,flags;text`, and then lines of properties.
    fn parse(raw: &str) -> Option<Self> {
        let (header, body) = raw.split_once(';')?;
        let mut fields = header.split(',');
        Some(Self {
            facility: fields.next()?.parse::<u32>().ok()? >> 3,
            sequence: fields.next()?.parse().ok()?,
            mono: Mono(fields.next()?.parse().ok()?),
            text: body.lines().next().unwrap_or_default().to_owned(),
        })
    }

    /// Whether the kernel or root wrote it. journald can forward anyone's lines, as `name[pid]: text`.
    fn is_trusted(&self) -> bool {
        self.facility == 0 || (self.facility == 1 && !self.text.contains("]: "))
    }
}

/// For the fuzzer: reads each line as a record, and as a record's text. Returns how many are kept.
#[cfg(any(fuzzing, test))]
pub(crate) fn count_kept(lines: &str) -> usize {
    let mut filter = Filter::default();
    let record = |line| Record::parse(line).or_else(|| Record::parse(&format!("3,1,1,-;{line}")));
    lines.lines().filter_map(|line| filter.take(&record(line)?)).count()
}

/// Keeps the kernel's lines about RDMA.
#[derive(Default)]
struct Filter {
    faults: Faults,
    adapters: Adapters,
}

struct Kept {
    subject: Subject,
    line: LogLine,
    /// The table of the kernel's lines knows it, so it must not be crowded out.
    is_fault: bool,
}

impl Filter {
    fn take(&mut self, record: &Record) -> Option<Kept> {
        let lower = record.is_trusted().then(|| record.text.to_ascii_lowercase())?;
        let fault = self.faults.see(&record.text, &lower);
        let is_fault = fault.is_some();
        if !is_fault && !concerns_rdma(&lower) {
            return None;
        }
        let text = match fault.and_then(|fault| fault.heading) {
            Some(heading) => format!("{heading}, in {}", record.text.trim()),
            None => record.text.clone(),
        };
        let mut subject = words::subject(&text);
        subject.device = subject.device.or_else(|| self.adapters.of_line(&text, DEVICES.as_ref()));
        Some(Kept { subject, line: LogLine { text, suggests: None }, is_fault })
    }
}

/// The RDMA device that was last seen at each PCI address. A driver unregisters a device that has
/// failed, and only then logs what became of it.
#[derive(Default)]
struct Adapters(HashMap<String, Device>);

impl Adapters {
    /// Notes the devices of a folder such as `/sys/class/infiniband`.
    fn learn(&mut self, class: &Path) {
        for entry in fs::read_dir(class).into_iter().flatten().flatten() {
            let parent = fs::read_link(entry.path().join("device")).unwrap_or_default();
            if let Some(address) = parent.file_name() {
                let device = words::device_named(&entry.file_name().to_string_lossy(), None);
                self.0.insert(address.to_string_lossy().into_owned(), device);
            }
        }
    }

    /// The device of a line such as `mlx5_core 0000:3b:00.0: ...`.
    fn of_line(&mut self, text: &str, class: &Path) -> Option<Device> {
        let address = text.split(' ').nth(1)?.trim_end_matches(':');
        if address.len() < 12 || !address.chars().all(|c| c.is_ascii_hexdigit() || ":.".contains(c))
        {
            return None;
        }
        let is_there = |device: &Device| {
            let parent = fs::read_link(class.join(&*device.name).join("device"));
            parent.is_ok_and(|parent| parent.ends_with(address))
        };
        if !self.0.get(address).is_some_and(is_there) {
            self.learn(class);
        }
        self.0.get(address).cloned()
    }
}

/// What may still be passed on in this second.
#[derive(Default)]
struct Allowance {
    ends: Mono,
    lines: u32,
    faults: u32,
    dropped: u64,
}

impl Allowance {
    /// Starts a new second if it is time, and returns how many lines the last one dropped.
    fn renew(&mut self, now: Mono) -> Option<u64> {
        let ends = now.after(Duration::from_secs(1));
        let fresh = Self { ends, lines: LINES_A_SECOND, faults: FAULTS_A_SECOND, dropped: 0 };
        (now >= self.ends).then(|| std::mem::replace(self, fresh).dropped)
    }

    fn admits(&mut self, is_fault: bool) -> bool {
        let left = if is_fault { &mut self.faults } else { &mut self.lines };
        let admitted = *left > 0;
        *left = left.saturating_sub(1);
        self.dropped += u64::from(!admitted);
        admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sift(raw: &str) -> Option<Kept> {
        Filter::default().take(&Record::parse(raw).unwrap())
    }

    #[test]
    fn only_lines_about_rdma_pass_with_their_subject() {
        let Kept { subject, line, .. } =
            sift("6,9,5000,-;infiniband rxe0: set down\n DEVICE=+net:eth0\n").unwrap();
        assert_eq!(subject.device_name(), Some("rxe0"));
        assert_eq!(line, LogLine { text: "infiniband rxe0: set down".into(), suggests: None });
        assert!(sift("6,9,5000,-;EXT4-fs (sda1): mounted filesystem\n").is_none());
    }

    #[test]
    fn a_line_that_any_user_could_have_logged_is_left_out() {
        let is_fault = |start| {
            sift(&format!("{start}rpcrdma: Unknown symbol ib_drain_qp\n")).map(|kept| kept.is_fault)
        };
        assert_eq!(is_fault("4,1,1,-;"), Some(true));
        assert_eq!(is_fault("12,1,1,-;"), Some(true));
        assert_eq!(is_fault("12,1,1,-;logger[77]: "), None);
        assert_eq!(is_fault("28,1,1,-;"), None);
    }

    #[test]
    fn a_pci_address_keeps_its_device_until_another_takes_it() {
        let class = tempfile::tempdir().unwrap();
        let device = class.path().join("mlx5_3");
        fs::create_dir(&device).unwrap();
        std::os::unix::fs::symlink("../../../0000:3b:00.0", device.join("device")).unwrap();
        let mut adapters = Adapters::default();
        let mut name_at = |address: &str| {
            let line = format!("mlx5_core {address}: health recovery failed");
            adapters.of_line(&line, class.path()).map(|device| device.name.to_string())
        };
        assert_eq!(name_at("0000:3b:00.0").as_deref(), Some("mlx5_3"));
        assert_eq!(name_at("0000:3b:00.1"), None);

        let renamed = class.path().join("ibp59s0");
        fs::rename(&device, &renamed).unwrap();
        assert_eq!(name_at("0000:3b:00.0").as_deref(), Some("ibp59s0"));
        fs::remove_dir_all(&renamed).unwrap();
        assert_eq!(name_at("0000:3b:00.0").as_deref(), Some("ibp59s0"));
    }

    #[test]
    fn a_storm_is_counted_and_hides_no_fault() {
        let mut allowance = Allowance::default();
        assert_eq!(allowance.renew(Mono(0)), Some(0));
        assert_eq!((0..1000).filter(|_| allowance.admits(false)).count(), 100);
        assert!(allowance.admits(true));
        assert_eq!(allowance.renew(Mono(999_999)), None);
        assert_eq!(allowance.renew(Mono(1_000_000)), Some(900));
        assert!(allowance.admits(false));
    }
}
