use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::SystemTime;

use super::*;
use crate::model::{Line, LogLine, Moment, Severity, Subject, Time};

fn open(folder: &Path) -> anyhow::Result<Recorder> {
    open_with(folder, describe)
}

fn open_with(folder: &Path, describe: fn(Observation) -> Entry) -> anyhow::Result<Recorder> {
    let limits = Limits { bytes: 1 << 20, age: Duration::from_secs(80) };
    Recorder::start(folder, limits, &Origin { run: "r".into(), host: "h".into() }, describe)
}

fn describe(Observation { at, subject, event }: Observation) -> Entry {
    Entry { at, subject, event, severity: Severity::Info, message: String::new(), incident: None }
}

fn wait_until_written(recorder: &Recorder) {
    recorder.request_sync();
    recorder.queue.wait(Duration::MAX, |status| status.items == 0 && status.busy_since.is_none());
}

fn at(second: u64, event: Event) -> Observation {
    let micros = second * 1_000_000;
    let at = Moment { time: Time::from_micros(micros as i64), mono: Mono(micros) };
    Observation { at, subject: Subject::default(), event }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|e| e.unwrap().path()).collect();
    files.sort();
    files
}

fn lines(file: &Path) -> Vec<Line> {
    let mut text = String::new();
    let mut decoder = flate2::read::MultiGzDecoder::new(fs::File::open(file).unwrap());
    decoder.read_to_string(&mut text).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn later_segments_begin_with_the_inventory_and_only_the_owner_reads_them() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("new");
    let mut recorder = open(&folder).unwrap();
    for second in [0, 9, 10] {
        recorder.record(&at(second, Event::Tick), || vec![at(second, Event::DeviceCensus)]);
    }
    assert_eq!(recorder.trouble(), None);
    recorder.finish();
    let files = files(&folder);
    let kinds =
        |file| lines(file).iter().map(|l| (l.seq, l.entry.event.kind())).collect::<Vec<_>>();
    assert_eq!(kinds(&files[0]), [(0, "recording.segment"), (1, "agent.tick"), (2, "agent.tick")]);
    assert_eq!(
        kinds(&files[1]),
        [(3, "recording.segment"), (4, "device.census"), (5, "agent.tick")]
    );
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&folder), mode(&files[0])), (0o700, 0o600));
}

#[test]
fn two_agents_cannot_write_one_folder() {
    let folder = tempfile::tempdir().unwrap();
    let first = open(folder.path()).unwrap();
    let refusal = open(folder.path()).err().unwrap();
    assert!(format!("{refusal:#}").contains("another agent is recording there"));
    first.finish();
    open(folder.path()).unwrap();
}

#[test]
fn the_limits_delete_the_oldest_segments_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let names = ["00000001-20200101T000000Z.jsonl.gz", "2020-notes.jsonl.gz"];
    let [stale, foreign] = names.map(|name| folder.path().join(name));
    for path in [&stale, &foreign] {
        fs::File::create(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    let mut recorder = open(folder.path()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let text = (0..10_000).map(|_| random.alphanumeric()).collect();
        recorder.record(&at(0, Event::KernelLog(LogLine { text, suggests: None })), Vec::new);
        wait_until_written(&recorder);
    }
    recorder.record(&at(1, Event::Tick), Vec::new);
    recorder.finish();
    let files = files(folder.path());
    let bytes: u64 = files.iter().map(|file| fs::metadata(file).unwrap().len()).sum();
    assert!((800_000..=1 << 20).contains(&bytes), "{bytes}");
    assert!(foreign.exists() && !stale.exists());
    assert_eq!(lines(&files[files.len() - 2]).pop().unwrap().entry.event, Event::Tick);
}

#[test]
fn a_deleted_folder_is_reported_made_again_and_its_loss_counted() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("new");
    let mut recorder = open(&folder).unwrap();
    let mut tick = |second| {
        recorder.record(&at(second, Event::Tick), Vec::new);
        wait_until_written(&recorder);
        std::iter::from_fn(|| recorder.trouble()).collect::<Vec<_>>()
    };
    assert_eq!(tick(0), []);
    fs::remove_dir_all(&folder).unwrap();
    let failed = tick(1);
    assert!(matches!(&failed[..], [Event::AgentCoverage(report)]
        if report.hooks[0].coverage == Coverage::Failed));
    let resumed = Event::AgentCoverage(CoverageReport::of(NAME, Coverage::Attached, None));
    assert_eq!(tick(10), [resumed, Event::AgentLoss(Loss { source: NAME.into(), lost: 1 })]);
    let first = lines(&files(&folder)[0]).remove(0).entry.event;
    assert!(matches!(first, Event::RecordingSegment(segment) if segment.lost == 1));
}

#[test]
fn a_hung_writer_never_delays_the_agent_and_its_loss_is_counted() {
    static DISK: Mutex<()> = Mutex::new(());
    let hang = DISK.lock().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let mut recorder = open_with(folder.path(), |observation| {
        drop(DISK.lock());
        describe(observation)
    })
    .unwrap();
    // These calls return although the thread cannot finish even one line.
    for _ in 0..CAPACITY + 10 {
        recorder.record(&at(0, Event::Tick), Vec::new);
        recorder.request_sync();
    }
    drop(hang);
    wait_until_written(&recorder);
    recorder.record(&at(1, Event::Tick), || vec![at(1, Event::DeviceCensus)]);
    wait_until_written(&recorder);
    assert_eq!(recorder.trouble(), Some(Event::AgentLoss(Loss { source: NAME.into(), lost: 10 })));
    let last = lines(&files(folder.path()).pop().unwrap());
    assert!(matches!(&last[0].entry.event, Event::RecordingSegment(segment) if segment.lost == 10));
    assert_eq!(last[1].entry.event, Event::DeviceCensus);
}
