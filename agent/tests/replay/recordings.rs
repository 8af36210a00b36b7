//! What the recorder writes, read back whole, cut and damaged.

use std::io::Read;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rdmatrace::model::{Event, Line, Observation, Origin};
use rdmatrace::sink::recorder::{RecordArgs, Recorder};
use rdmatrace::source::recording::Inputs;

use super::*;

const PER_SEGMENT: usize = 10;

fn log_line(second: usize, text: &str) -> Observation {
    let time = format!("2026-03-01T03:00:{second:02}Z");
    let line =
        json!({"type": "kernel.log", "time": time, "mono_us": second * 1_000_000, "text": text});
    serde_json::from_value(line).unwrap()
}

/// Three segments of several writes each: the observations, and the files.
fn record(desk: &Desk) -> (Vec<Observation>, Vec<PathBuf>) {
    let folder = desk.path("recordings");
    let args = RecordArgs {
        record: Some(folder.clone()),
        record_size: 1 << 20,
        record_age: Duration::from_secs(80),
    };
    let mut recorder =
        Recorder::open(&args, &Origin { run: "r".into(), host: "h".into() }).unwrap().unwrap();
    let observations: Vec<_> =
        (0..3 * PER_SEGMENT).map(|second| log_line(second, &format!("line {second}"))).collect();
    for (second, observation) in observations.iter().enumerate() {
        recorder.record(observation, || vec![log_line(second, "inventory")]);
        if second % 3 == 0 {
            recorder.sync();
        }
    }
    recorder.finish();
    let mut files: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    assert_eq!(files.len(), 3);
    (observations, files)
}

fn texts(outcome: &Outcome) -> Vec<String> {
    outcome
        .lines("kernel.log")
        .iter()
        .map(|line| line["text"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn an_inventory_is_used_only_where_the_segment_before_is_missing() {
    let desk = Desk::new();
    let (_, files) = record(&desk);
    let lines = |seconds: std::ops::Range<usize>| {
        seconds.map(|second| format!("line {second}")).collect::<Vec<_>>()
    };
    let inventory = || vec!["inventory".to_owned()];
    let replay = |order: &[usize]| {
        let names = order
            .iter()
            .map(|&index| format!("recordings/{}", files[index].file_name().unwrap().display()));
        desk.replay(&format!("--json --all {}", names.collect::<Vec<_>>().join(" ")))
    };
    assert_eq!(texts(&replay(&[2, 0, 1, 0])), lines(0..30));
    assert_eq!(texts(&replay(&[1])), [inventory(), lines(10..20)].concat());
    let gap = replay(&[0, 2]);
    assert_eq!(texts(&gap), [lines(0..10), inventory(), lines(20..30)].concat());
    assert_eq!(gap.lines("agent.loss")[0]["lost"], 12);
    let joined: Vec<u8> = files.iter().flat_map(|file| fs::read(file).unwrap()).collect();
    assert_eq!(texts(&desk.replay_from("--json --all", &joined)), lines(0..30));
}

#[derive(Clone, Debug)]
enum Harm {
    Cut,
    /// As after a power cut, when the size reached the disk and the data did not.
    Zeroed,
    Flipped(u8),
    Overwritten(Vec<u8>),
}

#[test]
fn harm_to_a_segment_costs_only_that_segment_invents_nothing_and_is_reported() {
    let desk = Desk::new();
    let (observations, files) = record(&desk);
    let harms = prop_oneof![
        Just(Harm::Cut),
        Just(Harm::Zeroed),
        (0..8u8).prop_map(Harm::Flipped),
        prop::collection::vec(any::<u8>(), 1..300).prop_map(Harm::Overwritten),
    ];
    let config = Config {
        cases: 600,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..Config::default()
    };
    let cases = (0..files.len(), any::<prop::sample::Index>(), harms);
    let outcome = TestRunner::new(config).run(&cases, |(victim, place, harm)| {
        let whole = fs::read(&files[victim]).unwrap();
        let (mut bytes, at) = (whole.clone(), place.index(whole.len()));
        match &harm {
            Harm::Cut => bytes.truncate(at),
            Harm::Zeroed => bytes[at..].fill(0),
            Harm::Flipped(bit) => bytes[at] ^= 1 << bit,
            Harm::Overwritten(junk) => {
                bytes[at..].iter_mut().zip(junk).for_each(|(own, junk)| *own = *junk)
            }
        }
        fs::write(&files[victim], bytes).unwrap();
        let inputs = Inputs::open(&[desk.path("recordings")]).unwrap();
        let lines = inputs.tracks().into_iter().flat_map(|track| track.lines);
        let mut read: Vec<Observation> =
            lines.map(|line| (*line.unwrap().entry.unwrap()).into()).collect();
        read.retain(|line| matches!(&line.event, Event::KernelLog(log) if log.text != "inventory"));
        fs::write(&files[victim], &whole).unwrap();

        let mut kept = observations.clone();
        kept.retain(|observation| read.contains(observation));
        prop_assert_eq!(&read, &kept);
        let mut lost = observations.iter().enumerate().filter(|(_, it)| !read.contains(it));
        prop_assert!(lost.all(|(index, _)| index / PER_SEGMENT == victim));
        // A cut between two writes leaves a whole, shorter file.
        let is_clean_cut = matches!(harm, Harm::Cut) && whole[at..].starts_with(&whole[..8]);
        let name = files[victim].display().to_string();
        let is_reported = inputs.take_flaws().iter().any(|flaw| flaw.starts_with(&name));
        prop_assert!(read.len() == observations.len() || is_clean_cut || is_reported);
        Ok(())
    });
    outcome.unwrap();
}

fn format_1() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/format-1")
}

/// The fixture must never be made again: it stands for the recordings that users have.
#[test]
fn format_1_is_read_whole_and_gives_its_incident() {
    let desk = Desk::new();
    std::os::unix::fs::symlink(format_1(), desk.path("fixture")).unwrap();
    let merged = desk.replay("--json fixture");
    assert_eq!(merged.stderr, "");
    let mut steps = merged.lines("incident.");
    steps.retain(|line| line["host"] == "client");
    let (first, last) = (&steps[0], &steps[steps.len() - 1]);
    assert!(steps.iter().all(|line| line["incident"] == first["incident"]), "{steps:#?}");
    assert_eq!(
        (&first["cause"], &first["mounts"]),
        (&json!("peer-unreachable"), &json!(["/mnt/data"]))
    );
    assert_eq!(last["resolution"], "recovered");
    let ahead = merged.lines("merge.clock")[0]["ahead_ms"].as_i64().unwrap();
    assert!((27_900..29_000).contains(&ahead), "{ahead}");
    assert_eq!(merged.lines("merge.connection").len(), 1);
}

#[test]
fn the_quick_reader_agrees_with_the_derived_one() {
    let inputs = Inputs::open(&[format_1().join("client")]).unwrap();
    let mut text = String::new();
    for (_, path, _) in inputs.files() {
        flate2::read::MultiGzDecoder::new(fs::File::open(path).unwrap())
            .read_to_string(&mut text)
            .unwrap();
    }
    let derived: Vec<_> =
        text.lines().map(|line| serde_json::from_str::<Line>(line).unwrap().entry).collect();
    let lines = inputs.tracks().into_iter().flat_map(|track| track.lines);
    assert!(derived.len() > 50);
    assert_eq!(lines.map(|line| *line.unwrap().entry.unwrap()).collect::<Vec<_>>(), derived);
}

/// Without `--all`, the routine steps of QPs are not put into words unless an incident needs them.
#[test]
fn hiding_routine_lines_changes_no_other() {
    let desk = Desk::new();
    let is_shown = |line: &Value| {
        let kind = line["type"].as_str().unwrap();
        line["severity"] != "info" || line["incident"].is_string() || kind.starts_with("agent.")
    };
    let mut compared = 0;
    for file in fs::read_dir("../tests/fixtures/lab").unwrap().map(|entry| entry.unwrap().path()) {
        if file.extension().is_some_and(|ending| ending == "gz") {
            desk.put("recording.jsonl.gz", fs::read(&file).unwrap());
            let mut all = desk.replay("--json --all recording.jsonl.gz").lines("");
            all.retain(is_shown);
            assert_eq!(desk.replay("--json recording.jsonl.gz").lines(""), all, "{file:?}");
            compared += all.len();
        }
    }
    assert!(compared > 0);
}
