//! Any bytes as a recording, a saved stream or a bundle, replayed through the diagnosis.
#![no_main]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use rdmatrace::diagnose::Diagnosis;
use rdmatrace::source::recording::Inputs;
use rustix::fs::{MemfdFlags, memfd_create};

static FILE: LazyLock<File> =
    LazyLock::new(|| memfd_create("input", MemfdFlags::CLOEXEC).unwrap().into());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    FILE.write_all_at(bytes, 0).unwrap();
    FILE.set_len(bytes.len() as u64).unwrap();
    let path = format!("/proc/self/fd/{}", FILE.as_raw_fd());
    let Ok(inputs) = Inputs::open(&[path.into()]) else { return };
    for track in inputs.tracks() {
        let mut diagnosis = Diagnosis::new("fuzz");
        for entry in track.lines.map_while(Result::ok).filter_map(|line| line.entry) {
            for said in diagnosis.observe((*entry).into()).entries {
                serde_json::to_string(&said).unwrap();
            }
        }
        diagnosis.findings();
    }
});
