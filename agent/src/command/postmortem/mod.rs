//! `rdmatrace postmortem`

mod past;

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use serde_json::json;

use self::past::Past;
use super::redact::RedactFlag;
use super::replay::window::Window;
use super::{Exit, RECORDINGS};
use crate::diagnose::postmortem::{self, PostmortemDiagnosis, Target};
use crate::model::probe::{Plan, Report};
use crate::model::recording::Postmortem;
use crate::model::{Entry, Line, Origin, SCHEMA};
use crate::sink::bundle::{self, Bundle, Part, account};
use crate::sink::report;
use crate::sink::text::{Style, plain};
use crate::source::background::Task;
use crate::source::compression::decompressed;
use crate::source::deadline::Deadline;
use crate::source::device_filter::DeviceFilter;
use crate::source::setup::{self, Captured, Content};
use crate::source::{clock, host, probe, snapshot};

const CAPTURE_DEADLINE: Duration = Duration::from_secs(10);
const PROBE_DEADLINE: Duration = Duration::from_secs(12);

#[derive(clap::Args)]
pub struct Args {
    /// A mount, a path below one, or an NVMe controller; without one, all of them, and nfsd
    mount: Option<PathBuf>,
    /// Probe the servers, to tell a dead one from a blocked path, a missing listener or a stall
    #[arg(long, conflicts_with_all = ["since", "until"])]
    confirm: bool,
    /// Give up on any read after this long; an overloaded host may need more
    #[arg(long, value_name = "TIME", default_value = "4.5", value_parser = timeout)]
    timeout: Duration,
    /// Read this host's recordings from here [default: /var/lib/rdmatrace]
    #[arg(long, value_name = "DIR")]
    recordings: Vec<PathBuf>,
    /// Also write one archive for a ticket, which replay and doctor --root can read
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// Also write the verdict and a timeline as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    redact: RedactFlag,
    #[command(flatten)]
    window: Box<Window>,
}

fn timeout(text: &str) -> Result<Duration, String> {
    let span = super::duration(text)?;
    if span.as_secs() < 4 {
        Err("4s is the least, since it watches for nearly three".into())
    } else {
        Ok(span)
    }
}

pub fn run(args: Args, json: bool) -> anyhow::Result<Exit> {
    let target = args.mount.as_deref().map(normalised).transpose()?;
    let (mut found, mut past, stream) = examine(&args, target.as_deref())?;
    found.unseen.append(&mut past.flaws);
    // The recordings may not have been read in time.
    past.redactor = past.redactor.or(args.redact.redactor());
    if let Some(redactor) = &mut past.redactor {
        redactor.learn(&stream)?;
        redactor.postmortem(&mut found)?;
    }
    // The verdict comes first, whatever becomes of the files.
    if !json {
        report::print(&account::text(&Style::for_stdout(), &found))?;
    }
    let privacy = if past.redactor.is_some() { bundle::REDACTED } else { bundle::PRIVACY };
    let written = write_files(&args, &found, past, &stream);
    match (json, &written, &args.bundle) {
        (true, Ok(Some(parts)), _) => {
            let mut more = serde_json::to_value(&found)?;
            more["bundle"] = json!(parts);
            report::json(&found.findings, more)?;
        }
        (true, ..) => report::json(&found.findings, &found)?,
        (false, Ok(Some(parts)), Some(path)) => {
            let (path, listing) = (path.to_string_lossy(), bundle::listing(parts));
            report::print(&format!("\n{} holds:\n{listing}{privacy}\n", plain(&path)))?;
        }
        _ => {}
    }
    written?;
    Ok(match Exit::of(&found.findings) {
        Exit::Healthy if found.is_unsure => Exit::Unknown,
        exit => exit,
    })
}

/// The path in the form that the mount table uses. Asking the file system would hang.
fn normalised(path: &Path) -> anyhow::Result<String> {
    let name = path.to_string_lossy();
    if name.strip_prefix("nvme").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    {
        return Ok(name.into());
    }
    let mut whole = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        if part == Component::ParentDir { _ = whole.pop() } else { whole.push(part) }
    }
    Ok(whole.to_string_lossy().into())
}

/// The post-mortem, the recordings, and what was seen just now as the lines of a stream.
fn examine(args: &Args, target: Option<&str>) -> anyhow::Result<(Postmortem, Past, Vec<Entry>)> {
    let deadline = Instant::now() + args.timeout;
    let (named, window) = (args.recordings.clone(), args.window.clone());
    let redactor = args.redact.redactor();
    let draws = args.html.is_some() || args.bundle.is_some();
    // The recordings may lie on the very disk that hangs.
    let reading = Task::start(move || {
        let usual =
            Some(PathBuf::from(RECORDINGS)).filter(|usual| named.is_empty() && usual.exists());
        Past::read(&usual.map_or(named, |usual| vec![usual]), &window, draws, redactor)
    });
    if args.window.is_given() {
        let past =
            reading.result(Deadline::NEVER).ok_or_else(|| anyhow!("cannot start a thread"))??;
        if let Some(target) = target {
            postmortem::check_target(&past.ledger, &past.storage, Target(target))
                .map_err(|why| anyhow!(why))?;
        }
        return Ok((postmortem::recall(&past.ledger, target.map(Target)), past, Vec::new()));
    }
    let snapshot = snapshot::take(args.timeout);
    let diagnosis = PostmortemDiagnosis::open(&snapshot, target.map(Target));
    let probes = match &diagnosis {
        Ok(diagnosis) if args.confirm => confirm(diagnosis.plans(), args.timeout),
        _ => Vec::new(),
    };
    let late = || Err(anyhow!("reading them took longer than --timeout"));
    let past = (reading.result(Some(deadline)).unwrap_or_else(late)).unwrap_or_else(|error| Past {
        flaws: vec![format!("recordings: {error:#}")],
        ..Past::default()
    });
    match diagnosis {
        Ok(diagnosis) => {
            let found = diagnosis.conclude(&probes, &past.ledger);
            let stream = postmortem::stream(&snapshot, &found.findings);
            Ok((found, past, stream))
        }
        // After a reboot the mount may be known to the recordings alone.
        Err(why) => match postmortem::recall(&past.ledger, target.map(Target)) {
            found if found.findings.is_empty() => bail!(why),
            found => Ok((Postmortem { unseen: vec![why], ..found }, past, Vec::new())),
        },
    }
}

fn confirm(plans: Vec<Plan>, timeout: Duration) -> Vec<(Plan, Report)> {
    let reports = probe::peers(&plans, timeout.max(PROBE_DEADLINE))
        .unwrap_or_else(|error| vec![Report::unfinished(error); plans.len()]);
    plans.into_iter().zip(reports).collect()
}

/// Writes the page and the bundle, if they were asked for, and gives the bundle's contents.
fn write_files(
    args: &Args,
    found: &Postmortem,
    mut past: Past,
    stream: &[Entry],
) -> anyhow::Result<Option<Vec<Part>>> {
    if args.html.is_none() && args.bundle.is_none() {
        return Ok(None);
    }
    let host = host::name();
    let origin = Arc::new(Origin { run: format!("postmortem-{:08x}", fastrand::u32(..)), host });
    let mut lines = String::new();
    for (seq, entry) in (0..).zip(stream) {
        past.show(&origin, entry)?;
        let line = json!(Line::new(seq, &origin, entry));
        lines += &format!(
            "{}\n",
            past.redactor.as_mut().map(|it| it.json(&line)).transpose()?.unwrap_or(line)
        );
    }
    let page = past.page.render(&past.shown, Some(found), &found.unseen);
    if let Some(path) = &args.html {
        bundle::save(path, page.as_bytes())?;
    }
    let Some(path) = &args.bundle else { return Ok(None) };

    let mut report = serde_json::to_value(found)?;
    (report["schema"], report["findings"]) = (json!(SCHEMA), json!(found.findings));
    let text = account::text(&Style::bare(), found);
    let mut redactor = past.redactor;
    let host = redactor.as_mut().map_or(origin.host.clone(), |it| it.learn_host(&origin.host));
    let mut bundle = Bundle::new(&host, clock::now().time);
    bundle.single(
        "postmortem.txt",
        "the chains and the verdict, with times in UTC",
        text.as_bytes(),
    )?;
    bundle.single(
        "postmortem.json",
        "the same, as --json prints it",
        report.to_string().as_bytes(),
    )?;
    bundle.single("timeline.html", "the verdict and a timeline, for a browser", page.as_bytes())?;
    if !lines.is_empty() {
        bundle.single(
            "look.jsonl",
            "devices, QPs, mounts and kernel log lines, as seen just now",
            lines.as_bytes(),
        )?;
    }
    let (captured, incomplete) =
        setup::capture(&DeviceFilter::default(), args.timeout.max(CAPTURE_DEADLINE));
    let mut missing = Vec::from_iter(incomplete);
    bundle.begin("sys/, proc/, ...", "the devices and settings that doctor reads");
    for Captured { path, content } in captured {
        match content {
            Content::File(text) => {
                let text = redactor.as_mut().map(|it| it.captured(&path, &text)).unwrap_or(text);
                bundle.file(&path, text.as_bytes())?
            }
            Content::Link(target) => bundle.link(&path, &target)?,
            Content::Dir => bundle.folder(&path)?,
        }
    }
    bundle.begin("recordings/", "the flight recorder's latest segments of that time");
    for file in &past.files {
        let content = match &mut redactor {
            Some(redactor) => File::open(file)
                .and_then(decompressed)
                .and_then(|it| redactor.segment(BufReader::new(it))),
            None => fs::read(file),
        };
        match content {
            Ok(content) => bundle.file(
                &Path::new("recordings").join(file.file_name().unwrap_or_default()),
                &content,
            )?,
            Err(error) => missing.push(format!("{}: {error}", file.display())),
        }
    }
    missing.iter().for_each(|gap| tracing::warn!("the bundle lacks {}", plain(gap)));
    if let Some(redactor) = &mut redactor {
        missing.iter_mut().for_each(|gap| *gap = redactor.text(gap));
        bundle.privacy = bundle::REDACTED;
    }
    bundle.save(path, &missing).map(Some)
}
