//! Finds where the running kernel keeps each field that the programs read.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rdmatrace_records::{Field, Layout};

use super::btf::Btf;
use super::modules::{self, KERNEL, LoadId, Modules};

const KERNEL_BTF: &str = "/sys/kernel/btf";
const FILE_LIMIT: u64 = 64 << 20;

/// Hooks work without these: older kernels lack them, or keep them in no BTF.
const OPTIONAL: [Field; 2] = [Field::SrqResource, Field::MadBuffer];

pub struct Layouts {
    pub offsets: Layout,
    btf_dir: Option<PathBuf>,
    /// For each module that has been looked up: its load id, and why its layout is unknown if it is.
    known: BTreeMap<&'static str, (LoadId, Result<(), String>)>,
}

fn fields_of(module: &str) -> impl Iterator<Item = Field> {
    Field::ALL.iter().copied().filter(move |field| field.module() == module)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let read = || -> Result<Vec<u8>> {
        ensure!(
            fs::metadata(path)?.len() <= FILE_LIMIT,
            "it is larger than {} MiB",
            FILE_LIMIT >> 20
        );
        Ok(fs::read(path)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

impl Layouts {
    pub fn new(btf_dir: Option<PathBuf>) -> Self {
        Self { offsets: Layout::EMPTY, btf_dir, known: BTreeMap::new() }
    }

    /// `None` while the module is not loaded; otherwise why its layout is unknown, if it is.
    pub fn of(&self, module: &str) -> Option<&Result<(), String>> {
        self.known.get(module).map(|(_, outcome)| outcome)
    }

    /// Forgets the modules that were unloaded, and looks up those that were loaded.
    pub fn refresh(&mut self, modules: &Modules) {
        let mut names: Vec<&'static str> = Field::ALL.iter().map(|field| field.module()).collect();
        names.dedup();
        names.retain(|name| {
            modules.load_id(name) != self.known.get(name).map(|(load_id, _)| *load_id)
        });
        for name in &names {
            self.known.remove(name);
            fields_of(name).for_each(|field| self.offsets.set(field, None));
        }
        let loaded: Vec<(&str, LoadId)> =
            names.into_iter().filter_map(|name| Some((name, modules.load_id(name)?))).collect();
        if loaded.is_empty() {
            return;
        }
        // The kernel's types take megabytes, so they are read when needed and not kept.
        let bytes =
            self.file(KERNEL).context("this kernel has no BTF").and_then(|path| read(&path));
        let base = bytes.as_ref().map_err(|error| format!("{error:#}"));
        let base = base.and_then(|bytes| {
            Btf::parse(bytes, None).map_err(|error| format!("the kernel's BTF: {error}"))
        });
        for (name, load_id) in loaded {
            let found = self.look_up(name, &base).map_err(|error| format!("{error:#}"));
            found.iter().flatten().for_each(|&(field, offset)| self.offsets.set(field, offset));
            self.known.insert(name, (load_id, found.map(drop)));
        }
    }

    /// A module's BTF: the kernel's own if it has that, since that always matches the loaded module.
    fn file(&self, module: &str) -> Option<PathBuf> {
        let given = self
            .btf_dir
            .iter()
            .flat_map(|folder| [folder.join(module), folder.join(format!("{module}.btf"))]);
        [Path::new(KERNEL_BTF).join(module)].into_iter().chain(given).find(|path| path.is_file())
    }

    fn look_up(
        &self,
        module: &str,
        base: &Result<Btf, String>,
    ) -> Result<Vec<(Field, Option<u32>)>> {
        let advice = format!("no BTF describes {module}; give its own with --btf-dir");
        let path = self.file(module).filter(|_| module != KERNEL);
        let bytes = path.as_deref().map(read).transpose()?;
        let own = bytes.as_deref().map(|bytes| Btf::parse(bytes, base.as_ref().ok())).transpose();
        let own =
            own.with_context(|| format!("cannot use {}", path.unwrap_or_default().display()))?;
        // The kernel's types describe a module that was built with it, and no vendor's replacement.
        ensure!(own.is_some() || !modules::is_out_of_tree(module), "{advice}");
        let btf =
            own.as_ref().map_or(base.as_ref(), Ok).map_err(|error| anyhow::anyhow!("{error}"))?;
        let found: Vec<_> =
            fields_of(module).map(|field| (field, btf.resolve(field.path()))).collect();
        match found.iter().find(|(field, offset)| offset.is_none() && !OPTIONAL.contains(field)) {
            Some((field, _)) if own.is_some() || module == KERNEL => {
                anyhow::bail!("{module} has no {}", field.path())
            }
            Some(_) => anyhow::bail!("{advice}"),
            None => Ok(found),
        }
    }
}
