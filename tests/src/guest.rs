//! The lab and its two guests.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime};
use std::{env, thread};

use adapter_model::{Adapter, Fabric, Link};
use serde_json::Value;

use crate::image::{self, Image};
use crate::qemu::Qemu;
use crate::{Kernel, Machine, aarch64, host, wait_until};

pub const CLIENT: &str = "192.0.2.1";
pub const SERVER: &str = "192.0.2.2";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Client = 1,
    Server = 2,
}

impl Role {
    fn name(self) -> &'static str {
        if self == Self::Client { "client" } else { "server" }
    }

    fn other(self) -> Self {
        if self == Self::Client { Self::Server } else { Self::Client }
    }
}

/// What a script printed, and how it ended.
#[derive(Debug)]
pub struct Output {
    pub stdout: String,
    pub stderr: String,
    pub code: i32,
}

impl Output {
    /// The one JSON object that the script printed.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }
}

/// A wire with room for two guests, and the folder that they see as `/share`.
pub struct Lab {
    pub kernel: Kernel,
    image: Image,
    fabric: OnceCell<Fabric>,
    folder: tempfile::TempDir,
    jobs: Cell<u32>,
    _turn: File,
}

impl Lab {
    /// An empty lab on the chosen kernel.
    pub fn new() -> Rc<Self> {
        Self::on(Kernel::chosen())
    }

    pub fn on(kernel: Kernel) -> Rc<Self> {
        Self::build(kernel, Machine::SOFT_ROCE)
    }

    /// An empty lab on the chosen kernel, whose guests are such machines.
    pub fn of(machine: Machine) -> Rc<Self> {
        Self::build(Kernel::chosen(), machine)
    }

    fn build(kernel: Kernel, machine: Machine) -> Rc<Self> {
        let image = image::prepare(kernel, machine).expect("the lab's images");
        let folder = tempfile::Builder::new()
            .prefix("rdmatrace-lab-")
            .tempdir()
            .expect("a temporary folder");
        let fabric = OnceCell::new();
        Rc::new(Self { kernel, image, fabric, folder, jobs: Cell::new(0), _turn: take_turn() })
    }

    /// The client and the server, each with the soft-RoCE device `rxe0` on `eth0`.
    pub fn pair() -> (Guest, Guest) {
        Self::new().both()
    }

    /// Boots the client and the server, each with its RDMA devices.
    pub fn both(self: &Rc<Self>) -> (Guest, Guest) {
        let pair = (Guest::start(self, Role::Client), Guest::start(self, Role::Server));
        for guest in [&pair.0, &pair.1] {
            guest.send(&guest.set_up_with_devices());
        }
        for guest in [&pair.0, &pair.1] {
            guest.succeed("set-up");
        }
        pair
    }

    /// The client alone, with `rxe0`.
    pub fn single() -> Guest {
        Self::new().client()
    }

    /// Boots only the client, with its RDMA devices.
    pub fn client(self: &Rc<Self>) -> Guest {
        let guest = Guest::start(self, Role::Client);
        guest.sh(&guest.set_up_with_devices());
        guest
    }

    /// Boots an aarch64 client with `rxe0`. It has only `rdmatrace` and what an NFS client needs, and
    /// cannot be rebooted.
    pub fn aarch64_client(self: &Rc<Self>) -> Guest {
        let role = Role::Client;
        let qemu = aarch64::start(self.folder.path(), role.name(), role.other().name());
        let hardware = Hardware { qemu: qemu.expect("a guest"), adapters: Vec::new() };
        let guest = Guest { hardware: RefCell::new(hardware), lab: self.clone(), role };
        guest.sh(&guest.set_up_with_devices());
        guest
    }

    /// A guest with an address, and with no RDMA module loaded.
    pub fn bare(self: &Rc<Self>, role: Role) -> Guest {
        let guest = Guest::start(self, role);
        // Newer kernels have split a module off ib_uverbs.
        guest.sh(&format!(
            "{}
            rmmod rdma_rxe rdma_ucm rdma_cm iw_cm ib_cm ib_uverbs
            [[ ! -e /sys/module/ib_uverbs_support ]] || rmmod ib_uverbs_support
            rmmod ib_core",
            guest.set_up()
        ));
        guest
    }

    /// The guests' `/share`, as the host sees it.
    pub fn share(&self) -> PathBuf {
        self.folder.path().join("share")
    }

    pub(crate) fn next_job(&self) -> u32 {
        self.jobs.replace(self.jobs.get() + 1)
    }

    fn power(&self, role: Role) -> Hardware {
        let programs = host::guest_programs();
        assert!(
            programs.exists(),
            "run scenarios with `cargo xtask scenario`, which builds the guests' programs"
        );
        let folder = self.folder.path();
        let mut qemu =
            Qemu::start(&self.image, folder, role.name(), role.other().name(), &programs)
                .expect("a guest");
        let plug = |(index, &link): (u8, &Link)| {
            // Adapters that are plugged in together get their names in any order.
            if let Some(previous) = index.checked_sub(1) {
                qemu.send(&await_adapter(previous.into())).expect("a running guest");
                qemu.receive().expect("the previous adapter");
            }
            let socket = folder.join(format!("{}.adapter-{index}", role.name()));
            let _ = fs::remove_file(&socket);
            let fabric = self.fabric.get_or_init(Fabric::default);
            let adapter = fabric.plug(&socket, link, index * 16 + role as u8).expect("a socket");
            qemu.plug(&socket).expect("an adapter");
            adapter
        };
        let adapters = (0..).zip(self.image.machine.adapters).map(plug).collect();
        Hardware { qemu, adapters }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if thread::panicking() || env::var_os("RDMATRACE_LAB_VERBOSE").is_some() {
            print_tails(self.folder.path(), &["console"]);
            print_tails(&self.share(), &["cmd", "out", "err"]);
        }
    }
}

fn print_tails(folder: &Path, extensions: &[&str]) {
    let mut files: Vec<PathBuf> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|e| e.path()).collect();
    files.retain(|file| {
        file.extension().is_some_and(|found| extensions.iter().any(|wanted| found == *wanted))
    });
    files.sort();
    for file in files {
        let text = String::from_utf8_lossy(&fs::read(&file).unwrap_or_default()).into_owned();
        let lines: Vec<&str> = text.lines().collect();
        if !lines.is_empty() {
            let name = file.file_name().unwrap_or_default().display();
            eprintln!("---- {name} ----\n{}", lines[lines.len().saturating_sub(150)..].join("\n"));
        }
    }
}

/// Admits one lab per core on this machine: starved guests time out with no fault.
fn take_turn() -> File {
    let cache = host::cache().expect("the cache folder");
    loop {
        for turn in 0..turns() {
            let file = File::create(cache.join(format!("turn-{turn}.lock"))).expect("a lock file");
            if file.try_lock().is_ok() {
                return file;
            }
        }
        thread::sleep(Duration::from_millis(100));
    }
}

/// How many labs may run at once: one more than there are cores, since guests also wait.
pub fn turns() -> usize {
    let asked = env::var("RDMATRACE_LAB_TURNS").ok().and_then(|turns| turns.parse().ok());
    asked.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from) + 1)
}

/// There is no udev, so what it would load is loaded here.
const ADD_DEVICE: &str = "modprobe -a rdma_rxe rdma_ucm ib_uverbs
    rdma link add rxe0 type rxe netdev eth0
    chmod a+rw /dev/infiniband/*";

fn await_adapter(index: usize) -> String {
    format!("until [[ -e /dev/infiniband/uverbs{index} ]]; do sleep 0.2; done")
}

struct Hardware {
    qemu: Qemu,
    adapters: Vec<Adapter>,
}

/// A running guest. It loses power when dropped.
pub struct Guest {
    pub lab: Rc<Lab>,
    role: Role,
    hardware: RefCell<Hardware>,
}

impl Guest {
    fn start(lab: &Rc<Lab>, role: Role) -> Self {
        Self { hardware: RefCell::new(lab.power(role)), lab: lab.clone(), role }
    }

    /// Gives a restored snapshot its own identity.
    fn set_up(&self) -> String {
        let (name, number) = (self.name(), self.role as u8);
        let interface = self.lab.image.machine.interface();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        format!(
            "date -s @{now:.3} >/dev/null
            echo {name} >/proc/sys/kernel/hostname
            echo 0 >/proc/sys/net/ipv6/conf/{interface}/accept_dad
            mount -o remount,rw /
            mount -t 9p -o trans=virtio,msize=262144 share /share
            mount -t 9p -o trans=virtio,msize=262144,cache=loose,ro programs /opt/lab
            ip -batch - <<END
link set eth0 address 52:54:00:00:00:0{number}
link set {interface} up
address add 192.0.2.{number}/24 dev {interface}
address add 2001:db8::{number}/64 dev {interface} nodad
END"
        )
    }

    fn set_up_with_devices(&self) -> String {
        let machine = self.lab.image.machine;
        let Some(last) = machine.adapters.len().checked_sub(1) else {
            return format!("{}\n{ADD_DEVICE}", self.set_up());
        };
        format!(
            "{}
            until [[ -e /sys/class/net/{} ]]; do sleep 0.2; done
            {}",
            await_adapter(last),
            machine.interface(),
            self.set_up()
        )
    }

    /// The model behind `mlx5_<index>`.
    pub fn adapter(&self, index: usize) -> Adapter {
        self.hardware.borrow().adapters[index].clone()
    }

    /// `client` or `server`, which is also its host name.
    pub fn name(&self) -> &'static str {
        self.role.name()
    }

    /// The socket of the guest's second serial port.
    pub fn terminal(&self) -> PathBuf {
        self.lab.folder.path().join(self.name()).with_extension("terminal")
    }

    /// Adds `rxe0` on `eth0`. Its GID 0 is link-local, 1 is IPv4 and 2 is IPv6.
    pub fn add_device(&self) {
        self.sh(ADD_DEVICE);
    }

    /// Adds `rxe1` on `rail1`, a tunnel to the other guest, with the address 198.51.100.1 or .2.
    /// A VLAN would not do, since `rxe0` would get its addresses too.
    pub fn add_second_rail(&self) {
        let (own, other) = (self.role as u8, self.role.other() as u8);
        // Guests start from one snapshot, so they may draw the same random MAC address, and rxe then sends to itself.
        self.sh(&format!(
            "ip link add rail1 address 02:00:00:00:01:0{own} up type gretap local 192.0.2.{own} remote 192.0.2.{other}
            ip address add 198.51.100.{own}/24 dev rail1
            rdma link add rxe1 type rxe netdev rail1"
        ));
    }

    /// Plugs in a read-only disk, as `/dev/vdc`.
    pub(crate) fn plug_disk(&self, image: &Path) {
        self.hardware.borrow().qemu.plug_disk(image).expect("a disk");
        self.until("test -b /dev/vdc");
    }

    /// Cuts the power.
    pub fn kill(&self) {
        let Hardware { qemu, adapters } = &mut *self.hardware.borrow_mut();
        qemu.kill();
        wait_until("the adapters to lose power", || {
            (!adapters.iter().any(Adapter::has_power)).then_some(())
        });
    }

    /// Starts afresh, with its RDMA devices and nothing running.
    pub fn reboot(&self) {
        self.kill();
        self.hardware.replace(self.lab.power(self.role));
        self.sh(&self.set_up_with_devices());
    }

    /// Runs a script under `set -e`; it must succeed. Returns its trimmed output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.send(script);
        self.succeed(script)
    }

    /// Runs a script that may fail.
    #[track_caller]
    pub fn run(&self, script: &str) -> Output {
        self.send(script);
        self.receive(script)
    }

    /// Repeats a script until it succeeds.
    #[track_caller]
    pub fn until(&self, script: &str) {
        crate::wait_until(script, || (self.run(script).code == 0).then_some(()));
    }

    #[track_caller]
    fn send(&self, script: &str) {
        self.hardware.borrow_mut().qemu.send(script).expect("a running guest");
    }

    #[track_caller]
    fn receive(&self, script: &str) -> Output {
        let output = self.hardware.borrow_mut().qemu.receive();
        output.unwrap_or_else(|error| panic!("{} ran `{script}`: {error:#}", self.name()))
    }

    #[track_caller]
    fn succeed(&self, script: &str) -> String {
        let output = self.receive(script);
        assert!(output.code == 0, "{} ran `{script}`: {output:#?}", self.name());
        output.stdout.trim().to_owned()
    }
}
