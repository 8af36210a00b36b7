//! Opens an input that may be compressed. The format is told by the first bytes, never by a file name.

use std::io::{self, BufRead, BufReader, Chain, Cursor, ErrorKind, Read};

use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// The most memory that an xz or zstd file may ask of its decoder. `xz -9` needs 65 MiB.
const WINDOW_LIMIT_KIB: u32 = 66 * 1024;
/// The longest signature.
const SIGNATURE_BYTES: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    None,
    Gzip,
    Xz,
    Zstd,
}

impl Compression {
    /// The format of an input that starts with these bytes. One that cannot be read is an error.
    pub(crate) fn of(start: &[u8]) -> io::Result<Self> {
        let (name, command) = match start {
            [0x1f, 0x8b, ..] => return Ok(Self::Gzip),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => return Ok(Self::Xz),
            // pzstd starts with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                return Ok(Self::Zstd);
            }
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, 0x41 | 0x72, ..] => ("bzip2", "bzip2 -dc"),
            [0x5d, 0, 0, ..] => ("lzma", "xz -dc"),
            [0x04, 0x22, 0x4d, 0x18, ..] | [0x02, 0x21, 0x4c, 0x18, ..] => ("lz4", "lz4 -dc"),
            [b'L', b'Z', b'I', b'P', 1, ..] => ("lzip", "lzip -dc"),
            [0x89, b'L', b'Z', b'O', ..] => ("lzop", "lzop -dc"),
            [0x1f, 0x9d, ..] => ("compress", "gzip -dc"),
            [b'P', b'K', 3, 4, ..] => ("zip", "unzip -p"),
            [b'7', b'z', 0xbc, 0xaf, ..] => ("7z", "7z e -so"),
            _ => return Ok(Self::None),
        };
        Err(invalid(format!("it is compressed with {name}: pipe it through `{command}`")))
    }
}

/// An input whose first bytes have been read and put back.
type Peeked<R> = Chain<Cursor<Vec<u8>>, R>;

pub(crate) enum Decompressed<R: Read> {
    Plain(Peeked<R>),
    Gzip(Box<MultiGzDecoder<BufReader<Peeked<R>>>>),
    Xz(Box<XzReader<BufReader<Peeked<R>>>>),
    Zstd(Box<ZstdFrames<BufReader<Peeked<R>>>>),
}

/// The content of a gzip, xz or zstd input. An input that is not compressed passes through.
pub(crate) fn decompressed<R: Read>(mut input: R) -> io::Result<Decompressed<R>> {
    let mut start = Vec::new();
    input.by_ref().take(SIGNATURE_BYTES).read_to_end(&mut start)?;
    let compression = Compression::of(&start)?;
    let input = Cursor::new(start).chain(input);
    Ok(match compression {
        Compression::None => Decompressed::Plain(input),
        Compression::Gzip => Decompressed::Gzip(MultiGzDecoder::new(BufReader::new(input)).into()),
        Compression::Xz => Decompressed::Xz(
            XzReader::new_mem_limit(BufReader::new(input), true, WINDOW_LIMIT_KIB).into(),
        ),
        Compression::Zstd => Decompressed::Zstd(ZstdFrames::new(BufReader::new(input)).into()),
    })
}

impl<R: Read> Read for Decompressed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (name, read) = match self {
            Self::Plain(input) => return input.read(buffer),
            Self::Gzip(decoder) => ("gzip", decoder.read(buffer)),
            Self::Xz(decoder) => ("xz", decoder.read(buffer)),
            Self::Zstd(decoder) => ("zstd", decoder.read(buffer)),
        };
        read.map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => io::Error::new(
                error.kind(),
                format!("cannot decompress {name}: {error}; check it with `{name} -dc`"),
            ),
        })
    }
}

/// Reads every frame of a zstd file. The library's own reader stops after the first.
pub(crate) struct ZstdFrames<R> {
    input: R,
    frame: FrameDecoder,
}

impl<R: BufRead> ZstdFrames<R> {
    fn new(input: R) -> Self {
        let mut frame = FrameDecoder::new();
        frame.set_max_window_size(u64::from(WINDOW_LIMIT_KIB) * 1024);
        Self { input, frame }
    }

    fn begin_frame(&mut self) -> io::Result<()> {
        match self.frame.reset(&mut self.input) {
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => {
                io::copy(&mut self.input.by_ref().take(length.into()), &mut io::sink()).map(drop)
            }
            begun => begun.map_err(invalid),
        }
    }
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            let stored = self.frame.get_checksum_from_data();
            if !self.frame.is_finished() {
                let one = BlockDecodingStrategy::UptoBlocks(1);
                self.frame.decode_blocks(&mut self.input, one).map_err(invalid)?;
            } else if stored.is_some() && stored != self.frame.get_calculated_checksum() {
                return Err(invalid("the checksum is wrong"));
            } else if self.input.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.begin_frame()?;
            }
        }
        self.frame.read(buffer)
    }
}

fn invalid(reason: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    // Each is `printf 'QP 17\n'` piped through the tool.
    const GZIP: &[u8] =
        b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x0b\x0cP\x30\x34\xe7\x02\0\x89\xdcJ\xbb\x06\0\0\0";
    const XZ: &[u8] = b"\xfd\x37zXZ\0\0\x01i\x22\xde\x36\x02\0!\x01\x16\0\0\0t/\xe5\xa3\x01\0\x05QP\x20\x31\x37\x0a\0\0\0\x89\xdcJ\xbb\0\x01\x1a\x06\xc5\xea\xc8y\x90B\x99\x0d\x01\0\0\0\0\x01YZ";
    const ZSTD: &[u8] = b"(\xb5/\xfd\x04X\x31\0\0QP\x20\x31\x37\x0a\x87\x95\x9e\xf9";
    const PZSTD: &[u8] =
        b"P*M\x18\x04\0\0\0\x13\0\0\0(\xb5/\xfd\x04X\x31\0\0QP\x20\x31\x37\x0a\x87\x95\x9e\xf9";

    fn text(input: &[u8]) -> Result<String, String> {
        decompressed(input).and_then(io::read_to_string).map_err(|error| error.to_string())
    }

    #[test]
    fn every_part_of_a_joined_file_is_read() {
        for part in [b"QP 17\n", GZIP, XZ, ZSTD, PZSTD] {
            assert_eq!(text(&part.repeat(2)).as_deref(), Ok("QP 17\nQP 17\n"));
        }
        assert_eq!(text(b"").as_deref(), Ok(""));
    }

    #[test]
    fn a_cut_or_damaged_file_is_an_error_that_names_its_format() {
        for (name, whole) in [("gzip", GZIP), ("xz", XZ), ("zstd", ZSTD)] {
            let mut damaged = whole.to_vec();
            damaged[whole.len() - 6] ^= 1;
            for input in [&whole[..whole.len() - 3], &damaged] {
                assert!(text(input).unwrap_err().starts_with(&format!("cannot decompress {name}")));
            }
        }
    }

    #[test]
    fn another_format_is_refused_by_name() {
        for (name, start) in [("bzip2", &b"BZh11AY&SY"[..]), ("lzma", b"]\0\0\x80\0\xff")] {
            assert!(text(start).unwrap_err().contains(&format!("compressed with {name}:")));
        }
        assert_eq!(text(b"BZh1 is a host").as_deref(), Ok("BZh1 is a host"));
    }
}
