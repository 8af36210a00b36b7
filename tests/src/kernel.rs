//! The kernels that the lab boots.

use std::str::FromStr;
use std::{env, fmt};

use anyhow::{Context, Result};

/// A Debian kernel, found through its meta package because exact versions move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel {
    pub series: &'static str,
    pub(crate) suites: &'static [&'static str],
    pub(crate) meta_package: &'static str,
}

impl Kernel {
    /// Has no module BTF, like RHEL 8 and vendor-built modules.
    pub const V5_10: Self = Self::new("5.10", &["bullseye"], "linux-image-amd64");
    pub const V6_1: Self =
        Self::new("6.1", &["bookworm", "bookworm-security"], "linux-image-amd64");
    pub const V6_12: Self =
        Self::new("6.12", &["bookworm", "bookworm-security"], "linux-image-6.12-amd64");
    pub const V7_3: Self = Self::new("7.3", &["trixie-backports"], "linux-image-amd64");
    /// 6.12, with RDMA modules that are built outside its tree and have other structures.
    pub const VENDOR: Self = Self { series: "vendor", ..Self::V6_12 };
    pub const ALL: [Self; 4] = [Self::V5_10, Self::V6_1, Self::V6_12, Self::V7_3];
    /// The variable through which `cargo xtask` tells scenarios which kernel to boot.
    pub const VARIABLE: &str = "RDMATRACE_KERNEL";

    const fn new(
        series: &'static str,
        suites: &'static [&'static str],
        meta_package: &'static str,
    ) -> Self {
        Self { series, suites, meta_package }
    }

    /// The kernel that this run asked for: 6.12 unless told otherwise.
    pub fn chosen() -> Self {
        env::var(Self::VARIABLE)
            .map_or(Self::V6_12, |series| series.parse().expect("a kernel of the lab"))
    }
}

impl FromStr for Kernel {
    type Err = anyhow::Error;

    fn from_str(series: &str) -> Result<Self> {
        let found =
            Self::ALL.into_iter().chain([Self::VENDOR]).find(|kernel| kernel.series == series);
        found.with_context(|| {
            format!(
                "the lab has no kernel {series}; it has {} and vendor",
                Self::ALL.map(|k| k.series).join(", ")
            )
        })
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.series)
    }
}
