//! The files of a bundle, redacted so that `replay` and `doctor --root` still read them.

use std::io::{self, BufRead, Write};
use std::net::Ipv4Addr;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

use super::Redactor;

impl Redactor {
    /// A file of `sys/`, `proc/` or `etc/`.
    pub fn captured(&mut self, path: &Path, text: &str) -> String {
        match path.file_name().and_then(|name| name.to_str()) {
            Some("route") => text.lines().map(|line| self.route(line) + "\n").collect(),
            // Versions may look like addresses.
            Some("fw_ver" | "osrelease") => text.to_owned(),
            _ => self.text(text),
        }
    }

    /// The destination and the gateway are addresses in hex, in the host's byte order.
    fn route(&self, line: &str) -> String {
        let column = |(index, word): (usize, &str)| match u32::from_str_radix(word, 16) {
            Ok(bits) if index == 1 || index == 2 => {
                format!(
                    "{:08X}",
                    u32::from_ne_bytes(
                        self.addresses.v4(Ipv4Addr::from(bits.to_ne_bytes())).octets()
                    )
                )
            }
            _ => word.to_owned(),
        };
        line.split('\t').enumerate().map(column).collect::<Vec<_>>().join("\t")
    }

    /// A segment of a recording, compressed again. One that is still being written ends in the middle.
    pub fn segment(&mut self, lines: impl BufRead) -> io::Result<Vec<u8>> {
        let mut output = GzEncoder::new(Vec::new(), Compression::fast());
        for line in lines.lines().map_while(Result::ok) {
            if let Ok(value) = serde_json::from_str::<Value>(&line) {
                output.write_all(format!("{}\n", self.json(&value)?).as_bytes())?;
            }
        }
        output.finish()
    }
}
