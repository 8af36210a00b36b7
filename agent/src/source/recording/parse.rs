//! One JSON line into an entry, in one pass.
//!
//! The derived reader of [`Line`](crate::model::Line) copies every field once for each level that
//! is flattened. Here the fields that all lines share are taken out as they are read, and only the
//! event's own reach its derived reader.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};
use serde::de::{
    DeserializeSeed, Deserializer, Error, IgnoredAny, IntoDeserializer, MapAccess, Visitor,
};

use crate::model::recording::{FORMAT, Recorded};
use crate::model::{Entry, Event, Moment, Mono, Origin, SCHEMA, Severity, Subject, Time};

pub enum ParseError {
    /// A later release wrote it, in a way that this one would misread.
    Newer {
        what: &'static str,
        found: u64,
        known: u32,
    },
    Malformed(String),
}

#[derive(Default)]
pub struct Parser {
    /// Of the line before, which the next one nearly always shares.
    origin: Arc<Origin>,
}

impl Parser {
    pub fn line(&mut self, text: &str) -> Result<Recorded, ParseError> {
        let mut common = CommonFields::default();
        let mut json = serde_json::Deserializer::from_str(text);
        let event = json.deserialize_map(&mut common).and_then(|event| json.end().map(|()| event));
        let (head, entry) = match (event, common.time) {
            (Ok(event), Some(time)) => {
                let CommonFields { head, mono, severity, message, incident, subject, .. } = common;
                let (at, severity) = (Moment { time, mono }, severity.unwrap_or(Severity::Info));
                (head, Some(Box::new(Entry { at, event, severity, message, incident, subject })))
            }
            (event, _) => {
                let why = event.map_or_else(|error| error.to_string(), |_| "it has no time".into());
                let head: Head =
                    serde_json::from_str(text).map_err(|_| ParseError::Malformed(why.clone()))?;
                let is_known = head.kind.as_deref().is_none_or(|kind| Event::TYPES.contains(&kind));
                if is_known && head.schema.is_none_or(|schema| schema <= SCHEMA.into()) {
                    return Err(ParseError::Malformed(why));
                }
                (head, None)
            }
        };
        let schema = head.schema.ok_or_else(|| ParseError::Malformed("it has no schema".into()))?;
        no_newer("schema", schema, SCHEMA)?;
        if let Some(Entry { event: Event::RecordingSegment(segment), .. }) = entry.as_deref() {
            no_newer("recording format", segment.format.into(), FORMAT)?;
        }
        if self.origin.run != head.run || self.origin.host != head.host {
            self.origin = Arc::new(Origin { run: head.run.into(), host: head.host.into() });
        }
        Ok(Recorded { origin: self.origin.clone(), seq: head.seq, entry })
    }
}

fn no_newer(what: &'static str, found: u64, known: u32) -> Result<(), ParseError> {
    if found > known.into() { Err(ParseError::Newer { what, found, known }) } else { Ok(()) }
}

/// What can be read of any line, whatever its type.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Head<'a> {
    schema: Option<u64>,
    seq: u64,
    #[serde(borrow)]
    run: Cow<'a, str>,
    #[serde(borrow)]
    host: Cow<'a, str>,
    #[serde(rename = "type")]
    kind: Option<String>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Default)]
struct CommonFields<'a> {
    head: Head<'a>,
    time: Option<Time>,
    mono: Mono,
    severity: Option<Severity>,
    message: String,
    incident: Option<String>,
    subject: Subject,
}

impl<'de> Visitor<'de> for &mut CommonFields<'de> {
    type Value = Event;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Event, A::Error> {
        let mut fields = EventFields { map, common: self, held: None };
        fields.held = fields.own_key()?;
        // We write the type first, but a log pipeline may have sorted the keys.
        if fields.held.take_if(|key| key == "type").is_none() {
            return Event::deserialize(MapAccessDeserializer::new(fields));
        }
        let Text(kind) = fields.map.next_value()?;
        let event = Event::with_fields(&kind, MapAccessDeserializer::new(&mut fields))?;
        while fields.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {}
        Ok(event)
    }
}

/// A line's fields, without the common ones, which it stores in `common`.
struct EventFields<'a, 'de, A> {
    map: A,
    common: &'a mut CommonFields<'de>,
    /// A key that has been read, and not yet given.
    held: Option<Cow<'de, str>>,
}

impl<'de, A: MapAccess<'de>> EventFields<'_, 'de, A> {
    /// The next key that is the event's own.
    fn own_key(&mut self) -> Result<Option<Cow<'de, str>>, A::Error> {
        let Self { map, common, .. } = self;
        let Subject { device, qp, peer, owner, mounts } = &mut common.subject;
        while let Some(Text(key)) = map.next_key()? {
            match &*key {
                "schema" => common.head.schema = map.next_value()?,
                "seq" => common.head.seq = map.next_value()?,
                "run" => common.head.run = map.next_value::<Text>()?.0,
                "host" => common.head.host = map.next_value::<Text>()?.0,
                "time" => {
                    let time = map.next_value::<Text>()?.0.parse().map_err(Error::custom)?;
                    common.time = Some(Time(time));
                }
                "mono_us" => common.mono = map.next_value()?,
                "severity" => common.severity = map.next_value()?,
                "message" => common.message = map.next_value()?,
                "incident" => common.incident = map.next_value()?,
                "device" => *device = map.next_value()?,
                "qp" => *qp = map.next_value()?,
                "peer" => *peer = map.next_value()?,
                "owner" => *owner = map.next_value()?,
                "mounts" => *mounts = map.next_value::<Option<_>>()?.unwrap_or_default(),
                _ => return Ok(Some(key)),
            }
        }
        Ok(None)
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for EventFields<'_, 'de, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        match self.held.take().map_or_else(|| self.own_key(), |key| Ok(Some(key)))? {
            Some(Cow::Borrowed(key)) => {
                seed.deserialize(BorrowedStrDeserializer::new(key)).map(Some)
            }
            Some(Cow::Owned(key)) => seed.deserialize(key.into_deserializer()).map(Some),
            None => Ok(None),
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}
