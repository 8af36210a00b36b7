//! RDMA modules without BTF: really built outside the kernel's tree, or only made to look so.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{Apt, Guest, Watch, host};

pub(crate) const BUILD: &str = include_str!("../guest/build-vendor-modules.sh");

/// Builds a package of the modules of [`Kernel::VENDOR`](crate::Kernel::VENDOR), below `scratch`.
pub(crate) fn build_modules(apt: &Apt, scratch: &Path) -> Result<PathBuf> {
    let headers = apt.depends("linux-headers-6.12-amd64")?.pop().context("no kernel headers")?;
    let mut wanted = apt.depends(&headers)?;
    wanted.retain(|name| name.ends_with("-common") || name.starts_with("linux-kbuild-"));
    wanted.extend([headers, "linux-source-6.12".to_owned()]);
    let root = scratch.join("vendor");
    let mut bash = Command::new("bash");
    bash.args(["-c", BUILD, "build-vendor-modules"]).arg(&root);
    for name in wanted {
        let folder = scratch.join(&name);
        fs::create_dir(&folder)?;
        bash.arg(apt.download(&name, &folder)?);
    }
    host::run(&mut bash)?;
    Ok(root.join("vendor.deb"))
}

impl Guest {
    /// Hides the modules' BTF, and marks those that are loaded as built outside the kernel's tree.
    /// Their BTF stays in `/tmp/btf`.
    pub fn hide_btf(&self) {
        self.sh("modprobe rpcrdma; mkdir /tmp/btf /tmp/hidden; cd /sys/kernel/btf
            cp vmlinux /tmp/hidden; cp ib_core rdma_cm rpcrdma /tmp/btf || true
            mount --bind /tmp/hidden /sys/kernel/btf
            echo OE >/tmp/taint
            for module in ib_core rdma_cm rpcrdma; do mount --bind /tmp/taint /sys/module/$module/taint; done");
    }
}

impl Watch<'_> {
    /// The offsets that an agent from [`Guest::watch_learning`] has come to know, by field.
    pub fn offsets(&self) -> BTreeMap<String, u32> {
        let parse = |line: &str| {
            let (field, offset) = line.split_once("offset of ")?.1.split_once(": ")?;
            Some((field.to_owned(), offset.parse().ok()?))
        };
        self.job.stderr().lines().filter_map(parse).collect()
    }

    #[track_caller]
    pub fn wait_for_offsets(&self, fields: &[&str]) {
        fields.iter().for_each(|field| self.job.wait_for_text(&format!("offset of {field}: ")));
    }

    /// Connects a program to this host itself, and ends it once the hooks on QPs are attached.
    pub fn learn_from_a_connection(&self) {
        let guest = self.job.guest;
        let program = "faulty -p 17999 -g /never none";
        let ends = [guest.listen(program, 17999), guest.spawn(&format!("{program} 127.0.0.1"))];
        ends.iter().for_each(|end| end.wait_for_text("connected"));
        self.wait_for_offsets(&["QpUserObject", "ResourceTask"]);
        self.wait_for_hook("ib_destroy_qp_user", "attached");
        for end in ends {
            end.signal("KILL");
            end.wait();
        }
    }
}
