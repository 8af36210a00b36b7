//! `--since` and `--until`.

use std::time::Duration;

use anyhow::ensure;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

use crate::command::duration;
use crate::model::Time;

#[derive(Clone, clap::Args)]
pub struct Window {
    /// From this time on: "2026-03-01 03:00" (local), RFC 3339, 03:00 (the last one), or 2h (ago)
    #[arg(long, value_name = "TIME", value_parser = When::parse, allow_hyphen_values = true, help_heading = "Filters")]
    since: Option<When>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = When::parse, allow_hyphen_values = true, help_heading = "Filters")]
    until: Option<When>,
}

#[derive(Clone, Copy)]
pub enum When {
    At(Timestamp),
    Local(civil::DateTime),
    OfDay(civil::Time),
    Relative(Duration),
}

impl When {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        let of_day =
            ["%H:%M", "%H:%M:%S%.f"].iter().find_map(|form| civil::Time::strptime(form, text).ok());
        let span = text.trim_start_matches('-').trim_end_matches("ago").trim_end();
        (text.parse().ok().map(Self::At))
            .or(of_day.map(Self::OfDay))
            .or_else(|| text.parse().ok().map(Self::Local))
            .or_else(|| duration(span).ok().map(Self::Relative))
            .ok_or(
                "expected a time such as \"2026-03-01 03:00\", 2026-03-01T03:00:00Z, 03:00 or 2h",
            )
    }

    /// A duration counts from `now` on, and a time of day is the next one.
    pub fn after(self, now: Time) -> anyhow::Result<Time> {
        match self {
            Self::Relative(span) => Ok(Time(now.0.checked_add(span)?)),
            _ => {
                let tomorrow = Time(now.0.checked_add(Duration::from_secs(24 * 3600))?);
                self.resolve(&TimeZone::system(), now, tomorrow)
            }
        }
    }

    /// A time of day is the last one up to `latest`.
    fn resolve(self, zone: &TimeZone, now: Time, latest: Time) -> anyhow::Result<Time> {
        Ok(Time(match self {
            Self::At(time) => time,
            Self::Local(time) => zone.to_timestamp(time)?,
            Self::Relative(span) => now.0.checked_sub(span)?,
            Self::OfDay(time) => {
                let latest = zone.to_datetime(latest.0);
                let same_day = latest.date().to_datetime(time);
                zone.to_timestamp(if same_day > latest { same_day.yesterday()? } else { same_day })?
            }
        }))
    }
}

impl Window {
    pub fn is_given(&self) -> bool {
        self.since.or(self.until).is_some()
    }

    /// The two times. A time of day is looked for near `newest`, which is when the last recording begins.
    pub fn resolve(
        &self,
        now: Time,
        newest: Option<Time>,
    ) -> anyhow::Result<(Option<Time>, Option<Time>)> {
        self.resolve_in(&TimeZone::system(), now, newest)
    }

    fn resolve_in(
        &self,
        zone: &TimeZone,
        now: Time,
        newest: Option<Time>,
    ) -> anyhow::Result<(Option<Time>, Option<Time>)> {
        const HOUR_US: i64 = 3_600_000_000;
        let later = |time: Time, hours| Time::from_micros(time.micros() + hours * HOUR_US - 1);
        let latest = newest.map_or(now, |newest| later(newest, 12).min(now.max(newest)));
        let since = self.since.map(|when| when.resolve(zone, now, latest)).transpose()?;
        let latest = since.map_or(latest, |since| later(since, 24));
        let until = self.until.map(|when| when.resolve(zone, now, latest)).transpose()?;
        ensure!(until.is_none() || since <= until, "--until is before --since");
        Ok((since, until))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(since: &str, until: &str, newest: &str) -> anyhow::Result<String> {
        let window = Window { since: When::parse(since).ok(), until: When::parse(until).ok() };
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        let now = Time("2026-03-09T12:00:00Z".parse()?);
        let (since, until) = window.resolve_in(&zone, now, newest.parse().ok().map(Time))?;
        Ok([since, until]
            .into_iter()
            .flatten()
            .map(|time| time.0.strftime("%d %R ").to_string())
            .collect())
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        for (since, until, newest, expected) in [
            ("2026-03-01 03:00", "2026-03-01T03:00:00Z", "", "01 01:00 01 03:00 "),
            ("2026-03-01", "2026-03-02T03:00:00", "", "28 22:00 02 01:00 "),
            ("2h ago", "-30m", "", "09 10:00 09 11:30 "),
            ("3:00", "", "", "09 01:00 "),
            ("23:50", "00:10:30", "", "08 21:50 08 22:10 "),
            ("03:00", "", "2026-03-04T00:30:00Z", "04 01:00 "),
        ] {
            assert_eq!(resolved(since, until, newest).unwrap(), expected, "{since}");
        }
        assert!(resolved("1h", "2h", "").is_err());
        assert!(["", "25:00", "01/02/2026", "soon"].iter().all(|text| When::parse(text).is_err()));
    }
}
