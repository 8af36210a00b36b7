//! Any text as the mute file, and as the value of each kind of flag.
#![no_main]

libfuzzer_sys::fuzz_target!(|_bytes: &[u8]| {
    #[cfg(fuzzing)]
    rdmatrace::command::fuzzing::values(_bytes);
});
