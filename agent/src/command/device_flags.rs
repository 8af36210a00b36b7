//! The flags that choose devices, shared by several commands.

use crate::source::device_filter::DeviceFilter;

#[derive(clap::Args)]
pub(crate) struct DeviceFlags {
    /// Read only this device; repeat it, or separate names with commas
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    device: Vec<String>,
    /// Never read this device; repeat it, or separate names with commas
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    exclude_device: Vec<String>,
}

impl DeviceFlags {
    pub fn filter(&self) -> DeviceFilter {
        DeviceFilter { device: self.device.clone(), exclude_device: self.exclude_device.clone() }
    }
}
