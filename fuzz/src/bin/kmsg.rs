//! Any text as records of the kernel's log.
#![no_main]

libfuzzer_sys::fuzz_target!(|_bytes: &[u8]| {
    #[cfg(fuzzing)]
    rdmatrace::command::fuzzing::kmsg(_bytes);
});
