//! Which devices may be read.

#[derive(Clone, Debug, Default)]
pub struct DeviceFilter {
    /// The only devices to read. Empty means all.
    pub device: Vec<String>,
    pub exclude_device: Vec<String>,
}

impl DeviceFilter {
    pub fn admits(&self, name: &str) -> bool {
        let lists = |names: &[String]| names.iter().any(|listed| listed.trim() == name);
        (self.device.is_empty() || lists(&self.device)) && !lists(&self.exclude_device)
    }

    /// The flags that give a child the same filter.
    pub fn arguments(&self) -> Vec<String> {
        let wanted = self.device.iter().map(|name| format!("--device={name}"));
        wanted
            .chain(self.exclude_device.iter().map(|name| format!("--exclude-device={name}")))
            .collect()
    }
}
