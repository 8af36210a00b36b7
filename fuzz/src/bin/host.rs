//! Any bytes as short files of procfs, and as answers of the network stack's netlink.
#![no_main]

libfuzzer_sys::fuzz_target!(|_bytes: &[u8]| {
    #[cfg(fuzzing)]
    rdmatrace::command::fuzzing::host(_bytes);
});
