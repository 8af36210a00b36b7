//! What is read from a log: its messages, and the codes and failures that they state.

mod clock;
mod context;

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Serialize, Serializer};

pub use self::clock::Clock;
pub(crate) use self::context::LinkLayer;
pub use self::context::{Context, Software};
use super::*;
pub use crate::compat::model_fact::*;

/// A code of one of the kinds that logs state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Status(WcStatus),
    Vendor(u32),
    Cm(CmEvent),
    Reject(RejectReason),
    Errno(Errno),
    Async(AsyncEvent),
    Port(PortState),
}

impl Code {
    /// Its kind, number and name, as in JSON.
    pub fn parts(self) -> (&'static str, u32, Option<&'static str>) {
        match self {
            Self::Status(code) => ("wc_status", code.0, code.name()),
            Self::Vendor(code) => ("vendor_err", code, None),
            Self::Cm(code) => ("cm_event", code.0, code.name()),
            Self::Reject(code) => ("reject_reason", code.0, code.name()),
            Self::Errno(code) => ("errno", code.0, code.name()),
            Self::Async(code) => ("async_event", code.0, code.name()),
            Self::Port(code) => ("port_state", code.0, code.name()),
        }
    }

    /// Whether it only says that a step went well.
    pub fn is_success(self) -> bool {
        use {AsyncEvent as A, CmEvent as C};
        matches!(
            self,
            Self::Status(WcStatus::SUCCESS)
                | Self::Errno(Errno(0))
                | Self::Reject(RejectReason(0))
                | Self::Port(PortState::ACTIVE)
                | Self::Async(A::PORT_ACTIVE | A::COMM_EST)
                | Self::Cm(C::ADDR_RESOLVED | C::ROUTE_RESOLVED | C::ESTABLISHED)
                | Self::Cm(C::CONNECT_REQUEST | C::CONNECT_RESPONSE | C::MULTICAST_JOIN)
        )
    }
}

/// `RETRY_EXC_ERR (12)`, or `0x81 (129)`
impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.parts()) {
            (Self::Vendor(code), _) => write!(f, "{code:#04x} ({code})"),
            (_, (_, code, name)) => write!(f, "{} ({code})", name.unwrap_or("unknown")),
        }
    }
}

/// `status=12`, `vendor=0x81`, `errno=-110` or `status=IBV_WC_RETRY_EXC_ERR`
impl FromStr for Code {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const KINDS: &str = "status, vendor, cm, reject, errno, async or port";
        let lower = text.to_ascii_lowercase().replace('-', "_");
        let (kind, value) =
            lower.split_once('=').ok_or(format!("give KIND=VALUE, where KIND is {KINDS}"))?;
        let (kind, value) = (kind.trim(), value.trim());
        let make: fn(u32) -> Self = match kind {
            "status" | "wc_status" | "wc" => |code| Self::Status(WcStatus(code)),
            "vendor" | "vendor_err" => Self::Vendor,
            "cm" | "cm_event" => |code| Self::Cm(CmEvent(code)),
            "reject" | "reject_reason" => |code| Self::Reject(RejectReason(code)),
            "errno" => |code| Self::Errno(Errno(code)),
            "async" | "async_event" => |code| Self::Async(AsyncEvent(code)),
            "port" | "port_state" => |code| Self::Port(PortState(code)),
            _ => return Err(format!("{kind:?} is not one of {KINDS}")),
        };
        // The kernel prints error numbers as negative.
        let value = if kind == "errno" { value.trim_start_matches('_') } else { value };
        let number = match value.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16),
            None => value.parse(),
        };
        let prefixed = ["_wc_", "_event_", "_rej_", "ib_port_", "ibv_port_"];
        let bare = prefixed.iter().find_map(|end| Some(value.split_once(end)?.1)).unwrap_or(value);
        let named =
            |code: &Self| code.parts().2.is_some_and(|name| name.eq_ignore_ascii_case(bare));
        number.ok().map(make).or_else(|| (0..=255).map(make).find(named)).ok_or(format!(
            "the value is not a name that {kind} has, nor a number such as 12 or 0x81"
        ))
    }
}

/// A code, where it was first stated, and how often.
#[derive(Clone, Debug, PartialEq)]
pub struct Fact {
    pub value: Code,
    pub meaning: String,
    pub file: Option<String>,
    pub line: Option<u64>,
    pub count: u64,
}

impl Serialize for Fact {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Fields<'a> {
            kind: &'a str,
            code: u32,
            #[serde(skip_serializing_if = "Option::is_none")]
            name: Option<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            line: Option<u64>,
            #[serde(skip_serializing_if = "Option::is_none")]
            file: Option<&'a str>,
            count: u64,
            meaning: &'a str,
        }
        let (kind, code, name) = self.value.parts();
        let Self { meaning, file, line, count, .. } = self;
        Fields { kind, code, name, line: *line, file: file.as_deref(), count: *count, meaning }
            .serialize(serializer)
    }
}

/// `wc_status      RETRY_EXC_ERR (12): the peer ... [line 3, 20 times]`
impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:13}  {}: {}", self.value.parts().0, self.value, self.meaning)?;
        let Some(line) = self.line else { return Ok(()) };
        let place = place(self.file.as_deref(), line);
        match self.count {
            1 => write!(f, " [{place}]"),
            count => write!(f, " [{place}, {count} times]"),
        }
    }
}

/// `line 3`, or `client.log:3`
pub fn place(file: Option<&str>, line: u64) -> String {
    file.map_or(format!("line {line}"), |file| format!("{file}:{line}"))
}

/// One message of a log, put together again if it was wrapped, and what was recognised in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LogMessage {
    pub text: String,
    pub clock: Option<Clock>,
    pub subject: Subject,
    pub context: Context,
    /// In the order of the text.
    pub mentions: Vec<Mention>,
}

impl LogMessage {
    /// The codes that could belong to `mention`: those soon after its start, then those just before.
    pub fn values_near(&self, mention: &Mention) -> impl Iterator<Item = Code> {
        let (start, end) = (mention.span.start, mention.span.end);
        let after =
            self.mentions.iter().filter(move |it| (start..end + 400).contains(&it.span.start));
        let before = self
            .mentions
            .iter()
            .rev()
            .filter(move |it| it.span.start < start && it.span.end + 60 > start);
        after.chain(before).filter_map(|it| it.sign.value())
    }

    pub fn errno_near(&self, mention: &Mention) -> Option<Errno> {
        self.values_near(mention).find_map(|value| match value {
            Code::Errno(errno) => Some(errno),
            _ => None,
        })
    }

    /// The text, or of a long one the part around `mention`.
    pub fn quote(&self, mention: &Mention) -> String {
        const LONGEST: usize = 300;
        let latest = self.text.len().saturating_sub(LONGEST);
        let start = self
            .text
            .floor_char_boundary(mention.span.start.saturating_sub(LONGEST / 2).min(latest));
        let end = self.text.floor_char_boundary(start + LONGEST);
        let mark = |cut| if cut { "..." } else { "" };
        format!("{}{}{}", mark(start > 0), &self.text[start..end], mark(end < self.text.len()))
    }
}

/// A part of a message that was recognised.
#[derive(Clone, Debug, PartialEq)]
pub struct Mention {
    /// From 1; 0 for a code that was looked up.
    pub line: u64,
    pub span: Range<usize>,
    pub sign: Statement,
}

/// What a part of a message says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statement {
    States(Code),
    /// What that means depends on the error number beside it.
    Failed(Call),
    /// A known line, with its row's meaning.
    Shows(LineMeaning),
    /// A fault of this kind has ended.
    Over(Cause),
    /// This software runs over RDMA here.
    Uses(Software),
    /// The port that is being listed is an Ethernet port.
    EthernetPort,
    /// A listing of devices comes to the message's device.
    ListsDevice,
    /// A counter, by its name in sysfs, has this value.
    Counts(&'static str, u64),
    /// A command or session begins. The lines that follow have its device and peer.
    Heading,
    /// Nothing but what is in the message's subject and context.
    Context,
}

impl Statement {
    pub fn value(self) -> Option<Code> {
        match self {
            Self::States(value) => Some(value),
            _ => None,
        }
    }

    /// Whether it is an error number or a vendor code, which other software prints too.
    pub(crate) fn needs_context(self) -> bool {
        matches!(self, Self::States(Code::Errno(_) | Code::Vendor(_)))
    }

    /// Whether it shows by itself that its message is about an RDMA failure.
    pub(crate) fn is_rdma_failure(self) -> bool {
        match self {
            Self::Shows(meaning) => {
                meaning.only_if.is_none()
                    && !matches!(meaning.weight, Significance::Hint | Significance::LastResort)
            }
            Self::States(code) => !self.needs_context() && !code.is_success(),
            Self::Failed(_) => true,
            _ => false,
        }
    }
}

/// The cause that a known line points to, and how much the line says by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LineMeaning {
    pub weight: Significance,
    pub reading: Hypothesis,
    /// A sentence for the finding.
    pub words: &'static str,
    /// The line is the same over TCP, so it counts only if this software is seen to use RDMA.
    pub only_if: Option<Software>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Significance {
    /// A failure that names its cause.
    Fault,
    /// Something is wrong, and may not have failed yet.
    Caution,
    /// Normal by itself; the cause only of failures that it would explain.
    Hint,
    /// A failure that any nearby fault explains better.
    Symptom,
    /// A failure that counts only where no line near it shows another.
    LastResort,
}

impl Significance {
    pub(crate) const fn of(self, reading: Hypothesis, words: &'static str) -> LineMeaning {
        LineMeaning { weight: self, reading, words, only_if: None }
    }
}

/// A step that can fail, by whichever function it is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Open,
    Register,
    CreateQueue,
    /// Creating a queue for a kernel consumer, which no memlock limit binds.
    CreateKernelQueue,
    /// Mapping a kernel consumer's buffers for a request.
    MapKernelMemory,
    /// Giving a QP or an address handle its peer.
    SetPath,
    /// Moving a QP to a state that takes no path.
    Transition,
    FindGid,
    Bind,
    ResolveAddr,
    ResolveRoute,
    Connect,
    Post,
    JoinMulticast,
    /// Asking NFS to listen or mount over RDMA.
    StartNfs,
    /// A query, a release, or another verb that tells little.
    Other,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_read_by_number_or_name() {
        for text in
            ["status=12", "wc-status = 0xC", "status=retry_exc_err", "status=IBV_WC_RETRY_EXC_ERR"]
        {
            assert_eq!(text.parse(), Ok(Code::Status(WcStatus::RETRY_EXC_ERR)), "{text}");
        }
        assert_eq!("errno=-110".parse(), Ok(Code::Errno(Errno::ETIMEDOUT)));
        assert_eq!("async=IBV_EVENT_PORT_ERR".parse(), Ok(Code::Async(AsyncEvent::PORT_ERR)));
        for text in ["12", "status=", "status=-12", "colour=1", "vendor=f5", "status=99999999999"] {
            assert!(text.parse::<Code>().is_err(), "{text}");
        }
    }
}
