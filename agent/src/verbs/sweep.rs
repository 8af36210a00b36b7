//! Finds the size above which packets are lost.
//!
//! A transfer that passes takes microseconds, while one that is lost takes seconds and its
//! connection. So the sizes climb, coarsely and then finely, which costs two losses; halving would
//! cost up to ten.

use std::time::Instant;

use rdmatrace::model::probe::handshake::SCRATCH_BYTES;
use rdmatrace::model::probe::{Failure, LARGEST_MTU};

use crate::connection::{ANSWER, Connection};
use crate::link::SMALL;

/// Packets are padded to a multiple of this.
const WORD: u32 = 4;

struct Loss {
    passed: u32,
    lost: u32,
    inbound: bool,
}

pub fn run(
    connect_to: &dyn Fn(Instant) -> Result<Connection, Failure>,
    end: Instant,
) -> Result<String, Failure> {
    let climb = |sizes: &mut dyn Iterator<Item = u32>| climb(connect_to(soon(end))?, sizes, end);
    let packets = (SMALL..LARGEST_MTU).step_by(SMALL as usize);
    let messages = (LARGEST_MTU.ilog2()..=SCRATCH_BYTES.ilog2()).map(|power| 1 << power);
    let Some(coarse) = climb(&mut packets.chain(messages))? else {
        return Ok(format!("wrote and read back sizes up to {} KiB", SCRATCH_BYTES / 1024));
    };
    let step = ((coarse.lost - coarse.passed) / 16).max(WORD);
    let mut sizes = (coarse.passed.max(WORD)..=coarse.lost).step_by(step as usize);
    match climb(&mut sizes)? {
        // The size is the cause only if the smaller one passes again.
        Some(Loss { passed: passed @ 1.., lost, inbound })
            if climb(&mut [passed].into_iter())?.is_none() =>
        {
            Err(Failure::TooLarge { passes_bytes: passed, fails_bytes: lost, inbound })
        }
        Some(_) => Err(Failure::Silence),
        None => Err(Failure::Erratic { bytes: coarse.lost }),
    }
}

fn soon(end: Instant) -> Instant {
    end.min(Instant::now() + ANSWER)
}

fn climb(
    mut connection: Connection,
    sizes: impl Iterator<Item = u32>,
    end: Instant,
) -> Result<Option<Loss>, Failure> {
    let mut passed = 0;
    for size in sizes {
        let outbound = connection.write(size, soon(end));
        let inbound = outbound.is_ok();
        match outbound.and_then(|()| connection.read_back(soon(end))) {
            Ok(()) => passed = size,
            Err(failure) if failure.is_silence() => {
                return Ok(Some(Loss { passed, lost: size, inbound }));
            }
            Err(failure) => return Err(failure),
        }
    }
    Ok(None)
}
