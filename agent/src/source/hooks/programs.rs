//! The embedded eBPF object: loading it, and attaching its programs.

use std::any::Any;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail};
use aya::maps::{Array, MapData, PerCpuArray, RingBuf};
use aya::programs::uprobe::{UProbeAttachLocation, UProbeScope};
use aya::programs::{KProbe, Program, ProgramError, RawTracePoint, TracePoint, UProbe};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use rdmatrace_records::{Layout, Source, TallyKey, Total};
use rustix::process::{Resource, Rlimit, setrlimit};

#[cfg(not(target_arch = "aarch64"))]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../ebpf/objects/x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../ebpf/objects/aarch64.o");

/// How many (QP, status) pairs `--deep` can count at once.
pub const TALLY_LIMIT: u32 = 8192;

/// How many live entries each LRU map must hold.
const LRU_MAPS: [(&str, u32); 5] = [
    ("CALLS", 2048),
    ("MODIFYING", 512),
    ("REPORTED", 4096),
    ("BUCKETS", 4096),
    ("QP_OF_CONTEXT", 2048),
];
/// Each CPU keeps up to this many of an LRU map's free entries. Without room for them, live ones are evicted.
const LRU_FREE_PER_CPU: u32 = 128;

/// A shared record as a map's key or value.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Shared<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that aya's `Pod` asks for.
unsafe impl<T: bytemuck::Pod> aya::Pod for Shared<T> {}

pub type CountMap<Key> = aya::maps::HashMap<MapData, Shared<Key>, u64>;

/// An attached program. Dropping it detaches the program.
pub type Link = Box<dyn Any + Send>;

pub struct Programs {
    object: Ebpf,
    layout: Array<MapData, Shared<Layout>>,
    totals: PerCpuArray<MapData, u64>,
}

/// The maps that other parts of the agent read.
pub struct Maps {
    pub ring: RingBuf<MapData>,
    pub tally: CountMap<TallyKey>,
    pub over_limit: CountMap<Source>,
}

impl Programs {
    /// Creates the maps. A program is verified only when it is first attached.
    pub fn load(ring_bytes: u32, deep: bool) -> Result<(Self, Maps)> {
        if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            bail!("the hooks are built for x86_64 and aarch64 only");
        }
        // Kernels before 5.11 charge maps to this limit. It is this process's own.
        let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });
        let mut loader = EbpfLoader::new();
        loader
            .btf(None)
            .verifier_log_level(VerifierLogLevel::DEBUG)
            .map_max_entries("RING", ring_bytes);
        loader.map_max_entries("TALLY", if deep { TALLY_LIMIT } else { 1 });
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error).context("counting the CPUs")?;
        for (name, entries) in LRU_MAPS {
            loader.map_max_entries(name, entries + LRU_FREE_PER_CPU * cpus as u32);
        }
        let mut object = loader.load(OBJECT)?;
        let mut take = |name: &str| {
            object.take_map(name).with_context(|| format!("the object has no map {name}"))
        };
        let maps = Maps {
            ring: take("RING")?.try_into()?,
            tally: take("TALLY")?.try_into()?,
            over_limit: take("OVER_LIMIT")?.try_into()?,
        };
        let (layout, totals) = (take("LAYOUT")?.try_into()?, take("TOTALS")?.try_into()?);
        Ok((Self { object, layout, totals }, maps))
    }

    pub fn set_layout(&mut self, layout: Layout) -> Result<()> {
        Ok(self.layout.set(0, Shared(layout), 0)?)
    }

    /// Summed over the CPUs.
    pub fn total(&self, total: Total) -> u64 {
        self.totals.get(&(total as u32), 0).map_or(0, |each| each.iter().sum())
    }

    fn program<'a, P>(
        &'a mut self,
        name: &str,
        load: fn(&mut P) -> Result<(), ProgramError>,
    ) -> Result<&'a mut P>
    where
        &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
    {
        let program = self
            .object
            .program_mut(name)
            .with_context(|| format!("the object has no program {name}"))?;
        let is_loaded = program.fd().is_ok();
        let program: &mut P = program.try_into()?;
        if !is_loaded {
            load(program).map_err(|error| match error {
                ProgramError::LoadError { io_error, verifier_log } => {
                    let log = verifier_log.to_string();
                    let last: Vec<&str> = log.lines().rev().take(3).collect();
                    anyhow::anyhow!(
                        "the kernel refused the program {name} ({io_error}): {:.300}",
                        last.join("; ")
                    )
                }
                other => other.into(),
            })?;
        }
        Ok(program)
    }

    pub fn kprobe(&mut self, name: &str, function: &str) -> Result<Link> {
        let program = self.program(name, KProbe::load)?;
        let link = program.attach(function, 0)?;
        Ok(Box::new(program.take_link(link)?))
    }

    pub fn raw_tracepoint(&mut self, name: &str, tracepoint: &str) -> Result<Link> {
        let program = self.program(name, RawTracePoint::load)?;
        let link = program.attach(tracepoint)?;
        Ok(Box::new(program.take_link(link)?))
    }

    pub fn tracepoint(&mut self, name: &str, system: &str, tracepoint: &str) -> Result<Link> {
        let program = self.program(name, TracePoint::load)?;
        let link = program.attach(system, tracepoint)?;
        Ok(Box::new(program.take_link(link)?))
    }

    /// A handle of its own to a uprobe, so that another thread can attach it.
    pub fn uprobe(&mut self, name: &'static str) -> Result<UProbe> {
        let program = self.program(name, UProbe::load)?;
        // SAFETY: the program was loaded just above as a uprobe of this very kind.
        Ok(unsafe { UProbe::from_program_info(program.info()?, name.into(), program.kind()) }?)
    }
}

pub fn attach_uprobe(
    program: &mut UProbe,
    at: UProbeAttachLocation,
    file: &Path,
    scope: UProbeScope,
) -> Result<Link> {
    let link = program.attach(at, file, scope)?;
    Ok(Box::new(program.take_link(link)?))
}

/// The system's error beneath any context.
pub fn os_error(error: &anyhow::Error) -> Option<io::ErrorKind> {
    error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind)
}
