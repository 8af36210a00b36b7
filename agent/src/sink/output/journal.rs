//! The systemd journal, through its native protocol: a datagram of fields for each line.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::writer::{Destination, LineRef};
use crate::model::Severity;
use crate::sink::text::{plain, plain_json};

pub const SOCKET: &str = "/run/systemd/journal/socket";

/// journald refuses an entry of more than 1024 fields; `RDMATRACE_JSON` has the whole list.
const LONGEST_LIST: usize = 64;

pub struct Journal {
    socket: UnixDatagram,
    path: PathBuf,
}

impl Journal {
    pub fn open(path: &Path) -> io::Result<Self> {
        UnixDatagram::unbound()?.connect(path)?;
        // An unconnected socket keeps working after journald restarts.
        Ok(Self { socket: UnixDatagram::unbound()?, path: path.to_owned() })
    }
}

impl Destination for Journal {
    fn render(&mut self, line: &LineRef) -> io::Result<Vec<u8>> {
        let entry = line.entry;
        let priority = match entry.severity {
            _ if line.muted_until.is_some() => "6",
            Severity::Critical => "2",
            Severity::Error => "3",
            Severity::Warning => "4",
            Severity::Info => "6",
        };
        let message = match entry.event.verdict() {
            Some(verdict) => format!(
                "{} {} ({}): {}",
                entry.event.kind(),
                verdict.cause,
                verdict.confidence,
                entry.message
            ),
            None => entry.message.clone(),
        };
        let mut json = serde_json::to_value(line)?;
        let mut datagram = Vec::new();
        field(&mut datagram, "MESSAGE", &message);
        field(&mut datagram, "PRIORITY", priority);
        field(&mut datagram, "SYSLOG_IDENTIFIER", "rdmatrace");
        field(&mut datagram, "RDMATRACE_JSON", &plain_json(&json.to_string()));
        json["message"].take();
        flatten(&mut datagram, "RDMATRACE", &json);
        Ok(datagram)
    }

    fn write(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        // No error ends this output, not even a broken pipe.
        self.socket.send_to(bytes, &self.path).map(drop).map_err(io::Error::other)
    }
}

/// `peer.addr` becomes `RDMATRACE_PEER_ADDR`, and a list of texts a repeated field.
fn flatten(datagram: &mut Vec<u8>, name: &str, value: &Value) {
    match value {
        Value::Object(fields) => {
            for (key, value) in fields {
                flatten(datagram, &format!("{name}_{}", key.to_ascii_uppercase()), value);
            }
        }
        Value::Array(items) => {
            for text in items.iter().filter_map(Value::as_str).take(LONGEST_LIST) {
                field(datagram, name, text);
            }
        }
        Value::String(text) => field(datagram, name, text),
        Value::Number(_) | Value::Bool(_) => field(datagram, name, &value.to_string()),
        Value::Null => {}
    }
}

/// Control characters are escaped, since `journalctl --all` prints a field as it is.
fn field(datagram: &mut Vec<u8>, name: &str, value: &str) {
    let value = plain(value);
    let length = (value.len() as u64).to_le_bytes();
    datagram.extend([name.as_bytes(), b"\n", &length, value.as_bytes(), b"\n"].concat());
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::samples::entry;
    use super::*;
    use crate::model::{Line, Origin};

    #[test]
    fn fields_are_flat_and_hold_no_control_character() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let journald = UnixDatagram::bind(&path).unwrap();
        let mut journal = Journal::open(&path).unwrap();
        let fields = json!({"peer": {"addr": "192.0.2.2"}, "mounts": ["/a", "/b\nPRIORITY=0", "/\u{1b}[2J\u{9b}\u{7f}\u{202e}"], "message": "x\ny"});
        let entry = entry("incident.opened", fields);
        let mut sent = journal.render(&Line::new(7, &Origin::default(), &entry)).unwrap();
        journal.write(&mut sent).unwrap();

        let mut datagram = [0; 4096];
        let length = journald.recv(&mut datagram).unwrap();
        let (mut rest, mut fields) = (&datagram[..length], Vec::new());
        while let Some(end) = rest.iter().position(|&byte| byte == b'\n') {
            let (length, after) = rest[end + 1..].split_first_chunk().unwrap();
            let (value, after) = after.split_at(u64::from_le_bytes(*length) as usize);
            fields.push([&rest[..end], value].map(|part| str::from_utf8(part).unwrap()));
            rest = &after[1..];
        }
        let values = |name| {
            fields.iter().filter(|field| field[0] == name).map(|field| field[1]).collect::<Vec<_>>()
        };
        assert_eq!(values("MESSAGE"), ["incident.opened peer-unreachable (likely): x\\ny"]);
        assert_eq!(values("PRIORITY"), ["2"]);
        assert_eq!(values("RDMATRACE_SEQ"), ["7"]);
        assert_eq!(values("RDMATRACE_PEER_ADDR"), ["192.0.2.2"]);
        assert_eq!(
            values("RDMATRACE_MOUNTS"),
            [r"/a", r"/b\nPRIORITY=0", r"/\u{1b}[2J\u{9b}\u{7f}\u{202e}"]
        );
        assert!(fields.iter().all(|[_, value]| plain(value) == *value), "{fields:?}");
        assert_eq!(serde_json::from_str::<Line>(values("RDMATRACE_JSON")[0]).unwrap().entry, entry);
    }
}
