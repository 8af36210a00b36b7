//! Any bytes as a tracepoint's `format` file, and as a record of that format.
#![no_main]

#[allow(dead_code)]
#[path = "../../../agent/src/source/hooks/bytes.rs"]
mod bytes;
#[path = "../../../agent/src/source/hooks/format.rs"]
mod format;

libfuzzer_sys::fuzz_target!(|record: &[u8]| {
    let format = format::Format::parse(&String::from_utf8_lossy(record));
    for name in ["status", "addr", "src"] {
        format.number(record, name);
        assert_eq!(format.text(record, name).is_some(), format.bytes(record, name).is_some());
    }
});
