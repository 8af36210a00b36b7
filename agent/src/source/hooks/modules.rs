//! Which kernel modules are loaded.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;

use crate::source::process;

/// Identifies one loading of a module. Reloading the module gives a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoadId(u64);

pub const KERNEL: &str = "vmlinux";

pub struct Modules {
    built_in: HashSet<String>,
}

impl Modules {
    /// Remembers which of `names` are part of the kernel itself.
    pub fn new(names: impl Iterator<Item = &'static str>) -> Self {
        let release = crate::source::host::kernel_release();
        let list = process::read(format!("/lib/modules/{release}/modules.builtin"))
            .unwrap_or_default()
            .replace('-', "_");
        let names: HashSet<&str> = names.collect();
        let built_in = names
            .into_iter()
            .filter(|name| *name == KERNEL || list.contains(&format!("/{name}.ko\n")));
        Self { built_in: built_in.map(str::to_owned).collect() }
    }

    pub fn is_built_in(&self, name: &str) -> bool {
        self.built_in.contains(name)
    }

    /// `None` unless the module is loaded and is not being unloaded.
    pub fn load_id(&self, name: &str) -> Option<LoadId> {
        if self.is_built_in(name) {
            return Some(LoadId(0));
        }
        // sysfs gives every new folder a new inode number.
        let folder = std::fs::metadata(format!("/sys/module/{name}")).ok()?;
        let is_going = process::read(format!("/sys/module/{name}/initstate"))
            .is_some_and(|state| state.trim() == "going");
        (!is_going).then(|| LoadId(folder.ino()))
    }
}

/// Whether it was built outside the kernel's tree, as a vendor's OFED is.
pub fn is_out_of_tree(name: &str) -> bool {
    process::read(format!("/sys/module/{name}/taint")).is_some_and(|flags| flags.contains('O'))
}
