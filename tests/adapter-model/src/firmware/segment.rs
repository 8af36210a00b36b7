//! The initialisation segment at the start of BAR 0, with the health buffer that the driver polls.

use std::time::Instant;

use crate::field::{Field, Part, bits, bytes};

const SIZE: usize = 0x1020;
const FW_MINOR: Field = bytes(0, 2);
const FW_MAJOR: Field = bytes(2, 2);
const COMMAND_INTERFACE_REVISION: Field = bytes(4, 2);
const FW_SUBMINOR: Field = bytes(6, 2);
const COMMAND_QUEUE_HIGH: usize = 0x10;
const COMMAND_QUEUE_LOW: usize = 0x14;
const COMMAND_QUEUE_PAGE: Field = bits(COMMAND_QUEUE_HIGH * 8, 52);
const INTERFACE_STATE: Field = bits(0x16 * 8 + 5, 3);
const LOG_COMMAND_SLOTS: Field = bits(0x17 * 8, 4);
const LOG_COMMAND_SIZE: Field = bits(0x17 * 8 + 4, 4);
const COMMAND_DOORBELL: usize = 0x18;
const RESET_SUPPORTED: Field = bits(0x1fc * 8 + 1, 1);
const RESET_REQUIRED: Field = bits(0x238 * 8, 1);
const SYNDROME: Field = bytes(0x23d, 1);
const COMMAND_TIMEOUT_MS: Field = bytes(0xff8, 4);
const START_TIMEOUT_MS: Field = bytes(0xffc, 4);
const TIMER: Field = bytes(0x1000, 8);
const HEALTH_COUNTER: Field = bytes(0x1011, 3);

const INTERFACE_DISABLED: u8 = 1;
const INTERFACE_RESET: u64 = 7;

#[derive(Clone, Copy, Debug)]
pub enum HealthSyndrome {
    FirmwareInternalError = 0x01,
    HardwareFatalError = 0x08,
    HighTemperature = 0x10,
}

/// What comes of the reset with which the driver answers a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    Succeeds,
    /// The firmware refuses to start again.
    Fails,
}

/// What a write asks of the rest of the function.
pub enum SegmentWrite {
    /// A bit for each slot that holds a new command.
    Commands(u32),
    Reset(Recovery),
}

pub struct InitSegment {
    registers: Vec<u8>,
    started: Instant,
    crash: Option<Recovery>,
}

impl InitSegment {
    pub fn new() -> Self {
        let values: [(Field, u32); 9] = [
            (FW_MAJOR, 16),
            (FW_MINOR, 35),
            (FW_SUBMINOR, 4030),
            (COMMAND_INTERFACE_REVISION, 5),
            (LOG_COMMAND_SLOTS, 5),
            (LOG_COMMAND_SIZE, 6),
            (RESET_SUPPORTED, 1),
            // The driver's default is a minute, which is long for a test. It adds 5 s of its own.
            (COMMAND_TIMEOUT_MS, 5000),
            (START_TIMEOUT_MS, 5000),
        ];
        let mut registers = vec![0; SIZE];
        for (field, value) in values {
            field.set(&mut registers, value);
        }
        Self { registers, started: Instant::now(), crash: None }
    }

    pub fn read(&mut self, offset: usize, data: &mut [u8]) {
        let age = self.started.elapsed();
        // The capabilities give the clock as 156.25 MHz.
        TIMER.set(&mut self.registers, (age.as_nanos() * 5 / 32) as u64);
        if !self.has_crashed() {
            HEALTH_COUNTER.set(&mut self.registers, age.as_millis() as u64);
        }
        Part(0).fill(data, Part(offset).of(&self.registers));
    }

    pub fn write(&mut self, offset: usize, data: &[u8]) -> Option<SegmentWrite> {
        let word: [u8; 4] = Part(0).array(data);
        match offset {
            COMMAND_DOORBELL => return Some(SegmentWrite::Commands(u32::from_be_bytes(word))),
            COMMAND_QUEUE_HIGH => Part(offset).fill(&mut self.registers, &word),
            // The last byte is the size of the queue, which only the adapter sets.
            COMMAND_QUEUE_LOW => Part(offset).fill(&mut self.registers, &word[..3]),
            _ => {}
        }
        if INTERFACE_STATE.get(&self.registers) != INTERFACE_RESET {
            return None;
        }
        INTERFACE_STATE.set(&mut self.registers, INTERFACE_DISABLED);
        self.set_syndrome(None);
        Some(SegmentWrite::Reset(self.crash.take().unwrap_or(Recovery::Succeeds)))
    }

    pub fn command_queue(&self) -> u64 {
        COMMAND_QUEUE_PAGE.get(&self.registers) << 12
    }

    /// Reports a problem with which the firmware goes on working, or its end.
    pub fn set_syndrome(&mut self, syndrome: Option<HealthSyndrome>) {
        SYNDROME.set(&mut self.registers, syndrome.map_or(0, |syndrome| syndrome as u8));
        RESET_REQUIRED.set(&mut self.registers, false);
    }

    pub fn crash(&mut self, syndrome: HealthSyndrome, recovery: Recovery) {
        self.set_syndrome(Some(syndrome));
        RESET_REQUIRED.set(&mut self.registers, true);
        self.crash = Some(recovery);
    }

    pub fn has_crashed(&self) -> bool {
        self.crash.is_some()
    }
}
