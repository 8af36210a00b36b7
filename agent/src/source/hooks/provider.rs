//! Finds the function through which a process polls its CQs, in whichever copy of the provider it loaded.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::source::process;

// libibverbs' ABI fixes these, on 64-bit machines.
const QP_CONTEXT: u64 = 0;
const QP_NUM: u64 = 52;
const CONTEXT_POLL_CQ: u64 = 96;

/// A place in a file.
pub struct Function {
    /// It leads to the very file that is mapped, even in a container or after an upgrade.
    pub file: PathBuf,
    pub offset: u64,
    /// What the process calls that file.
    pub library: String,
}

/// Follows one of the process's `struct ibv_qp` to its context's table of operations.
pub fn poll_function(pid: u32, qp: u64, qp_num: u32) -> Result<Function> {
    let memory = File::open(format!("/proc/{pid}/mem")).context("cannot read its memory")?;
    let read = |base: u64, offset: u64| -> Result<u64> {
        let mut word = [0; 8];
        memory
            .read_exact_at(&mut word, base.wrapping_add(offset))
            .context("cannot read its memory")?;
        Ok(u64::from_le_bytes(word))
    };
    ensure!(
        read(qp, QP_NUM)? as u32 == qp_num,
        "its QP {qp_num} was not made by a 64-bit libibverbs"
    );
    let function = read(read(qp, QP_CONTEXT)?, CONTEXT_POLL_CQ)?;
    let maps = process::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    maps.lines()
        .find_map(|mapping| locate(pid, function, mapping))
        .context("its poll function is in no mapped file")
}

pub(super) fn locate(pid: u32, address: u64, mapping: &str) -> Option<Function> {
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let mut words = mapping.split_ascii_whitespace();
    let (start, end) =
        words.next()?.split_once('-').and_then(|(start, end)| hex(start).zip(hex(end)))?;
    let (is_code, offset) = (words.next()?.contains('x'), hex(words.next()?)?);
    let library = words.nth(2).filter(|_| is_code && (start..end).contains(&address))?.to_owned();
    let file = format!("/proc/{pid}/map_files/{start:x}-{end:x}").into();
    Some(Function { file, offset: offset.checked_add(address - start)?, library })
}
