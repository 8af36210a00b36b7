//! Finds where the running kernel keeps each field that the programs read: in BTF, or else by learning.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rdmatrace_records::{Field, Layout, Sample};

use super::btf::Btf;
use super::learning::Learner;
use super::modules::{self, KERNEL, LoadId, Modules};

const KERNEL_BTF: &str = "/sys/kernel/btf";
pub const GIVE_BTF: &str = "If you have the module's BTF file, name its folder with --btf-dir";
const FILE_LIMIT: u64 = 64 << 20;

/// Hooks work without these: older kernels lack them, or keep them in no BTF.
const OPTIONAL: [Field; 2] = [Field::SrqResource, Field::MadBuffer];
/// The modules for which listings are sampled, if they have no BTF.
const SAMPLED: [&str; 3] = ["ib_core", "rdma_cm", "rpcrdma"];

/// Where a loaded module's layout comes from. The texts say why not from BTF.
enum Source {
    Btf,
    Learning(String),
    None(String),
    /// What was learnt proved wrong. Only a new loading of the module ends this.
    Refuted(String),
}

/// Why some fields are unknown.
pub enum Lack {
    NotLoaded(&'static str),
    /// With the reason that there is no BTF.
    NotLearnt(String),
    Unknowable(String),
    Refuted(String),
}

pub struct Layouts {
    pub offsets: Layout,
    btf_dir: Option<PathBuf>,
    loaded: BTreeMap<&'static str, (LoadId, Source)>,
    learner: Learner,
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
        let (loaded, learner) = Default::default();
        Self { offsets: Layout::EMPTY, btf_dir, loaded, learner }
    }

    pub fn lack(&self, fields: &[Field]) -> Option<Lack> {
        fields.iter().find_map(|&field| match self.source(field.module()) {
            None => Some(Lack::NotLoaded(field.module())),
            Some(_) if self.offsets.knows(field) => None,
            Some(Source::Btf) => None,
            Some(Source::Learning(why)) => Some(Lack::NotLearnt(why.clone())),
            Some(Source::None(why)) => Some(Lack::Unknowable(why.clone())),
            Some(Source::Refuted(why)) => Some(Lack::Refuted(why.clone())),
        })
    }

    /// Whether listings should be sampled. That goes on after all is learnt, as a check.
    pub fn is_learning(&self) -> bool {
        SAMPLED.iter().any(|module| matches!(self.source(module), Some(Source::Learning(_))))
    }

    /// The modules whose learnt layout was given up, and why.
    pub fn refuted(&self) -> impl Iterator<Item = (&str, &str)> {
        self.loaded.iter().filter_map(|(module, (_, source))| match source {
            Source::Refuted(why) => Some((*module, why.as_str())),
            _ => None,
        })
    }

    fn source(&self, module: &str) -> Option<&Source> {
        self.loaded.get(module).map(|(_, source)| source)
    }

    pub fn learn(&mut self, sample: &Sample) {
        for field in self.learner.take(sample) {
            self.refute(field);
        }
        self.apply_learnt();
    }

    /// Gives up the learnt layout of `field`'s module.
    pub fn refute(&mut self, field: Field) {
        let module = field.module();
        if let Some((_, source @ Source::Learning(_))) = self.loaded.get_mut(module) {
            *source = Source::Refuted(format!(
                "the layout that was learnt for {module} failed a check. {GIVE_BTF}"
            ));
            tracing::debug!("{field:?} failed its check");
            fields_of(module).for_each(|field| self.set(field, None));
        }
    }

    fn apply_learnt(&mut self) {
        for &field in Field::ALL {
            if let Some(Source::Learning(_)) = self.source(field.module()) {
                self.set(field, self.learner.offset(field));
            }
        }
    }

    fn set(&mut self, field: Field, offset: Option<u32>) {
        if let Some(offset) = offset.filter(|_| !self.offsets.knows(field)) {
            tracing::debug!("offset of {field:?}: {offset}");
        }
        self.offsets.set(field, offset);
    }

    /// Forgets the modules that were unloaded, and looks up those that were loaded.
    pub fn refresh(&mut self, modules: &Modules) {
        let mut names: Vec<&'static str> = Field::ALL.iter().map(|field| field.module()).collect();
        names.dedup();
        names.retain(|name| {
            modules.load_id(name) != self.loaded.get(name).map(|(load_id, _)| *load_id)
        });
        for name in &names {
            self.loaded.remove(name);
            self.learner.forget(name);
            fields_of(name).for_each(|field| self.set(field, None));
        }
        let loaded: Vec<(&str, LoadId)> =
            names.into_iter().filter_map(|name| Some((name, modules.load_id(name)?))).collect();
        if loaded.is_empty() {
            return;
        }
        // The kernel's types take megabytes, so they are read when needed and not kept.
        let bytes = self
            .file(KERNEL)
            .context("no type information (BTF) was found for this kernel")
            .and_then(|path| read(&path));
        let base = bytes.as_ref().map_err(|error| format!("{error:#}"));
        let base = base.and_then(|bytes| {
            Btf::parse(bytes, None).map_err(|error| format!("the kernel's BTF: {error}"))
        });
        for (name, load_id) in loaded {
            let source = match self.look_up(name, &base) {
                Ok(found) => {
                    for (field, offset) in found {
                        self.set(field, offset.or(self.learner.offset(field)));
                    }
                    Source::Btf
                }
                // Sampling reads the kernel's own structures.
                Err(error) if matches!(self.source(KERNEL), Some(Source::Btf)) => {
                    Source::Learning(format!("{error:#}"))
                }
                Err(error) => Source::None(format!("{error:#}")),
            };
            self.loaded.insert(name, (load_id, source));
        }
        self.apply_learnt();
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
        let undescribed = format!("no type information (BTF) was found for {module}");
        let path = self.file(module).filter(|_| module != KERNEL);
        let bytes = path.as_deref().map(read).transpose()?;
        let own = bytes.as_deref().map(|bytes| Btf::parse(bytes, base.as_ref().ok())).transpose();
        let own =
            own.with_context(|| format!("cannot use {}", path.unwrap_or_default().display()))?;
        let btf =
            own.as_ref().map_or(base.as_ref(), Ok).map_err(|error| anyhow::anyhow!("{error}"))?;
        // The kernel's types describe a module that was built with it, and no vendor's replacement.
        ensure!(own.is_some() || !modules::is_out_of_tree(module), "{undescribed}");
        let fields = fields_of(module).filter(|field| !field.path().is_empty());
        let found: Vec<_> = fields.map(|field| (field, btf.resolve(field.path()))).collect();
        match found.iter().find(|(field, offset)| offset.is_none() && !OPTIONAL.contains(field)) {
            Some((field, _)) if own.is_some() || module == KERNEL => {
                anyhow::bail!("{module} has no {}", field.path())
            }
            Some(_) => anyhow::bail!("{undescribed}"),
            None => Ok(found),
        }
    }
}
