//! How logrotate and the kubelet name the earlier files of a log.

use std::cmp::Reverse;

pub struct Rotated<'a> {
    /// The name of the current file.
    pub base: &'a str,
    pub age: Age,
}

/// The oldest sorts first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Age {
    /// `messages-20240304`
    Dated(String),
    /// `messages.2`
    Numbered(Reverse<u32>),
    Current,
}

impl<'a> Rotated<'a> {
    pub fn of(name: &'a str) -> Self {
        let name =
            [".gz", ".xz", ".zst"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-' || c == '.');
        let suffix = &name[stem.len()..];
        if let Some(at) =
            suffix.find("-20").or(suffix.find(".20")).filter(|at| suffix.len() - at > 8)
        {
            let (base, date) = name.split_at(stem.len() + at);
            return Self { base, age: Age::Dated(date.to_owned()) };
        }
        match name.rsplit_once('.').and_then(|(base, number)| Some((base, number.parse().ok()?))) {
            Some((base, number)) => Self { base, age: Age::Numbered(Reverse(number)) },
            None => Self { base: name, age: Age::Current },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotations_share_a_base_and_sort_by_age() {
        let names = ["r2.log-20231231.xz", "r2.log-20240304", "r2.log.10.gz", "r2.log.2", "r2.log"];
        assert!(names.iter().all(|name| Rotated::of(name).base == "r2.log"));
        assert!(names.map(|name| Rotated::of(name).age).is_sorted_by(|a, b| a < b));
        assert_eq!(Rotated::of("rank-20").base, "rank-20");
    }
}
