//! Any bytes as the configuration file of `watch`.
#![no_main]

libfuzzer_sys::fuzz_target!(|_bytes: &[u8]| {
    #[cfg(fuzzing)]
    rdmatrace::command::fuzzing::config(_bytes);
});
