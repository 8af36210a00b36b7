//! Commands that run in a guest's background, and waiting on conditions.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::Guest;

/// How long anything may take before a scenario fails. Only a failing scenario waits it out.
pub const PATIENCE: Duration = Duration::from_secs(300);

/// Polls until `check` gives a value.
#[track_caller]
pub fn wait_until<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let patience =
        std::env::var("RDMATRACE_LAB_PATIENCE").ok().and_then(|seconds| seconds.parse().ok());
    let deadline = Instant::now() + patience.map_or(PATIENCE, Duration::from_secs);
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for: {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

/// A command in the background. Its output is on the host, so it outlives the guest.
pub struct Job<'a> {
    pub pid: u32,
    pub(crate) guest: &'a Guest,
    files: PathBuf,
}

impl Guest {
    /// Starts a script in the background. If it is one command, `pid` is that command's.
    pub fn spawn(&self, script: &str) -> Job<'_> {
        let name = format!("{:02}-{}", self.lab.next_job(), self.name());
        let files = self.lab.share().join(&name);
        fs::write(files.with_extension("cmd"), script).expect("a writable share");
        // With job control on, the shell leaves SIGINT alone.
        let pid = self.sh(&format!(
            "job=/share/{name}
            mkfifo /run/{name}
            (set +e -m; bash -c \"$(<$job.cmd)\" >$job.out 2>$job.err & echo $! >/run/{name}; set +m
             wait $!; echo $? >$job.code) >/dev/null 2>&1 &
            read -r pid </run/{name}; rm /run/{name}; echo $pid"
        ));
        Job { pid: pid.parse().expect("a pid"), guest: self, files }
    }
}

impl Job<'_> {
    pub fn stdout(&self) -> String {
        self.read("out")
    }

    pub fn stderr(&self) -> String {
        self.read("err")
    }

    /// Waits until the job has printed `text`, on either stream.
    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        wait_until(text, || {
            (self.stdout().contains(text) || self.stderr().contains(text)).then_some(())
        });
    }

    /// Sends a signal, by its name without `SIG`.
    pub fn signal(&self, signal: &str) {
        self.guest.sh(&format!("kill -{signal} {}", self.pid));
    }

    /// The exit code, once it has ended.
    pub fn code(&self) -> Option<i32> {
        self.read("code").trim().parse().ok()
    }

    /// Waits for the end, and returns the exit code.
    #[track_caller]
    pub fn wait(&self) -> i32 {
        wait_until(&format!("the end of `{}`", self.read("cmd")), || self.code())
    }

    fn read(&self, extension: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.files.with_extension(extension)).unwrap_or_default())
            .into_owned()
    }
}
