//! `top`'s screen. It has a thread of its own, so that keys work whatever the agent is doing.

mod draw;
mod model;
mod tables;
mod view;

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event;

use self::draw::Screen;
use self::model::Dashboard;
use self::view::View;
use super::text::Style;
use crate::model::Entry;

const REDRAW: Duration = Duration::from_millis(500);

/// Dropping it restores the terminal.
pub struct Top {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    dashboard: Mutex<Dashboard>,
    is_over: AtomicBool,
}

impl Top {
    pub fn start(host: String) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let own = shared.clone();
        // This also restores the terminal on a panic.
        let terminal = ratatui::try_init()?;
        let thread = thread::Builder::new().name("screen".into()).spawn(move || {
            // An error means that the terminal has gone.
            let _ = own.show(terminal, &Screen { host, style: Style::for_stdout() });
            let _ = ratatui::try_restore();
        });
        Ok(Self { shared, thread: Some(thread.inspect_err(|_| _ = ratatui::try_restore())?) })
    }

    pub fn note(&self, entry: &Entry) {
        self.shared.dashboard().note(entry);
    }

    /// Whether the user has quit.
    pub fn is_closed(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Top {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

impl Shared {
    fn show(&self, mut terminal: DefaultTerminal, screen: &Screen) -> io::Result<()> {
        let mut view = View::default();
        while !self.is_over.load(Relaxed) {
            terminal.draw(|frame| screen.draw(frame, &self.dashboard(), &mut view))?;
            if event::poll(REDRAW)?
                && event::read()?.as_key_press_event().is_some_and(|key| !view.press(key))
            {
                break;
            }
        }
        Ok(())
    }

    fn dashboard(&self) -> MutexGuard<'_, Dashboard> {
        self.dashboard.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
