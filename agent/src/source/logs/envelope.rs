//! Takes a message out of what the journal, a container runtime or a log shipper puts around it.

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::stamp::stamp;
use crate::model::Name;
use crate::model::fact::Clock;

/// A longer entry is cut off here.
const LONGEST_ENTRY: usize = 1 << 20;
const MESSAGE_KEYS: &[&str] = &["/MESSAGE", "/log", "/message", "/msg", "/body", "/textPayload"];
const TIME_KEYS: &[&str] = &["/time", "/@timestamp", "/timestamp", "/ts"];
const HOST_KEYS: &[&str] = &["/kubernetes/host", "/hostname", "/host/name", "/host"];

/// What the wrapping says of a message, for when its text does not.
#[derive(Clone, Default)]
pub struct Envelope {
    pub clock: Option<Clock>,
    pub host: Option<Name>,
}

/// Is given a line's number, its plain text and its envelope.
pub type Receiver<'a> = dyn FnMut(u64, &[u8], &Envelope) + 'a;

#[derive(Default)]
pub struct Unwrapper {
    open: Option<OpenEntry>,
    follows_brace: bool,
    /// Entries of several lines were seen, so no line may be skipped.
    pub needs_every_line: bool,
}

/// An entry of `journalctl -o json-pretty` or `-o export`, as far as it has been read.
struct OpenEntry {
    is_export: bool,
    bytes: Vec<u8>,
    /// The line of its message.
    line: u64,
}

impl Unwrapper {
    pub fn line(&mut self, number: u64, raw: &[u8], receiver: &mut Receiver) {
        let is_export = raw.starts_with(b"__CURSOR=") || raw.starts_with(b"__REALTIME_TIMESTAMP=");
        let is_pretty = self.follows_brace && is_journal_field(raw);
        self.follows_brace = raw.trim_ascii_end() == b"{";
        if self.open.is_none() && (is_export || is_pretty) {
            let bytes = if is_export { Vec::new() } else { b"{".to_vec() };
            self.open = Some(OpenEntry { is_export, bytes, line: number });
            self.needs_every_line = true;
        }
        let Some(entry) = &mut self.open else { return single_line(number, raw, receiver) };
        let field = raw.trim_ascii();
        if field.starts_with(b"\"MESSAGE\"")
            || field.starts_with(b"MESSAGE=")
            || field == b"MESSAGE"
        {
            entry.line = number;
        }
        entry.bytes.extend(raw.iter().chain(b"\n"));
        let is_whole = if entry.is_export {
            field.is_empty() && export_fields(&entry.bytes).is_some()
        } else {
            raw.starts_with(b"}")
        };
        if is_whole || entry.bytes.len() > LONGEST_ENTRY {
            self.finish(receiver);
        }
    }

    /// Gives what is held back. An entry that cannot be parsed is read as plain text.
    pub fn finish(&mut self, receiver: &mut Receiver) {
        let Some(OpenEntry { is_export, bytes, line }) = self.open.take() else { return };
        let fields =
            if is_export { export_fields(&bytes) } else { serde_json::from_slice(&bytes).ok() };
        let (text, envelope) =
            fields.as_ref().and_then(content).unwrap_or((bytes, Envelope::default()));
        receiver(line, &text, &envelope);
    }
}

/// `"_PID" : "1",`
fn is_journal_field(line: &[u8]) -> bool {
    matches!(line.trim_ascii_start(), [b'"', b'_' | b'A'..=b'Z', b'_' | b'A'..=b'Z', ..])
}

fn single_line(number: u64, raw: &[u8], receiver: &mut Receiver) {
    if let Some((text, envelope)) = json_content(raw) {
        // A shipper wraps the runtime's line once more.
        let text = json_content(&text).map_or(text, |(inner, _)| inner);
        return receiver(number, text.strip_suffix(b"\n").unwrap_or(&text), &envelope);
    }
    match after_cri_prefix(raw) {
        Some(text) => {
            receiver(number, text, &Envelope { clock: stamp(raw).map(|it| it.clock), host: None })
        }
        None => receiver(number, raw, &Envelope::default()),
    }
}

fn json_content(line: &[u8]) -> Option<(Vec<u8>, Envelope)> {
    content(&line.starts_with(b"{").then(|| serde_json::from_slice(line).ok())??)
}

/// containerd and CRI-O write `2024-03-04T10:12:07.1Z stdout F text`.
fn after_cri_prefix(line: &[u8]) -> Option<&[u8]> {
    let mut fields = line.splitn(4, |&byte| byte == b' ');
    let is_cri = fields.next()?.get(10) == Some(&b'T')
        && matches!(fields.next()?, b"stdout" | b"stderr")
        && matches!(fields.next()?, b"F" | b"P");
    is_cri.then(|| fields.next().unwrap_or_default())
}

/// `NAME=text` lines, and `NAME` lines followed by a length and bytes. `None` if those are cut short.
fn export_fields(mut rest: &[u8]) -> Option<Value> {
    let mut fields = Map::new();
    while let Some(end) = memchr::memchr(b'\n', rest) {
        let line = String::from_utf8_lossy(rest[..end].trim_ascii_end());
        rest = &rest[end + 1..];
        if let Some((name, text)) = line.split_once('=') {
            fields.insert(name.into(), text.into());
        } else if !line.is_empty() {
            let (length, after) = rest.split_first_chunk()?;
            let bytes;
            (bytes, rest) = after.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
            fields.insert(line.into(), String::from_utf8_lossy(bytes).into());
        }
    }
    Some(fields.into())
}

/// An entry's text as its plain form has it.
fn content(entry: &Value) -> Option<(Vec<u8>, Envelope)> {
    let text = |keys: &[&str]| keys.iter().find_map(|key| entry.pointer(key)?.as_str());
    let message = match MESSAGE_KEYS
        .iter()
        .find_map(|key| entry.pointer(key).filter(|it| !it.is_object()))?
    {
        Value::String(text) => text.clone().into_bytes(),
        // The journal gives a message with colours or invalid UTF-8 as its bytes.
        bytes => serde_json::from_value(bytes.clone()).ok()?,
    };
    let micros = text(&["/__REALTIME_TIMESTAMP"]).and_then(|micros| micros.parse().ok());
    let prefix = micros.and_then(|micros| Timestamp::from_microsecond(micros).ok()).map(|time| {
        let program = text(&["/SYSLOG_IDENTIFIER", "/_COMM"]).unwrap_or("unknown");
        let host = text(&["/_HOSTNAME"]).unwrap_or("-");
        format!("{} {host} {program}: ", time.strftime("%Y-%m-%dT%H:%M:%SZ"))
    });
    let error = text(&["/error", "/err"]).map(|error| format!(": {error}"));
    let envelope = Envelope {
        clock: text(TIME_KEYS).and_then(|time| Some(stamp(time.as_bytes())?.clock)),
        host: text(HOST_KEYS).map(Name::from),
    };
    let parts =
        [prefix.unwrap_or_default().into_bytes(), message, error.unwrap_or_default().into_bytes()];
    Some((parts.concat(), envelope))
}
