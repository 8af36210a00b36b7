//! Which of a port's counters rise during the probe. Reading one can reach firmware, so the child does it.

use std::collections::BTreeMap;
use std::fs;

use rdmatrace::model::{Counter, Device};

pub struct PortCounters<'a> {
    device: &'a Device,
    values: BTreeMap<String, u64>,
}

impl<'a> PortCounters<'a> {
    /// Those that cannot be read are left out.
    pub fn read(device: &'a Device) -> Self {
        let (name, port) = (&device.name, device.port.unwrap_or(1));
        let files = fs::read_dir(format!("/sys/class/infiniband/{name}/ports/{port}/hw_counters"));
        let values = files.into_iter().flatten().flatten().filter_map(|file| {
            let value = fs::read_to_string(file.path()).ok()?.trim().parse().ok()?;
            Some((file.file_name().into_string().ok()?, value))
        });
        Self { device, values: values.collect() }
    }

    /// Those that have risen since.
    pub fn risen(&self) -> Vec<Counter> {
        let risen = Self::read(self.device).values.into_iter().filter_map(|(name, value)| {
            let delta = value.checked_sub(*self.values.get(&name)?).filter(|&delta| delta > 0)?;
            Some(Counter { name, delta, saturated: false })
        });
        risen.collect()
    }
}
