//! `--redact`: replaces host names, addresses, GUIDs, users and paths, each by the same stand-in throughout.

mod addresses;
mod files;
mod names;

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::addresses::Addresses;
use self::names::Names;
use crate::model::recording::Postmortem;
use crate::model::{Entry, Event, Origin};

/// The keys of JSON whose values are names, and what they name.
const NAMES: &[(&str, &str)] = &[
    ("host", "host"),
    ("peer_host", "host"),
    ("reference_host", "host"),
    ("blamed_by", "host"),
    ("user", "user"),
    ("container", "container"),
    ("pod", "pod"),
    ("subsystem", "subsystem"),
];
const PATHS: &[&str] = &["mounts", "cgroup", "file"];
/// These hold the product's own words, by which a line is read.
const KEPT: &[&str] = &[
    "type",
    "time",
    "run",
    "incident",
    "severity",
    "cause",
    "confidence",
    "coverage",
    "resolution",
    "outcome",
    "alternatives",
    "name",
    "kernel",
    "firmware",
    "driver",
    "module",
    "tracepoint",
    "fs_type",
    "transport",
    "protocol",
    "gid_type",
];

#[derive(Default)]
pub struct Redactor {
    addresses: Addresses,
    names: Names,
}

impl Redactor {
    /// Returns the stand-in.
    pub fn learn_host(&mut self, name: &str) -> String {
        self.name("host", name)
    }

    pub fn learn_path(&mut self, path: &str) {
        self.names.learn_path(path);
    }

    /// Learns the names in data, so that a text made from it can be redacted.
    pub fn learn(&mut self, data: &impl Serialize) -> serde_json::Result<Value> {
        let mut value = serde_json::to_value(data)?;
        self.learn_value(&mut value);
        Ok(value)
    }

    pub fn text(&mut self, text: &str) -> String {
        self.names.learn_from(text);
        self.addresses.replace(&self.names.replace(text))
    }

    pub fn json(&mut self, data: &impl Serialize) -> serde_json::Result<Value> {
        let mut value = self.learn(data)?;
        visit("", &mut value, &mut |key, text| {
            *text = self.field(key, text).unwrap_or_else(|| self.text(text))
        });
        Ok(value)
    }

    pub fn data<T: Serialize + DeserializeOwned>(&mut self, data: &T) -> serde_json::Result<T> {
        serde_json::from_value(self.json(data)?)
    }

    pub fn line(
        &mut self,
        origin: &Origin,
        entry: &Entry,
    ) -> serde_json::Result<(Arc<Origin>, Entry)> {
        let origin =
            Arc::new(Origin { run: origin.run.clone(), host: self.learn_host(&origin.host) });
        // Most lines of a recording are ticks.
        Ok((origin, if entry.event == Event::Tick { entry.clone() } else { self.data(entry)? }))
    }

    pub fn postmortem(&mut self, found: &mut Postmortem) -> serde_json::Result<()> {
        self.learn(&(&found.findings, &found.chains))?;
        found.findings = self.data(&found.findings)?;
        for chain in &mut found.chains {
            chain.subject = self.data(&chain.subject)?;
            let texts = chain.links.iter_mut().map(|link| &mut link.message);
            texts.chain([&mut chain.title]).for_each(|text| *text = self.text(text));
        }
        found
            .unseen
            .iter_mut()
            .chain([&mut found.summary])
            .for_each(|text| *text = self.text(text));
        Ok(())
    }

    fn learn_value(&mut self, value: &mut Value) {
        visit("", value, &mut |key, text| {
            if self.field(key, text).is_none() {
                self.names.learn_from(text);
            }
            // A line of a log, which most messages are not.
            if key == "text" || (key == "message" && text.contains(": ")) {
                self.names.learn_from_log(text);
            }
        });
    }

    /// The stand-in of a value whose key says what it is.
    fn field(&mut self, key: &str, text: &str) -> Option<String> {
        match NAMES.iter().find(|(own, _)| *own == key) {
            _ if text.is_empty() => None,
            Some((_, kind)) => Some(self.name(kind, text)),
            None if PATHS.contains(&key) => Some(self.names.learn_path(text)),
            None if key == "export" => {
                let Some((server, path)) = text.split_once(":/") else {
                    return Some(self.name("export", text));
                };
                Some(format!(
                    "{}:{}",
                    self.learn_host(server),
                    self.names.learn_path(&format!("/{path}"))
                ))
            }
            None => None,
        }
    }

    fn name(&mut self, kind: &str, name: &str) -> String {
        match self.addresses.replace(name) {
            // A server that is named by its address.
            other if other != name && kind == "host" => other,
            _ => self.names.learn(kind, name),
        }
    }
}

/// Each string that may come from outside, with its key. A list's items have the key of the list.
fn visit(key: &str, value: &mut Value, each: &mut impl FnMut(&str, &mut String)) {
    match value {
        Value::String(text) if !KEPT.contains(&key) => each(key, text),
        Value::Array(items) => items.iter_mut().for_each(|item| visit(key, item, each)),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, value)| visit(key, value, each)),
        _ => {}
    }
}
