//! Finds the size above which packets are lost.
//!
//! A transfer that passes takes microseconds, while one that is lost takes seconds and its
//! connection. So the sizes climb, coarsely and then finely, which finds the limit with two losses;
//! halving would cost up to ten.

use std::iter;
use std::time::Instant;

use rdmatrace::model::probe::handshake::SCRATCH_BYTES;
use rdmatrace::model::probe::{Failure, LARGEST_MTU};

use crate::connection::{ANSWER, Connection};
use crate::link::SMALL;

/// Packets are padded to a multiple of this.
const WORD: u32 = 4;
/// On how many more connections a limit must show.
const REPEATS: usize = 2;
/// How often the smaller size must pass on each. Under random loss, it fails about as often as the
/// larger one.
const PASSES: usize = 16;

struct Loss {
    passed: u32,
    lost: u32,
    inbound: bool,
}

pub fn run(
    connect_to: &dyn Fn(Instant) -> Result<Connection, Failure>,
    end: Instant,
) -> Result<String, Failure> {
    find_limit(|sizes| climb(connect_to(soon(end))?, sizes, end))
}

/// `climb` transfers the sizes in order, on a new connection, until one is lost.
fn find_limit(
    mut climb: impl FnMut(&mut dyn Iterator<Item = u32>) -> Result<Option<Loss>, Failure>,
) -> Result<String, Failure> {
    let packets = (SMALL..LARGEST_MTU).step_by(SMALL as usize);
    let messages = (LARGEST_MTU.ilog2()..=SCRATCH_BYTES.ilog2()).map(|power| 1 << power);
    let Some(coarse) = climb(&mut packets.chain(messages))? else {
        return Ok(format!("wrote and read back sizes up to {} KiB", SCRATCH_BYTES / 1024));
    };
    let step = ((coarse.lost - coarse.passed) / 16).max(WORD);
    let mut sizes = (coarse.passed.max(WORD)..=coarse.lost).step_by(step as usize);
    let Loss { passed, lost, inbound } =
        climb(&mut sizes)?.ok_or(Failure::Erratic { bytes: coarse.lost })?;
    if passed == 0 {
        return Err(Failure::Silence);
    }
    // The size is the cause only if the smaller one passes again and the larger one is lost again.
    for _ in 0..REPEATS {
        let again = climb(&mut iter::repeat_n(passed, PASSES).chain([lost]))?;
        if again.ok_or(Failure::Erratic { bytes: lost })?.lost != lost {
            return Err(Failure::Silence);
        }
    }
    Err(Failure::TooLarge { passes_bytes: passed, fails_bytes: lost, inbound })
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

#[cfg(test)]
mod tests {
    use super::*;

    fn first_loss(
        sizes: &mut dyn Iterator<Item = u32>,
        mut is_lost: impl FnMut(u32) -> bool,
    ) -> Option<Loss> {
        let mut passed = 0;
        for size in sizes {
            if is_lost(size) {
                return Some(Loss { passed, lost: size, inbound: false });
            }
            passed = size;
        }
        None
    }

    /// Each connection loses what is larger than its limit.
    fn sweep(limits: &[u32]) -> Result<String, Failure> {
        let mut limits = limits.iter();
        find_limit(|sizes| {
            let limit = *limits.next().expect("a limit for each connection");
            Ok(first_loss(sizes, |size| size > limit))
        })
    }

    #[test]
    fn a_limit_that_holds_is_found() {
        assert!(sweep(&[u32::MAX]).is_ok());
        for (passes_bytes, fails_bytes) in [(840, 844), (51200, 53248)] {
            let limit = Failure::TooLarge { passes_bytes, fails_bytes, inbound: false };
            assert_eq!(sweep(&[passes_bytes; 4]), Err(limit));
        }
    }

    #[test]
    fn random_loss_is_no_limit() {
        let erratic = |bytes| Err(Failure::Erratic { bytes });
        assert_eq!(sweep(&[51200, u32::MAX]), erratic(65536));
        assert_eq!(sweep(&[51200, 51200, u32::MAX]), erratic(53248));
        assert_eq!(sweep(&[840, 840, 840, u32::MAX]), erratic(844));
        assert_eq!(sweep(&[840, 0]), Err(Failure::Silence));
        assert_eq!(sweep(&[840, 840, 840, 0]), Err(Failure::Silence));
    }

    #[test]
    fn losing_every_other_large_transfer_is_no_limit() {
        let mut is_lost = [true, false].into_iter().cycle();
        let result = find_limit(|sizes| {
            Ok(first_loss(sizes, |size| size > 16384 && is_lost.next() == Some(true)))
        });
        assert_eq!(result, Err(Failure::Silence));
    }
}
