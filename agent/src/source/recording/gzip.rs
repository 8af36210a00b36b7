//! Text from gzip members, each given only after its checksum has passed. A damaged member is left
//! out, and reading goes on at the next.

use std::io::{self, BufRead, ErrorKind, Read};

use flate2::bufread::GzDecoder;

/// More than any member of the recorder's. A longer one is given piece by piece, unchecked.
const HOLD_BYTES: u64 = 1 << 20;
const MAGIC: [u8; 3] = [0x1f, 0x8b, 8];

pub enum Piece {
    Text,
    /// The input ends inside a member.
    Truncated,
    Damaged,
    End,
}

pub struct Members<R> {
    /// Inside a member; `None` at the end.
    decoder: Option<GzDecoder<R>>,
    /// What became of the member that has just ended.
    ended: Option<Piece>,
}

impl<R: BufRead> Members<R> {
    pub fn new(input: R) -> Self {
        Self { decoder: Some(GzDecoder::new(input)), ended: None }
    }

    /// Appends the next piece of text, or says why there is none.
    pub fn read(&mut self, text: &mut Vec<u8>) -> io::Result<Piece> {
        if let Some(ended) = self.ended.take() {
            let Some(mut input) = self.decoder.take().map(GzDecoder::into_inner) else {
                return Ok(Piece::End);
            };
            let skipped = skip_to_member(&mut input)?;
            self.decoder = (!input.fill_buf()?.is_empty()).then(|| GzDecoder::new(input));
            match ended {
                Piece::Text if skipped => return Ok(Piece::Damaged),
                Piece::Text => {}
                flaw => return Ok(flaw),
            }
        }
        let Some(decoder) = &mut self.decoder else { return Ok(Piece::End) };
        let before = text.len();
        self.ended = match decoder.take(HOLD_BYTES).read_to_end(text) {
            Ok(length) => (length < HOLD_BYTES as usize).then_some(Piece::Text),
            Err(error) if error.raw_os_error().is_some() => return Err(error),
            Err(error) => {
                let is_truncated = error.kind() == ErrorKind::UnexpectedEof;
                // What gzip(1) wrote is one member, so a truncated file would otherwise lose everything.
                let is_foreign = decoder
                    .header()
                    .is_some_and(|header| (header.mtime(), header.operating_system()) != (0, 255));
                if !(is_truncated && is_foreign) {
                    text.truncate(before);
                }
                Some(if is_truncated { Piece::Truncated } else { Piece::Damaged })
            }
        };
        Ok(Piece::Text)
    }
}

/// Says whether there was anything to skip.
fn skip_to_member(input: &mut impl BufRead) -> io::Result<bool> {
    let mut skipped = false;
    loop {
        let bytes = input.fill_buf()?;
        let starts_member = |&at: &usize| bytes[at..].iter().zip(&MAGIC).all(|(a, b)| a == b);
        let junk = memchr::memchr_iter(MAGIC[0], bytes).find(starts_member).unwrap_or(bytes.len());
        if junk == 0 {
            return Ok(skipped);
        }
        input.consume(junk);
        skipped = true;
    }
}
