//! Whether a uretprobe can kill the process that it traces.
//!
//! Since Linux 6.11 a uretprobe on x86_64 makes the process run the `uretprobe` system call. Until
//! 6.12.14 and 6.13.3 that call went through seccomp, and a filter such as Docker's killed the process.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_int, sock_filter};

use super::symbols;

const SYS_URETPROBE: u32 = 335;

/// A process can install a filter at any time, so on such a kernel none is safe to trace.
pub fn uretprobes_can_kill() -> bool {
    cfg!(target_arch = "x86_64")
        && !escapes_filters(SYS_URETPROBE)
        && symbols::may_exist("__x64_sys_uretprobe")
}

/// Whether a system call runs although a filter refuses it. A child process tries it.
fn escapes_filters(call: u32) -> bool {
    let step = |code: u32, k: u32, jf: u8| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, call, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::EPERM.cast_unsigned(), 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    // Outside a uretprobe, the kernel answers that call with SIGILL.
    extern "C" fn call_ran(_: c_int) {
        // SAFETY: `_exit` is async-signal-safe.
        unsafe { libc::_exit(0) }
    }
    let try_call = move || -> io::Result<()> {
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // SAFETY: `program` points to `filter`, and these calls change only the child.
        unsafe {
            libc::signal(libc::SIGILL, call_ran as extern "C" fn(c_int) as libc::sighandler_t);
            if rustix::thread::set_no_new_privs(true).is_ok()
                && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) == 0
            {
                libc::syscall(call.into());
            }
            libc::_exit(1)
        }
    };
    let mut child = Command::new("/proc/self/exe");
    // SAFETY: `try_call` makes only system calls, and ends the child before it runs any program.
    unsafe { child.pre_exec(try_call) };
    child.status().is_ok_and(|status| status.success())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ordinary_system_call_does_not_escape() {
        assert!(!escapes_filters(libc::SYS_getppid as u32));
    }
}
