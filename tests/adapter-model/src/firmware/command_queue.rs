//! How commands come in and answers go out. Signatures are neither checked nor made.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::Opcode;
use crate::field::{Field, Part, bytes};
use crate::function::Function;
use crate::memory::Memory;
use crate::queues::{Event, EventType};

const SLOTS: u32 = 32;
const ENTRY_SIZE: usize = 64;
const INPUT_LENGTH: Field = bytes(4, 4);
const INPUT_MAILBOX: Field = bytes(8, 8);
const INPUT: Part = Part(16);
const OUTPUT: Part = Part(32);
const OUTPUT_MAILBOX: Field = bytes(48, 8);
const OUTPUT_LENGTH: Field = bytes(56, 4);
const STATUS_AND_OWNER: Field = bytes(63, 1);

/// An entry holds this much of the input and of the output. The rest is in a chain of mailboxes.
const INLINE_SIZE: usize = 16;
const MAILBOX_SIZE: usize = 512;
const NEXT_MAILBOX: u64 = 560;

const OPCODE: Field = bytes(0, 2);
const STATUS: Field = bytes(0, 1);
const SYNDROME: Field = bytes(4, 4);

/// How long the firmware takes to answer.
#[derive(Clone, Copy, Debug, Default)]
pub enum Latency {
    #[default]
    None,
    Slow(Duration),
    Hung,
}

/// The firmware's answer to a command that it does not carry out.
#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    pub status: u8,
    /// Stands for the check that failed. Only the vendor knows their meanings.
    pub syndrome: u32,
}

impl Refusal {
    pub const INTERNAL_ERROR: u8 = 0x01;
    pub const BAD_PARAMETER: u8 = 0x03;
    pub const BAD_RESOURCE: u8 = 0x05;
    pub const LIMITS_EXCEEDED: u8 = 0x08;
}

/// A command that is carried out, and still belongs to the adapter.
struct Answer {
    slot: u32,
    entry: [u8; ENTRY_SIZE],
    asked: Instant,
    /// The driver polls for the commands up to the one that creates their event queue.
    needs_event: bool,
}

#[derive(Default)]
pub struct CommandQueue {
    pub latency: Latency,
    pub refusals: HashMap<Opcode, Refusal>,
    pub counts: BTreeMap<Opcode, u64>,
    answers: Vec<Answer>,
}

impl CommandQueue {
    pub fn reset(&mut self) {
        self.answers.clear();
    }
}

impl Function {
    pub fn start_commands(&mut self, slots: u32) {
        if self.segment.has_crashed() {
            return;
        }
        for slot in (0..SLOTS).filter(|slot| slots >> slot & 1 == 1) {
            let needs_event = self.objects.eqs.values().any(|eq| eq.takes(EventType::CommandDone));
            let entry = self.run_command(slot);
            self.commands.answers.push(Answer { slot, entry, asked: Instant::now(), needs_event });
        }
        self.answer_commands();
    }

    /// Hands back the commands whose time has come.
    pub fn answer_commands(&mut self) {
        let delay = match self.commands.latency {
            Latency::None => Duration::ZERO,
            Latency::Slow(delay) => delay,
            Latency::Hung => return,
        };
        let answers = &mut self.commands.answers;
        let due: Vec<Answer> = answers.extract_if(.., |a| a.asked.elapsed() >= delay).collect();
        for Answer { slot, entry, needs_event, .. } in due {
            self.bus.memory.publish(self.slot_address(slot), &entry);
            if needs_event {
                self.raise(Event::new(EventType::CommandDone).with(bytes(0, 4), 1 << slot));
            }
        }
    }

    fn slot_address(&self, slot: u32) -> u64 {
        self.segment.command_queue() + u64::from(slot) * ENTRY_SIZE as u64
    }

    /// Returns the entry to hand back. The mailboxes are filled now, since the driver frees them on a timeout.
    fn run_command(&mut self, slot: u32) -> [u8; ENTRY_SIZE] {
        let memory = &self.bus.memory;
        let mut entry = Part(0).array(&memory.read(self.slot_address(slot), ENTRY_SIZE));
        let mut input = INPUT.array::<INLINE_SIZE>(&entry).to_vec();
        let length = INPUT_LENGTH.usize(&entry);
        for mailbox in mailboxes(memory, INPUT_MAILBOX.get(&entry)) {
            if input.len() >= length {
                break;
            }
            input.extend(memory.read(mailbox, MAILBOX_SIZE.min(length - input.len())));
        }

        let opcode = Opcode(OPCODE.get(&input) as u16);
        *self.commands.counts.entry(opcode).or_default() += 1;
        let mut output = vec![0; OUTPUT_LENGTH.usize(&entry).max(INLINE_SIZE)];
        let done = match self.commands.refusals.remove(&opcode) {
            Some(refusal) => Err(refusal),
            None => self.execute(opcode, &input, &mut output),
        };
        if let Err(Refusal { status, syndrome }) = done {
            STATUS.set(&mut output, status);
            SYNDROME.set(&mut output, syndrome);
        }

        let (memory, (inline, rest)) = (&self.bus.memory, output.split_at(INLINE_SIZE));
        let chain = mailboxes(memory, OUTPUT_MAILBOX.get(&entry));
        for (piece, mailbox) in rest.chunks(MAILBOX_SIZE).zip(chain) {
            memory.write(mailbox, piece);
        }
        OUTPUT.fill(&mut entry, inline);
        STATUS_AND_OWNER.set(&mut entry, 0u8);
        entry
    }
}

fn mailboxes(memory: &Memory, first: u64) -> impl Iterator<Item = u64> {
    let next = |mailbox: &u64| Some(bytes(0, 8).get(&memory.read(mailbox + NEXT_MAILBOX, 8)));
    std::iter::successors(Some(first), next)
}
