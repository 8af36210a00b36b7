//! The embedded eBPF object: loading it, and attaching its programs.

use std::any::Any;
use std::io;

use anyhow::{Context, Result, bail};
use aya::maps::{Array, MapData, PerCpuArray, RingBuf};
use aya::programs::{KProbe, Program, ProgramError, RawTracePoint, TracePoint, UProbe};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use rdmatrace_records::{Layout, TallyKey, Totals};
use rustix::process::{Resource, Rlimit, setrlimit};

#[cfg(not(target_arch = "aarch64"))]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../ebpf/objects/x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../ebpf/objects/aarch64.o");

/// How many (QP, status) pairs `--deep` can count at once.
pub const TALLY_LIMIT: u32 = 8192;

/// A shared record as a map's key or value.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Shared<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that aya's `Pod` asks for.
unsafe impl<T: bytemuck::Pod> aya::Pod for Shared<T> {}

pub type TallyMap = aya::maps::HashMap<MapData, Shared<TallyKey>, u64>;

/// An attached program. Dropping it detaches the program.
pub type Link = Box<dyn Any + Send>;

pub struct Programs {
    object: Ebpf,
    layout: Array<MapData, Shared<Layout>>,
    totals: PerCpuArray<MapData, Shared<Totals>>,
}

impl Programs {
    /// Creates the maps. A program is verified only when it is first attached.
    pub fn load(ring_bytes: u32, deep: bool) -> Result<(Self, RingBuf<MapData>, TallyMap)> {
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
        let mut object =
            loader.map_max_entries("TALLY", if deep { TALLY_LIMIT } else { 1 }).load(OBJECT)?;
        let mut take = |name: &str| {
            object.take_map(name).with_context(|| format!("the object has no map {name}"))
        };
        let (ring, tally) = (take("RING")?.try_into()?, take("TALLY")?.try_into()?);
        let (layout, totals) = (take("LAYOUT")?.try_into()?, take("TOTALS")?.try_into()?);
        Ok((Self { object, layout, totals }, ring, tally))
    }

    pub fn set_layout(&mut self, layout: Layout) -> Result<()> {
        Ok(self.layout.set(0, Shared(layout), 0)?)
    }

    /// Summed over the CPUs.
    pub fn totals(&self) -> Totals {
        let each = self.totals.get(&0, 0);
        each.iter().flat_map(|each| each.iter()).fold(
            Totals { submitted: 0, lost: 0 },
            |sum, Shared(one)| Totals {
                submitted: sum.submitted + one.submitted,
                lost: sum.lost + one.lost,
            },
        )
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

/// The system's error beneath any context.
pub fn os_error(error: &anyhow::Error) -> Option<io::ErrorKind> {
    error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind)
}
