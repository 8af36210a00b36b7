//! When to ask for a listing, from which more of a layout could be learnt.

use std::time::{Duration, Instant};

use rdmatrace_records::Field::{self, *};
use rdmatrace_records::learnable;

use crate::model::Request;
use crate::source::hooks::table::{ID, QP};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// On a host whose layout cannot be learnt, listings come no more often than this.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// An object is announced before it is ready, so one listing may come too early.
const ATTEMPTS: u8 = 3;

/// Whether any of these fields has yet to be learnt.
type Lacks<'a> = &'a dyn Fn(&[Field]) -> bool;

#[derive(Default)]
pub struct Listings {
    /// How many more to ask for.
    of_qps: u8,
    of_ids: u8,
    has_srq: bool,
    pause: Duration,
    asked_at: Option<Instant>,
}

impl Listings {
    /// `what` has the bits of [`learnable`].
    pub fn note_learnable(&mut self, what: i32, lacks: Lacks) {
        if what & learnable::LISTENER != 0 {
            self.note_connection(lacks);
        }
        self.has_srq |= what & learnable::SRQ != 0;
        let of_programs = || {
            lacks(&[ResourceTask, QpUserObject, CqResource])
                || self.has_srq && lacks(&[SrqResource])
        };
        if what & learnable::CONNECTED_QP != 0 && lacks(QP)
            || what & learnable::PROGRAMS_QP != 0 && of_programs()
        {
            self.of_qps = ATTEMPTS;
        }
    }

    pub fn note_connection(&mut self, lacks: Lacks) {
        if lacks(ID) || lacks(&[IdQpNum, IdPort]) {
            self.of_ids = ATTEMPTS;
        }
    }

    /// After more of the QPs' layout was learnt. The hooks find the QPs that exist in one more listing.
    pub fn note_progress(&mut self) {
        (self.pause, self.of_qps) = (Duration::ZERO, 1);
    }

    pub fn next(&mut self, now: Instant) -> Option<Request> {
        if self.of_qps + self.of_ids == 0 || self.asked_at.is_some_and(|at| now < at + self.pause) {
            return None;
        }
        let request = if self.of_qps > 0 { Request::Inventory } else { Request::ListConnections };
        (self.of_qps, self.of_ids) = (self.of_qps.saturating_sub(1), self.of_ids.saturating_sub(1));
        (self.asked_at, self.pause) =
            (Some(now), (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE));
        Some(request)
    }
}
