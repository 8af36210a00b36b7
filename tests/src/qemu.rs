//! One QEMU process and the channel to the shell inside it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::image::Image;
use crate::tools::Process;
use crate::{Output, PATIENCE};

/// From `mitigations` on, they turn off hardening and self-tests, which are slow under emulation.
pub const KERNEL_OPTIONS: &str = "console=ttyS0 loglevel=5 panic=-1 net.ifnames=0 \
    mitigations=off init_on_alloc=0 hardened_usercopy=off rodata=off audit=0 apparmor=0 nowatchdog cryptomgr.notests";

pub struct Qemu {
    process: Process,
    shell: BufReader<UnixStream>,
    sockets: PathBuf,
}

impl Qemu {
    /// Starts the guest `name`, wired to the guest `other`. Both keep their files in `folder`.
    pub fn start(
        image: &Image,
        folder: &Path,
        name: &str,
        other: &str,
        programs: &Path,
    ) -> Result<Self> {
        let mut qemu = image.machine.qemu()?;
        qemu.args(image.machine.options().split_whitespace()).args(["-append", KERNEL_OPTIONS]);
        Self::start_as(qemu, image, folder, name, other, programs)
    }

    /// The same, with a command that already names the machine and the kernel's options.
    pub fn start_as(
        mut qemu: Command,
        image: &Image,
        folder: &Path,
        name: &str,
        other: &str,
        programs: &Path,
    ) -> Result<Self> {
        let sockets = folder.join(name);
        let (own, far) = (sockets.display(), folder.join(other));
        for stale in ["shell", "wire", "monitor", "qmp", "terminal"] {
            let _ = fs::remove_file(sockets.with_extension(stale));
        }
        let listener = UnixListener::bind(sockets.with_extension("shell"))?;
        fs::create_dir_all(folder.join("share"))?;

        let disk =
            |path: PathBuf| format!("file={},format=raw,if=virtio,snapshot=on", path.display());
        let export = |id: &str, path: &Path| {
            format!("local,id={id},path={},security_model=none", path.display())
        };
        let wire = format!(
            "local.type=unix,local.path={own}.wire,remote.type=unix,remote.path={}.wire",
            far.display()
        );
        qemu.arg("-kernel")
            .arg(image.kernel.join("vmlinuz"))
            .arg("-initrd")
            .arg(image.kernel.join("initrd"))
            .args(["-drive", &disk(image.root.join("root.img"))])
            .args(["-drive", &disk(image.kernel.join("modules.img"))])
            .args(["-fsdev", &export("share", &folder.join("share"))])
            .args(["-fsdev", &(export("programs", programs) + ",readonly=on")])
            .args(["-netdev", &format!("dgram,id=wire,{wire}")])
            .args(["-chardev", &format!("socket,id=shell,path={own}.shell")])
            .args(["-chardev", &format!("file,id=console,path={own}.console,append=on")])
            .args(["-serial", "chardev:console"])
            .args(["-serial", &format!("unix:{own}.terminal,server=on,wait=off")])
            .args(["-monitor", &format!("unix:{own}.monitor,server=on,wait=off")])
            .args(["-qmp", &format!("unix:{own}.qmp,server=on,wait=off")])
            .stdin(Stdio::null());
        if let Some(snapshot) = &image.snapshot {
            qemu.args(["-incoming", &format!("exec:cat '{}'", snapshot.display())]);
        }
        let mut process = Process::start(&mut qemu)?;

        listener.set_nonblocking(true)?;
        let shell = loop {
            if let Ok((stream, _)) = listener.accept() {
                break stream;
            }
            if let Some(status) = process.0.try_wait()? {
                bail!("QEMU ended with {status}");
            }
            std::thread::sleep(Duration::from_millis(10));
        };
        shell.set_read_timeout(Some(PATIENCE))?;
        let qemu = Self { process, shell: BufReader::new(shell), sockets };
        if image.snapshot.is_some() {
            qemu.await_monitor("info status", "status: running")?;
        }
        Ok(qemu)
    }

    /// Hot-plugs the vfio-user device that listens on `socket`. A snapshot cannot hold one.
    pub fn plug(&self, socket: &Path) -> Result<()> {
        let socket = json!({"type": "unix", "path": socket});
        self.execute(
            "device_add",
            json!({"driver": "vfio-user-pci", "rombar": 0, "socket": socket}),
        )
    }

    /// Hot-plugs a read-only disk, which becomes `/dev/vdc`.
    pub fn plug_disk(&self, image: &Path) -> Result<()> {
        let file =
            json!({"driver": "file", "node-name": "extra", "filename": image, "read-only": true});
        self.execute("blockdev-add", file)?;
        self.execute("device_add", json!({"driver": "virtio-blk-pci", "drive": "extra"}))
    }

    fn execute(&self, command: &str, arguments: Value) -> Result<()> {
        let mut qmp = UnixStream::connect(self.sockets.with_extension("qmp"))?;
        writeln!(qmp, "{}", json!({"execute": "qmp_capabilities"}))?;
        writeln!(qmp, "{}", json!({"execute": command, "arguments": arguments, "id": command}))?;
        for line in BufReader::new(qmp).lines() {
            let answer: Value = serde_json::from_str(&line?)?;
            if answer["id"] == command {
                ensure!(answer["error"].is_null(), "QEMU refused {command}: {}", answer["error"]);
                return Ok(());
            }
        }
        bail!("QEMU ended")
    }

    /// Hands a script to the guest's shell.
    pub fn send(&mut self, script: &str) -> Result<()> {
        Ok(self.shell.get_mut().write_all(format!("{script}\0").as_bytes())?)
    }

    /// Waits for the result of the script that was sent.
    pub fn receive(&mut self) -> Result<Output> {
        let mut field = || -> Result<String> {
            let mut bytes = Vec::new();
            self.shell.read_until(0, &mut bytes).context("the guest did not answer")?;
            ensure!(bytes.pop() == Some(0), "the guest ended");
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        Ok(Output { stdout: field()?, stderr: field()?, code: field()?.parse()? })
    }

    /// Waits for the boot to end, runs `script`, and writes the guest's state to `path`.
    pub fn save(mut self, script: &str, path: &Path) -> Result<()> {
        let console = self.sockets.with_extension("console");
        self.send(script)?;
        let output =
            self.receive().with_context(|| fs::read_to_string(console).unwrap_or_default())?;
        ensure!(output.code == 0, "`{script}` failed: {}", output.stderr);
        self.await_monitor("migrate_set_parameter max-bandwidth 10G", "(qemu)")?;
        let draft = path.with_extension("draft");
        let command = format!(
            "migrate \"exec:cat >'{0}' && mv '{0}' '{1}'\"",
            draft.display(),
            path.display()
        );
        self.await_monitor(&command, "(qemu)")?;
        crate::wait_until("the snapshot to be written", || path.exists().then_some(()));
        Ok(())
    }

    /// Repeats a monitor command until its answer holds `wanted`.
    fn await_monitor(&self, command: &str, wanted: &str) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            if let Ok(mut monitor) = UnixStream::connect(self.sockets.with_extension("monitor")) {
                writeln!(monitor, "{command}")?;
                let mut answer = Vec::new();
                let mut monitor = BufReader::new(monitor);
                while String::from_utf8_lossy(&answer).matches("(qemu)").count() < 2 {
                    ensure!(monitor.read_until(b')', &mut answer)? > 0, "QEMU ended");
                }
                if String::from_utf8_lossy(&answer).contains(wanted) {
                    return Ok(());
                }
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        bail!("QEMU's monitor never answered `{command}` with `{wanted}`")
    }

    /// Cuts the power.
    pub fn kill(&mut self) {
        self.process.kill();
    }
}
