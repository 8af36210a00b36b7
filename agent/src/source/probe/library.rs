//! The devices that libibverbs lists, against those that the kernel has.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use super::child::VerbsProcess;
use super::error::Error;
use crate::model::Device;
use crate::model::probe::{ChildTask, Failure, Lacking, PROCESS, Progress, Report, Stage, Step};
use crate::source::child::Output;
use crate::source::deadline::Deadline;
use crate::source::process::read;

const DEVICES: &str = "/sys/class/infiniband";
const VERBS: &str = "/sys/class/infiniband_verbs";

pub struct Library {
    pub devices: Vec<String>,
    pub warnings: String,
}

impl Library {
    pub fn ask(deadline: Duration) -> Result<Self, Error> {
        let end = Deadline::after(deadline);
        let mut child = VerbsProcess::start(&ChildTask::List)?;
        let mut listed = None;
        loop {
            match child.next(end) {
                Output::Line(Progress::Devices(devices)) => listed = Some(devices),
                Output::Line(_) => {}
                Output::TimedOut => {
                    return Err(Error::Failed(format!("listing the devices: {}", child.kill())));
                }
                Output::Closed => {
                    let warnings = child.finish()?;
                    return Ok(Self { devices: listed.ok_or_else(mute)?, warnings });
                }
            }
        }
    }

    /// Every device that the library or the kernel has, by name.
    pub fn known(&self) -> BTreeSet<String> {
        names(DEVICES).chain(self.devices.iter().cloned()).collect()
    }

    pub fn check(&self, device: &Device) -> Result<(), Error> {
        let known = self.known();
        if known.contains(&*device.name) {
            return Ok(());
        }
        Err(Error::UnknownDevice { name: device.name.to_string(), known: Vec::from_iter(known) })
    }

    /// The failure, if the kernel has the named device, or any, and the library does not.
    pub fn omits(&self, named: Option<&Device>) -> Option<Failure> {
        let mut names = Vec::from_iter(self.known());
        names.retain(|name| {
            !self.devices.contains(name) && named.is_none_or(|device| device.name == *name)
        });
        let lacking = self.lacking(names.first()?);
        Some(Failure::Unlisted { names, lacking })
    }

    /// A probe that found no device to use may have missed one that only the kernel has.
    pub fn explain(&self, named: Option<&Device>, report: &mut Report) {
        for stage in &mut report.stages {
            if let (
                Step::Provider | Step::Device,
                Some(Failure::NoDevice | Failure::OffRoute { .. }),
            ) = (stage.name, &stage.failure)
                && let Some(failure) = self.omits(named)
            {
                *stage = Stage::ended(stage.clone(), Err(failure));
            }
        }
    }

    fn lacking(&self, device: &str) -> Lacking {
        let serves = |node: &String| {
            read(format!("{VERBS}/{node}/ibdev")).is_some_and(|name| name.trim() == device)
        };
        match names(VERBS).find(serves) {
            None if !Path::new(VERBS).exists() => Lacking::Module,
            Some(node) if !Path::new("/dev/infiniband").join(&node).exists() => Lacking::DeviceNode,
            _ if self.warnings.contains("kernel ABI") => Lacking::MatchingAbi,
            _ => Lacking::Provider,
        }
    }
}

/// The child succeeded, and printed no line that this version understands.
pub fn mute() -> Error {
    Error::Failed(format!("{PROCESS} said nothing: is it from another version of rdmatrace?"))
}

/// Listing a class reaches no driver, so it cannot block.
fn names(folder: &str) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned())
}
