//! Any bytes as a sample of a module's objects, from which layouts are learnt.
#![no_main]

libfuzzer_sys::fuzz_target!(|_bytes: &[u8]| {
    #[cfg(fuzzing)]
    rdmatrace::command::fuzzing::sample(_bytes);
});
