//! Turns a file's bytes into UTF-8.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::source::compression::{Compression, decompressed};

/// Files that hold no text to read, and what to do instead.
const REFUSED: &[(&[u8], &str)] = &[
    (b"LPKSHHRH", "it is a binary journal: pipe it through `journalctl --file`"),
    (b"\x7fELF", "it is a program or a core dump, not a log"),
];

/// The text in `input`. Bytes that are not valid UTF-8 pass through.
pub fn text(input: impl Read) -> io::Result<impl Read> {
    let mut input = BufReader::new(decompressed(input)?);
    let start = input.fill_buf()?;
    if let Some((_, advice)) = REFUSED.iter().find(|(signature, _)| start.starts_with(signature)) {
        return Err(io::Error::other(*advice));
    }
    if Compression::of(start)? != Compression::None {
        return Err(io::Error::other("it is compressed twice"));
    }
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input))
}
