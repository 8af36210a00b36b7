//! The host's two clocks.

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

use crate::model::{Moment, Mono, Time};

pub fn now() -> Moment {
    let mono = clock_gettime(ClockId::Monotonic);
    let micros = mono.tv_sec.unsigned_abs() * 1_000_000 + mono.tv_nsec.unsigned_abs() / 1000;
    Moment { time: Time::from_micros(Timestamp::now().as_microsecond()), mono: Mono(micros) }
}

/// A recent monotonic timestamp with its wall-clock time, from the current offset between the two.
pub fn at(mono: Mono) -> Moment {
    let now = now();
    Moment {
        time: Time::from_micros(
            now.time.micros().saturating_sub_unsigned(now.mono.0.saturating_sub(mono.0)),
        ),
        mono,
    }
}
