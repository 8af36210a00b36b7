//! The public paths of earlier releases, for programs that still use them. Nothing here is used inside.
//!
//! Each inner module is named for the path that it adds to, and that module has the one line
//! `pub use crate::compat::NAME::*;`.

pub mod diagnose {
    #[deprecated = "renamed to Reaction"]
    pub type Outcome = crate::diagnose::Reaction;

    pub mod meaning {
        pub use crate::knowledge::cm_events::{meaning as of_cm_event, of_reject};
        pub use crate::knowledge::device_events::meaning as of_async_event;
        pub use crate::knowledge::statuses::UNANSWERED;
        use crate::knowledge::{device_events, statuses};
        use crate::model::{Hypothesis, PortState, WcStatus};

        pub fn of_status(status: WcStatus) -> Option<Hypothesis> {
            statuses::meaning(status, None, None)
        }

        pub fn of_port_state(state: PortState) -> Option<Hypothesis> {
            device_events::of_port_state(state, false)
        }
    }
}

pub mod doctor {
    use crate::diagnose::usage::{UserFilter, account};
    use crate::model::{Evidence, Finding, Listing};

    #[deprecated = "renamed to Report"]
    pub type Examination = crate::diagnose::doctor::Report;

    /// Changes a finding's evidence and next steps.
    pub trait Advice {
        fn citing(self, kind: &str, seen: impl Into<String>) -> Self;
        fn advising<S: Into<String>>(self, steps: impl IntoIterator<Item = S>) -> Self;
    }

    impl Advice for Finding {
        fn citing(mut self, kind: &str, seen: impl Into<String>) -> Self {
            self.verdict.evidence.push(Evidence::new(None, kind, seen));
            self
        }

        fn advising<S: Into<String>>(mut self, steps: impl IntoIterator<Item = S>) -> Self {
            self.verdict.next_steps = steps.into_iter().map(Into::into).collect();
            self
        }
    }

    #[deprecated = "`examine` and `usage::account` include these findings"]
    pub fn stuck_devices(listing: &Listing) -> impl Iterator<Item = Finding> {
        let only = Listing { coverage: listing.coverage.clone(), ..Listing::default() };
        account(&only, &[], &Default::default(), &UserFilter::default()).findings.into_iter()
    }
}

pub mod usage {
    use crate::diagnose::usage::{UserFilter, account};
    use crate::model::setup::RdmaConfig;
    use crate::model::{Finding, Listing};

    #[deprecated = "renamed to UserFilter"]
    pub type Focus = UserFilter;

    #[deprecated = "`account` includes these findings"]
    pub fn fallbacks<'a>(
        listing: &'a Listing,
        config: &'a RdmaConfig,
    ) -> impl Iterator<Item = Finding> + 'a {
        let only = Listing { mounts: listing.mounts.clone(), ..Listing::default() };
        account(&only, &[], config, &UserFilter::default()).findings.into_iter()
    }
}

pub mod setup {
    #[deprecated = "renamed to CheckStatus"]
    pub type Outcome = crate::model::setup::CheckStatus;
    #[deprecated = "renamed to RdmaConfig"]
    pub type Wishes = crate::model::setup::RdmaConfig;
}

pub mod source_setup {
    pub use crate::source::setup::rdma_config as wishes;
}

pub mod model {
    #[deprecated = "renamed to Hypothesis"]
    pub type Reading = crate::model::Hypothesis;

    pub mod driver {
        pub use crate::knowledge::counters::{CORE_COUNTERS, CoreCounter, CounterKind as Meaning};
        pub use crate::knowledge::drivers::{DRIVERS, Driver, counter_kind as meaning, named};
    }

    pub mod vendor {
        pub use crate::knowledge::drivers::vendor_note as note;
        pub use crate::knowledge::vendor_codes::{
            MLX_INTERNAL_ERROR, status_of_syndrome, usual_status,
        };
    }
}

pub mod model_recording {
    pub use crate::model::recording::{Snapshot as Scene, StuckTask as Sleeper};

    pub use crate::model::recording::IncidentHistory as Ledger;
}

pub mod source {
    use crate::model::{DeviceInfo, Event, Subject};
    use crate::source::reader_process::ReaderProcess;
    use crate::source::sysfs::DeviceFolder;
    use crate::source::{Closed, Feed};

    pub mod survey {
        pub use crate::source::device_filter::DeviceFilter;
        pub use crate::source::devices::{DeviceMonitor as Surveyor, list as snapshot, serve};

        pub mod process {
            pub use crate::source::reader_process::{
                ReaderProcess as Reader, collect as gather, finish, init as become_child,
                send as tell,
            };
        }
    }

    pub mod forensics {
        pub use crate::source::background::Task as Errand;
        pub use crate::source::snapshot::take as look;
    }

    impl Feed {
        #[deprecated = "renamed to send_event"]
        pub fn saw(&self, subject: Subject, event: Event) -> Result<(), Closed> {
            self.send_event(subject, event)
        }
    }

    impl ReaderProcess {
        #[deprecated = "renamed to stop"]
        pub fn fate(self) -> String {
            self.stop()
        }
    }

    impl DeviceFolder {
        #[deprecated = "renamed to read_with_progress"]
        pub fn read_telling(&self, progress: &dyn Fn()) -> DeviceInfo {
            self.read_with_progress(progress)
        }
    }
}

pub mod source_hooks {
    use crate::command::watch::hook_flags::HookFlags;
    use crate::model::Observation;
    use crate::source::Feed;
    use crate::source::hooks::Hooks;

    #[deprecated = "renamed to HookFlags"]
    pub type HookArgs = HookFlags;

    impl Hooks {
        #[deprecated = "renamed to attach"]
        pub fn start(flags: &HookFlags, feed: &Feed) -> (Option<Self>, Vec<Observation>) {
            Self::attach(&flags.options(), feed)
        }
    }
}

pub mod model_fact {
    use crate::model::Hypothesis;
    pub use crate::model::fact::{
        Code as Value, LineMeaning as Claim, LogMessage as Clue, Significance as Weight,
        Software as Consumer, Statement as Sign,
    };

    impl Weight {
        pub const fn claim(self, reading: Hypothesis, words: &'static str) -> Claim {
            self.of(reading, words)
        }
    }
}

pub mod source_logs {
    pub mod words {
        pub use crate::knowledge::log_words::*;
    }
}

pub mod sink_output {
    use crate::command::watch::outputs::OutputFlags;
    use crate::model::Origin;
    use crate::sink::output::Output;

    #[deprecated]
    pub type OutputArgs = OutputFlags;

    impl Output {
        #[deprecated]
        pub fn open(args: &OutputFlags, json: bool, origin: Origin) -> anyhow::Result<Self> {
            args.start(json, origin)
        }
    }
}

/// The tests of the replay use these, so they are not marked as deprecated.
pub mod sink_recorder {
    pub use crate::command::watch::outputs::RecordFlags as RecordArgs;
    use crate::model::Origin;
    use crate::sink::recorder::Recorder;

    impl Recorder {
        pub fn open(args: &RecordArgs, origin: &Origin) -> anyhow::Result<Option<Self>> {
            args.start(origin)
        }
    }
}

pub mod sink_text {
    #[deprecated]
    pub type Narrator = crate::sink::text::StreamText;

    impl crate::sink::text::StreamText {
        #[deprecated]
        pub fn tell(&mut self, host: Option<&str>, entry: &crate::model::Entry) -> String {
            self.format(host, entry, None)
        }
    }
}

pub mod postmortem {
    #[deprecated = "renamed to PostmortemDiagnosis"]
    pub type Case<'a> = crate::diagnose::postmortem::PostmortemDiagnosis<'a>;
}

pub mod probe {
    pub use crate::model::probe::{
        ChildTask as Order, ClientConnection as Visit, ServeOptions as Terms,
        StageOutcome as Outcome,
    };
}

pub mod handshake {
    pub use crate::model::probe::handshake::Frame as Message;
}
