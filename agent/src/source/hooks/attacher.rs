//! Keeps each hook attached for as long as its module is loaded, and knows why the others are not.

use std::io;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::format::Format;
use super::layouts::{GIVE_BTF, Lack, Layouts};
use super::modules::{LoadId, Modules};
use super::programs::{Link, Programs, os_error};
use super::support;
use super::symbols::{self, Symbols};
use super::table::{self, Attach, Hook, When};
use crate::model::{Coverage, HookStatus, spoken};

/// How long a released hook waits for its module to be unloaded.
const RELEASE_TIME: Duration = Duration::from_secs(120);

/// What a hook should be doing.
#[derive(Clone, PartialEq)]
enum Plan {
    /// It was not asked for, or another does its job.
    Unused,
    Cannot(Coverage, String),
    Attach(LoadId),
}

/// Which moment a plan is for.
#[derive(Clone, Copy, PartialEq)]
enum PlanFor {
    Now,
    /// Once every layout that can be learnt is known.
    AfterLearning,
}

struct Slot {
    hook: Hook,
    plan: Plan,
    links: Vec<Link>,
    status: Option<HookStatus>,
    /// After a release: which loading of its module it stays detached from, and until when.
    released: Option<(LoadId, Instant)>,
}

pub struct Attacher {
    pub modules: Modules,
    pub layouts: Layouts,
    /// The `--deep` hooks that are wanted.
    pub deep: Vec<When>,
    /// By the slot of its program: the name and format of each tracepoint that is read by its `format` file.
    pub formats: Vec<(&'static str, Format)>,
    slots: Vec<Slot>,
    /// The learnt layouts that failed a check.
    refuted: Vec<HookStatus>,
    kprobes_fire: bool,
}

impl Attacher {
    pub fn new(layouts: Layouts, deep: Vec<When>) -> Self {
        let formatted = table::all().filter(|hook| matches!(hook.attach, Attach::Formatted(_)));
        let slot = |hook| Slot {
            hook,
            plan: Plan::Unused,
            links: Vec::new(),
            status: None,
            released: None,
        };
        Self {
            modules: Modules::new(table::all().map(|hook| hook.module)),
            layouts,
            deep,
            formats: formatted.map(|hook| (hook.name, Format::default())).collect(),
            slots: table::all().map(slot).collect(),
            refuted: Vec::new(),
            kprobes_fire: true,
        }
    }

    /// Attaches and detaches hooks to match the modules that are loaded now. Returns those that changed.
    pub fn refresh(&mut self, programs: &mut Programs) -> Vec<HookStatus> {
        self.layouts.refresh(&self.modules);
        let written = programs.set_layout(self.layouts.offsets);
        let mut changed = Vec::new();
        for index in 0..self.slots.len() {
            let lacks = |other: &Slot| {
                other.status.as_ref().is_some_and(|status| status.reason.as_deref() == Some(ABSENT))
            };
            let plan = match (&written, self.plan(&self.slots[index], PlanFor::Now, lacks)) {
                (Err(error), Plan::Attach(_)) => {
                    Plan::Cannot(Coverage::Failed, format!("{error:#}"))
                }
                (_, plan) => plan,
            };
            if plan == self.slots[index].plan {
                continue;
            }
            let hook = self.slots[index].hook;
            self.slots[index].links.clear();
            let outcome = match &plan {
                Plan::Unused if hook.hot && matches!(self.slots[index].plan, Plan::Attach(_)) => {
                    Some((Coverage::Released, None))
                }
                Plan::Unused => None,
                Plan::Cannot(coverage, reason) => Some((*coverage, Some(reason.clone()))),
                Plan::Attach(_) => Some(match self.attach(&hook, programs) {
                    Ok(links) => {
                        self.slots[index].links = links;
                        (Coverage::Attached, None)
                    }
                    Err((coverage, reason)) => (coverage, Some(reason)),
                }),
            };
            let status = outcome.map(|(coverage, reason)| self.status(&hook, coverage, reason));
            let slot = &mut self.slots[index];
            let status = status.filter(|status| slot.status.is_some() || is_listed(&hook, status));
            // A reloaded module's hook is reported again, although its status is the same.
            changed.extend(status.clone().filter(|new| {
                new.coverage == Coverage::Attached || slot.status.as_ref() != Some(new)
            }));
            (slot.plan, slot.status) = (plan, status);
        }
        changed.extend(self.refresh_refuted());
        changed
    }

    /// A failed check is reported by itself, since a fallback may take the place of each hook that it stops.
    fn refresh_refuted(&mut self) -> Vec<HookStatus> {
        let status = |(module, why): (&str, &str)| HookStatus {
            name: format!("layout:{module}"),
            coverage: Coverage::Failed,
            module: Some(module.to_owned()),
            reason: Some(why.to_owned()),
            hot: false,
            pins: false,
        };
        let before =
            std::mem::replace(&mut self.refuted, self.layouts.refuted().map(status).collect());
        let new = self.refuted.iter().filter(|it| !before.contains(it)).cloned();
        let ended = before.iter().filter(|it| !self.refuted.contains(it)).cloned();
        new.chain(ended.map(|it| HookStatus { coverage: Coverage::Released, reason: None, ..it }))
            .collect()
    }

    /// What could be attached, judged without loading a program.
    pub fn preview(mut self) -> Vec<HookStatus> {
        self.layouts.refresh(&self.modules);
        let symbols = Symbols::of(&symbols::list());
        // Only a hook that would be tried can be found missing: an unloaded module has no symbols.
        let lacks = |other: &Slot| {
            symbols.lack(other.hook)
                && matches!(self.plan(other, PlanFor::AfterLearning, |_| false), Plan::Attach(_))
        };
        let judge = |slot: &Slot| match self.plan(slot, PlanFor::AfterLearning, lacks) {
            Plan::Unused => None,
            Plan::Cannot(coverage, reason) => Some(self.status(&slot.hook, coverage, Some(reason))),
            Plan::Attach(_) if symbols.lack(slot.hook) => {
                Some(self.status(&slot.hook, Coverage::Absent, Some(ABSENT.to_owned())))
            }
            Plan::Attach(_) if self.layouts.lack(slot.hook.needs).is_some() => {
                Some(self.status(&slot.hook, Coverage::Attached, Some(ONCE_LEARNT.to_owned())))
            }
            Plan::Attach(_) => Some(self.status(&slot.hook, Coverage::Attached, None)),
        };
        let listed = |slot: &Slot| judge(slot).filter(|status| is_listed(&slot.hook, status));
        self.slots.iter().filter_map(listed).collect()
    }

    pub fn statuses(&self) -> impl Iterator<Item = HookStatus> {
        self.slots.iter().filter_map(|slot| slot.status.clone()).chain(self.refuted.iter().cloned())
    }

    pub fn is_attached(&self, name: &str) -> bool {
        self.slots.iter().any(|slot| slot.hook.name == name && !slot.links.is_empty())
    }

    /// Notes whether attached kprobes fire. Returns the hooks whose status that changes.
    pub fn set_kprobes_fire(&mut self, fire: bool) -> Vec<HookStatus> {
        let mut changed = Vec::new();
        if std::mem::replace(&mut self.kprobes_fire, fire) != fire {
            for index in 0..self.slots.len() {
                let Slot { hook, links, .. } = &self.slots[index];
                if !hook.is_tracepoint() && !links.is_empty() {
                    let status = self.status(hook, Coverage::Attached, None);
                    changed.push(self.slots[index].status.insert(status).clone());
                }
            }
        }
        changed
    }

    /// Detaches every hook that pins a module, until that module is loaded again.
    pub fn release(&mut self) {
        for slot in &mut self.slots {
            if slot.hook.is_tracepoint() && !self.modules.is_built_in(slot.hook.module) {
                slot.released = self
                    .modules
                    .load_id(slot.hook.module)
                    .map(|load_id| (load_id, Instant::now() + RELEASE_TIME));
            }
        }
    }

    /// Ends the releases whose time is up. Returns whether there was one.
    pub fn end_releases(&mut self) -> bool {
        let now = Instant::now();
        self.slots
            .iter_mut()
            .filter_map(|slot| slot.released.take_if(|(_, until)| *until <= now))
            .count()
            > 0
    }

    /// Hands every link to the caller, which detaches them by dropping them.
    pub fn take_links(&mut self) -> Vec<Link> {
        self.slots.iter_mut().flat_map(|slot| slot.links.drain(..)).collect()
    }

    /// `lacks` says whether the kernel is without a hook.
    fn plan(&self, slot: &Slot, moment: PlanFor, lacks: impl Fn(&Slot) -> bool) -> Plan {
        let hook = &slot.hook;
        let is_needed_to_learn =
            |it: &&Slot| it.hook.when == When::Learning && !it.hook.is_optional;
        let lack = |fields| match self.layouts.lack(fields)? {
            Lack::NotLearnt(why) if self.slots.iter().filter(is_needed_to_learn).any(&lacks) => {
                Some(Lack::Unknowable(format!(
                    "{why}, and this kernel lacks a function by which to learn its layout. {GIVE_BTF}"
                )))
            }
            Lack::NotLearnt(_) if moment == PlanFor::AfterLearning => None,
            lack => Some(lack),
        };
        let lacks_layout = |fields| !matches!(lack(fields), None | Some(Lack::NotLoaded(_)));
        let is_wanted = match hook.when {
            When::Always => !table::all().any(|other| {
                other.name == hook.name
                    && matches!(other.when, When::WithoutLayout(fields) if lacks_layout(fields))
            }),
            When::WithoutLayout(fields) => lacks_layout(fields),
            When::Learning => self.layouts.is_learning(),
            When::Without(name) => {
                self.slots.iter().any(|other| other.hook.name == name && lacks(other))
            }
            deep => self.deep.contains(&deep),
        };
        let waits_for = |module: &str| {
            Plan::Cannot(Coverage::Waiting, format!("{module}{}", HookStatus::NOT_LOADED))
        };
        let load_id = match self.modules.load_id(hook.module) {
            _ if !is_wanted => return Plan::Unused,
            None => return waits_for(hook.module),
            Some(load_id) => load_id,
        };
        match lack(hook.needs) {
            Some(Lack::NotLoaded(module)) => return waits_for(module),
            Some(Lack::NotLearnt(why)) => {
                let reason = format!("{why}, so its layout is learnt from the next connection");
                return Plan::Cannot(Coverage::Waiting, reason);
            }
            Some(Lack::Unknowable(why)) => return Plan::Cannot(Coverage::Absent, why),
            Some(Lack::Refuted(why)) => return Plan::Cannot(Coverage::Failed, why),
            None => {}
        }
        if slot.released.is_some_and(|(released, _)| released == load_id) {
            let reason = format!(
                "detached until {} is loaded again, or for {}",
                hook.module,
                spoken(RELEASE_TIME)
            );
            return Plan::Cannot(Coverage::Released, reason);
        }
        let obstacle = match hook.attach {
            Attach::Function { .. } => support::missing_for_kprobes(),
            // Only attaching needs tracefs.
            Attach::Formatted(_) if slot.plan == Plan::Attach(load_id) => None,
            Attach::Formatted(_) => support::events().err(),
            Attach::Raw(_) => None,
        };
        obstacle.map_or(Plan::Attach(load_id), |reason| {
            Plan::Cannot(Coverage::Failed, reason.to_owned())
        })
    }

    fn attach(
        &mut self,
        hook: &Hook,
        programs: &mut Programs,
    ) -> Result<Vec<Link>, (Coverage, String)> {
        let renamed = std::iter::once(hook.name)
            .filter(|_| hook.is_static)
            .filter_map(|name| symbols::compiled_name(&symbols::list(), name).map(str::to_owned));
        // Not every kernel takes a module's name before a function's.
        let qualified = hook.is_ambiguous.then(|| format!("{}:{}", hook.module, hook.name));
        for name in qualified.into_iter().chain(hook.names().map(str::to_owned)).chain(renamed) {
            match self.attach_as(&name, hook, programs) {
                Ok(links) => return Ok(links),
                Err(error) if os_error(&error) == Some(io::ErrorKind::NotFound) => {}
                Err(error) => return Err((Coverage::Failed, format!("{error:#}"))),
            }
        }
        Err((Coverage::Absent, ABSENT.to_owned()))
    }

    fn attach_as(&mut self, name: &str, hook: &Hook, programs: &mut Programs) -> Result<Vec<Link>> {
        match hook.attach {
            // The return probe goes first, so that no entry is left waiting for it.
            Attach::Function { entry, exit } => [exit, entry]
                .iter()
                .flatten()
                .map(|program| programs.kprobe(program, name))
                .collect(),
            Attach::Raw(program) => Ok(vec![programs.raw_tracepoint(program, name)?]),
            Attach::Formatted(system) => {
                let events = support::events().map_err(anyhow::Error::msg)?;
                let format = Format::parse(&std::fs::read_to_string(
                    events.join(system).join(name).join("format"),
                )?);
                let slot =
                    self.formats.iter().position(|(own, _)| *own == hook.name).unwrap_or_default();
                self.formats[slot].1 = format;
                Ok(vec![programs.tracepoint(&format!("traced_{slot}"), system, name)?])
            }
        }
    }

    fn status(&self, hook: &Hook, coverage: Coverage, reason: Option<String>) -> HookStatus {
        let (coverage, reason) = match coverage {
            Coverage::Attached if !hook.is_tracepoint() && !self.kprobes_fire => {
                (Coverage::Failed, Some(KPROBES_OFF.to_owned()))
            }
            _ => (coverage, reason),
        };
        let is_attached = coverage == Coverage::Attached;
        HookStatus {
            name: hook.name.to_owned(),
            coverage,
            module: Some(hook.module.to_owned()),
            reason,
            hot: is_attached && hook.hot,
            pins: is_attached && hook.is_tracepoint() && !self.modules.is_built_in(hook.module),
        }
    }
}

fn is_listed(hook: &Hook, status: &HookStatus) -> bool {
    !hook.is_optional || !matches!(status.coverage, Coverage::Waiting | Coverage::Absent)
}

const ABSENT: &str = "this kernel does not have it";
const ONCE_LEARNT: &str = "once a connection has shown the modules' layout";
const KPROBES_OFF: &str = "kprobes are switched off: /sys/kernel/debug/kprobes/enabled and \
                           the sysctl kernel.ftrace_enabled must both be 1";
