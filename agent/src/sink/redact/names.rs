//! Stand-ins for host names, users and paths. These have no shape of their own, so they are learnt
//! from where they stand, and then replaced everywhere.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::knowledge::log_context;

/// Paths below these are the same on every host, and the findings need them.
const SYSTEM: &[&str] = &[
    "/sys",
    "/proc",
    "/dev",
    "/etc",
    "/usr",
    "/lib",
    "/lib64",
    "/bin",
    "/sbin",
    "/var/lib/rdmatrace",
];
/// Names that say nothing of a site, and that are words in the messages too.
const COMMON: &[&str] = &[
    "client",
    "server",
    "host",
    "localhost",
    "node",
    "peer",
    "target",
    "storage",
    "nfs",
    "rdma",
    "root",
    "test",
    "none",
];
/// Where free text shows a host name or a user. A path runs to the next space or punctuation.
const HOSTS: &str = r"(?x-u)
    (?:^|[\s=(])(?<a>[A-Za-z][\w.-]*):/(?u:[^/])
  | \b(?<b>[A-Za-z][\w-]*(?:\.[A-Za-z0-9][\w-]*)*\.(?:com|org|net|edu|gov|io|local|lan|internal|cluster|example|corp))\b";
const USERS: &str = r"(?-u)/home/(?<a>[\w.-]+)|(?:^|[\s\[])(?<b>[a-z][\w.-]*)@[A-Za-z][\w.-]*[ :](?u:\S)*[#$] |\buser(?:name)?=(?<c>[\w.-]+)";
const TOKENS: &str = r#"(?<path>(?:^|[\s=:(\["',])/[^\s/:;,()\[\]"'<>{}*][^\s:;,()\[\]"'<>{}]*)|(?<word>[\w-]+(?:\.[\w-]+)*)"#;

static REGEXES: LazyLock<Option<[Regex; 3]>> = LazyLock::new(|| {
    Some([Regex::new(HOSTS).ok()?, Regex::new(USERS).ok()?, Regex::new(TOKENS).ok()?])
});

#[derive(Default)]
pub struct Names {
    /// Hosts, users and ids, in lower case.
    words: HashMap<String, String>,
    /// Of paths.
    parts: HashMap<String, String>,
    /// Paths and other names that free text does not show the ends of, in each way that they are written.
    phrases: BTreeMap<String, String>,
}

impl Names {
    /// Returns the stand-in, such as `host1`.
    pub fn learn(&mut self, kind: &str, name: &str) -> String {
        let number = self.words.len() + 1;
        let stand_in = self
            .words
            .entry(name.to_lowercase())
            .or_insert_with(|| format!("{kind}{number}"))
            .clone();
        if let Some((short, _)) = name.split_once('.') {
            self.words.entry(short.to_lowercase()).or_insert(stand_in.clone());
        }
        if !name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)) {
            self.learn_phrase(name, &stand_in);
        }
        stand_in
    }

    /// Returns the stand-in, in which folders stay within one another.
    pub fn learn_path(&mut self, path: &str) -> String {
        let stand_in = self.path(path);
        if path.len() > 1
            && (!path.starts_with('/')
                || !path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)))
        {
            self.learn_phrase(path, &stand_in);
        }
        stand_in
    }

    fn learn_phrase(&mut self, phrase: &str, stand_in: &str) {
        let in_mount_table = phrase
            .replace('\\', "\\134")
            .replace(' ', "\\040")
            .replace('\t', "\\011")
            .replace('\n', "\\012");
        let forms =
            [phrase.to_owned(), crate::sink::text::plain(phrase).into_owned(), in_mount_table];
        self.phrases.extend(forms.map(|form| (form, stand_in.to_owned())));
    }

    /// Learns the hosts and users that a text shows.
    pub fn learn_from(&mut self, text: &str) {
        let Some([hosts, users, _]) = &*REGEXES else { return };
        for (kind, regex) in [("host", hosts), ("user", users)] {
            for found in regex.captures_iter(text) {
                found.iter().skip(1).flatten().for_each(|name| _ = self.learn(kind, name.as_str()));
            }
        }
    }

    /// The same for a line of a log, in the ways that `explain` knows.
    pub fn learn_from_log(&mut self, line: &str) {
        let (_, context) = log_context::of_message(line, &line.to_ascii_lowercase());
        context.host_names().for_each(|name| _ = self.learn("host", name));
    }

    pub fn replace(&mut self, text: &str) -> String {
        let Some([.., tokens]) = &*REGEXES else { return String::new() };
        // In this order a phrase comes before those that it starts with. The mark keeps the result as it is.
        let phrases = self.phrases.iter().rev().filter(|(phrase, _)| text.contains(*phrase));
        let marked = phrases.fold(text.replace('\0', ""), |text, (phrase, stand_in)| {
            text.replace(phrase, &format!("\0{stand_in}\0"))
        });
        let mut replace = |part: &str| {
            tokens.replace_all(part, |found: &Captures| self.token(found)).into_owned()
        };
        marked
            .split('\0')
            .enumerate()
            .map(|(index, part)| if index % 2 == 0 { replace(part) } else { part.to_owned() })
            .collect()
    }

    fn token(&mut self, found: &Captures) -> String {
        let token = &found[0];
        if let Some(start) = token.find('/') {
            let path = token[start..].trim_end_matches('.');
            return format!(
                "{}{}{}",
                &token[..start],
                self.path(path),
                &token[start + path.len()..]
            );
        }
        let known = |word: &str| {
            self.words
                .get(&word.to_lowercase())
                .filter(|_| !COMMON.contains(&word.to_lowercase().as_str()))
        };
        // As in `node-a.log` or `node-a.4211`.
        let by_parts = || {
            token
                .split('.')
                .map(|part| known(part).map_or(part, String::as_str))
                .collect::<Vec<_>>()
                .join(".")
        };
        known(token).cloned().unwrap_or_else(by_parts)
    }

    fn path(&mut self, path: &str) -> String {
        if SYSTEM.iter().any(|folder| std::path::Path::new(path).starts_with(folder)) {
            return path.to_owned();
        }
        let mut part = |name: &str| {
            let number = self.parts.len() + 1;
            self.parts.entry(name.to_owned()).or_insert_with(|| format!("path{number}")).clone()
        };
        path.split('/')
            .map(|name| if name.is_empty() { String::new() } else { part(name) })
            .collect::<Vec<_>>()
            .join("/")
    }
}
