//! Turns a file's bytes into UTF-8.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::source::compression::{Compression, decompressed};

/// Files that hold no text to read, and what to do instead.
const REFUSED: &[(&[u8], ErrorKind, &str)] = &[
    (
        b"LPKSHHRH",
        ErrorKind::InvalidData,
        "it is a binary journal: pipe it through `journalctl --file`",
    ),
    (b"\x7fELF", NOT_A_LOG, "it is a program or a core dump, not a log"),
];

/// The kind of error for a file that holds no log in any form.
pub(crate) const NOT_A_LOG: ErrorKind = ErrorKind::Unsupported;

/// The text in `input`. Bytes that are not valid UTF-8 pass through.
pub fn text(input: impl Read) -> io::Result<impl Read> {
    let mut input = BufReader::new(decompressed(input)?);
    let start = input.fill_buf()?;
    if let Some(&(_, kind, advice)) =
        REFUSED.iter().find(|(signature, ..)| start.starts_with(signature))
    {
        return Err(io::Error::new(kind, advice));
    }
    if Compression::of(start)? != Compression::None {
        return Err(io::Error::other("it is compressed twice"));
    }
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input))
}

/// Text in another encoding has invalid bytes too, but hardly any control characters.
pub fn refuse_binary(start: &[u8]) -> io::Result<()> {
    let length = start.iter().filter(|&&byte| byte != 0).count();
    let controls =
        start.iter().filter(|byte| matches!(byte, 1..=8 | 0x0e..=0x1a | 0x1c..=0x1f)).count();
    let invalid: usize = start.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    if controls * 50 > length && (controls + invalid) * 5 > length {
        return Err(io::Error::new(NOT_A_LOG, "it is binary data, not text"));
    }
    Ok(())
}
