//! The time of a log's line. Zones are not read, so it serves only to tell near from far.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

const DAY: i64 = 86_400;
const YEAR: i64 = 365 * DAY;
/// By month, in a year that is no leap year.
const DAYS_BEFORE: [u64; 12] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334];

/// In seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// Since boot.
    Running(u64),
    OfDay(u64),
    /// Since New Year, where the year is not given.
    OfYear(u64),
    /// Since 1970.
    Dated(u64),
}

impl Clock {
    pub(crate) fn of_date(year: Option<u64>, month: u64, day: u64, of_day: u64) -> Option<Self> {
        let Some(year) = year else {
            let days = DAYS_BEFORE.get(month.checked_sub(1)? as usize)? + day.checked_sub(1)?;
            return Some(Self::OfYear(days * DAY as u64 + of_day));
        };
        let date = Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?);
        let midnight = Offset::UTC.to_timestamp(date.ok()?.at(0, 0, 0, 0)).ok()?;
        Some(Self::Dated(u64::try_from(midnight.as_second()).ok()? + of_day))
    }

    pub fn apart(self, other: Self) -> Option<u64> {
        self.since(other).map(i64::unsigned_abs)
    }

    pub(crate) fn has_date(self) -> bool {
        matches!(self, Self::OfYear(_) | Self::Dated(_))
    }

    /// Negative if this is the earlier. A day or year that is not given is taken to be the nearest.
    pub(crate) fn since(self, other: Self) -> Option<i64> {
        let nearest = |own: u64, other: u64, period: i64| {
            let ahead = (own % period as u64) as i64 - (other % period as u64) as i64;
            Some((ahead + period / 2).rem_euclid(period) - period / 2)
        };
        match (self, other) {
            (Self::Running(a), Self::Running(b)) | (Self::Dated(a), Self::Dated(b)) => {
                a.checked_signed_diff(b)
            }
            (Self::Running(_), _) | (_, Self::Running(_)) => None,
            (Self::OfDay(a), Self::OfDay(b) | Self::OfYear(b) | Self::Dated(b))
            | (Self::OfYear(a) | Self::Dated(a), Self::OfDay(b)) => nearest(a, b, DAY),
            _ => nearest(self.of_year()?, other.of_year()?, YEAR),
        }
    }

    fn of_year(self) -> Option<u64> {
        match self {
            Self::OfYear(seconds) => Some(seconds),
            Self::Dated(seconds) => {
                let time =
                    Offset::UTC.to_datetime(Timestamp::from_second(seconds.try_into().ok()?).ok()?);
                Self::of_date(None, time.month() as u64, time.day() as u64, seconds % DAY as u64)?
                    .of_year()
            }
            Self::Running(_) | Self::OfDay(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_compare_with_and_without_their_year() {
        let at = |year, month, day| Clock::of_date(year, month, day, 60).unwrap();
        assert_eq!(at(None, 1, 1).since(at(None, 12, 31)), Some(DAY));
        assert_eq!(at(None, 3, 4).since(at(Some(2024), 3, 5)), Some(-DAY));
        assert_eq!(at(Some(2025), 3, 4).since(at(Some(2024), 3, 4)), Some(YEAR));
        assert_eq!(Clock::OfDay(70).since(at(Some(2024), 3, 4)), Some(10));
        assert_eq!(Clock::Running(70).since(at(None, 3, 4)), None);
        assert_eq!(Clock::of_date(None, 13, 1, 0), None);
    }
}
