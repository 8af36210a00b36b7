//! A line of a stream or a recording.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Event, Finding, Moment, Observation, Severity, Subject, Time, probe};

/// The version of the JSON. It changes only if a field is removed or changes its meaning.
pub const SCHEMA: u32 = 1;

/// No line of a stream is this long.
pub const LINE_LIMIT: usize = 16 * 1024;

/// An observation joined to its owners and put into words, or a step in an incident's life.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    #[serde(flatten)]
    pub at: Moment,
    #[serde(flatten)]
    pub event: Event,
    pub severity: Severity,
    pub message: String,
    /// The incident that this belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incident: Option<String>,
    #[serde(flatten)]
    pub subject: Subject,
}

impl Entry {
    /// Whether only `--all` shows it.
    pub fn is_routine(&self) -> bool {
        let is_asked_for =
            ["agent.", "merge."].iter().any(|family| self.event.kind().starts_with(family));
        self.severity == Severity::Info && self.incident.is_none() && !is_asked_for
    }

    /// An incident's line as a finding.
    pub(crate) fn finding(&self) -> Option<Finding> {
        let (verdict, subject) = (self.event.verdict()?.clone(), self.subject.clone());
        Some(Finding { severity: self.severity, message: self.message.clone(), verdict, subject })
    }

    /// A probe fails on purpose, on this host and on the one that it connects to.
    pub(crate) fn is_of_a_probe(&self) -> bool {
        let local = match &self.event {
            Event::CmRefused(refusal) => refusal.local,
            _ => None,
        };
        let mut ports = [local, self.subject.peer].into_iter().filter_map(|peer| peer?.port);
        self.subject.is_a_probe()
            || ports
                .any(|port| port == probe::UNUSED_PORT || port == probe::cm_port(probe::SERVE_PORT))
    }
}

impl Subject {
    pub(crate) fn is_a_probe(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.comm.as_deref() == Some(probe::PROCESS))
    }
}

impl From<Entry> for Observation {
    fn from(entry: Entry) -> Self {
        Self { at: entry.at, subject: entry.subject, event: entry.event }
    }
}

/// Which start of which agent wrote a line.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Origin {
    pub run: String,
    pub host: String,
}

/// One line of rdmatrace's JSON stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Line")]
pub struct Line<O = Origin, E = Entry> {
    pub schema: u32,
    /// Counts the lines of one output, with no gaps. It gives the order, since `time` may step back.
    pub seq: u64,
    #[serde(flatten)]
    pub origin: O,
    #[serde(flatten)]
    pub entry: E,
    /// `rdmatrace mute` covers this line until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub muted_until: Option<Time>,
}

impl<'a> Line<&'a Origin, &'a Entry> {
    pub fn new(seq: u64, origin: &'a Origin, entry: &'a Entry) -> Self {
        Self { schema: SCHEMA, seq, origin, entry, muted_until: None }
    }
}

/// The JSON Schema of a line.
pub fn schema() -> schemars::Schema {
    let mut settings = schemars::generate::SchemaSettings::draft2020_12().for_serialize();
    // What is unknown is left out, never null.
    settings.transforms.push(Box::new(schemars::transform::RecursiveTransform(
        |schema: &mut schemars::Schema| {
            if let Some(serde_json::Value::Array(kinds)) = schema.get_mut("type") {
                kinds.retain(|kind| kind != "null");
                let only = kinds[0].take();
                schema.insert("type".into(), only);
            }
            let optional = schema
                .get("anyOf")
                .and_then(|choices| choices.as_array())
                .filter(|choices| choices.len() == 2 && choices[1]["type"] == "null");
            if let Some(target) = optional.map(|choices| choices[0]["$ref"].clone()) {
                schema.remove("anyOf");
                schema.insert("$ref".into(), target);
            }
        },
    )));
    settings.into_generator().into_root_schema_for::<Line>()
}
