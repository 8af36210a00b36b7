//! What the host's recordings hold.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use crate::command::replay::window::Window;
use crate::diagnose::merge::{self, Clocks, Selection, Wanted};
use crate::model::recording::IncidentHistory;
use crate::model::{Entry, Event, Origin, Subject};
use crate::sink::html::Page;
use crate::sink::redact::Redactor;
use crate::source::clock;
use crate::source::recording::Inputs;

/// The most that goes into a bundle, so that a ticket system accepts it.
const BUNDLED_BYTES: u64 = 32 << 20;
/// How much can be read while the host is being examined: about a day of a quiet host.
const RECENT_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct Past {
    pub ledger: IncidentHistory,
    /// The mounts and controllers in them, whenever they were seen.
    pub storage: Vec<Subject>,
    /// For the page, and so redacted if that was asked for.
    pub page: Page,
    pub shown: IncidentHistory,
    /// It has learnt the names in them.
    pub redactor: Option<Redactor>,
    /// The files for a bundle.
    pub files: Vec<PathBuf>,
    pub flaws: Vec<String>,
}

impl Past {
    /// Reads the time in `window`; if there is none, the latest recordings.
    pub fn read(
        paths: &[PathBuf],
        window: &Window,
        wants_page: bool,
        redactor: Option<Redactor>,
    ) -> anyhow::Result<Self> {
        let mut inputs = Inputs::open(paths)?;
        let (since, until) = window.resolve(clock::now().time, inputs.newest())?;
        inputs.narrow(since, until, if window.is_given() { u64::MAX } else { RECENT_BYTES });
        let (mut past, mut seen) = (Self { redactor, ..Self::default() }, HashSet::new());
        let mut selection = Selection::new(Wanted { since, until, ..Wanted::default() });
        merge::replay(inputs.tracks(), &Clocks::default(), |origin, entry| {
            let is_storage = matches!(entry.event, Event::MountAdded(_) | Event::NvmeController(_));
            if is_storage
                && seen.insert((entry.subject.mounts.clone(), entry.subject.owner.clone()))
            {
                past.storage.push(entry.subject.clone());
            }
            selection.take(origin, entry, |entry| {
                past.ledger.note(origin, entry);
                if wants_page {
                    past.show(origin, entry)?;
                } else if let (Some(redactor), Event::MountAdded(_) | Event::NvmeController(_)) =
                    (&mut past.redactor, &entry.event)
                {
                    redactor.learn(&(&**origin, entry))?;
                }
                Ok(())
            })
        })?;
        past.flaws = inputs.take_flaws();
        inputs.narrow(None, None, BUNDLED_BYTES);
        past.files = inputs.files().map(|(_, path, _)| path.to_owned()).collect();
        Ok(past)
    }

    /// Adds an entry to the page.
    pub fn show(&mut self, origin: &Arc<Origin>, entry: &Entry) -> anyhow::Result<()> {
        let redacted = self.redactor.as_mut().map(|it| it.line(origin, entry)).transpose()?;
        let (origin, entry) =
            redacted.as_ref().map_or((origin, entry), |(origin, entry)| (origin, entry));
        self.shown.note(origin, entry);
        self.page.note(&origin.host, entry);
        Ok(())
    }
}
