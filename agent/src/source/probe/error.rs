//! Why a probe could not run.

use std::fmt;

use crate::model::probe::PROCESS;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// `rdmatrace-verbs` is neither beside this executable nor on the PATH.
    NotInstalled,
    /// It cannot load libibverbs or librdmacm; with the loader's words.
    NoLibrary(String),
    UnknownDevice {
        name: String,
        known: Vec<String>,
    },
    Failed(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotInstalled => {
                write!(f, "{PROCESS} is neither beside rdmatrace nor on the PATH: install it too")
            }
            Self::NoLibrary(words) => write!(
                f,
                "{PROCESS} needs libibverbs and librdmacm from rdma-core 32 or later (Debian: \
                 libibverbs1, librdmacm1, ibverbs-providers; RHEL: libibverbs, librdmacm): {words}"
            ),
            Self::UnknownDevice { name, known } if known.is_empty() => {
                write!(f, "no RDMA device is called {name}; this host has none")
            }
            Self::UnknownDevice { name, known } => {
                write!(f, "no RDMA device is called {name}; this host has {}", known.join(", "))
            }
            Self::Failed(why) => f.write_str(why),
        }
    }
}

impl std::error::Error for Error {}
