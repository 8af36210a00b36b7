//! Any bytes as a record of the kernel programs.
#![no_main]

libfuzzer_sys::fuzz_target!(|_bytes: &[u8]| {
    #[cfg(fuzzing)]
    rdmatrace::command::fuzzing::record(_bytes);
});
