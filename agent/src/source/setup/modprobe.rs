//! The settings that stop a module from loading.

use std::collections::BTreeMap;

use super::root::Root;

/// A file hides those of its name in the folders after its own.
pub const FOLDERS: [&str; 5] = [
    "etc/modprobe.d",
    "run/modprobe.d",
    "usr/local/lib/modprobe.d",
    "usr/lib/modprobe.d",
    "lib/modprobe.d",
];

/// The kernel asks for NFS's transport by these names.
const ALIASES: [(&str, &str); 2] = [("svcrdma", "rpcrdma"), ("xprtrdma", "rpcrdma")];

/// By module: each setting as it is written, with its place.
#[derive(Default)]
pub struct Blocks {
    /// The module cannot be loaded, and so neither can those that need it.
    hard: BTreeMap<String, String>,
    /// It is not loaded on demand.
    soft: BTreeMap<String, String>,
    everything: Option<String>,
}

/// Dashes and underscores are the same in a module's name.
pub fn normal(name: &str) -> String {
    name.replace('-', "_")
}

impl Blocks {
    pub fn read(root: &Root) -> Self {
        let mut blocks = Self::default();
        let mut files = BTreeMap::new();
        for folder in FOLDERS {
            for name in
                root.names(folder).into_iter().flatten().filter(|name| name.ends_with(".conf"))
            {
                files.entry(name.clone()).or_insert_with(|| format!("/{folder}/{name}"));
            }
        }
        for file in files.values() {
            root.settings(file).iter().for_each(|line| blocks.take(file, line));
        }
        for word in root.text("proc/cmdline").unwrap_or_default().split_whitespace() {
            let (table, names) = match word.split_once('=') {
                Some(("module_blacklist", names)) => (&mut blocks.hard, names),
                Some(("modprobe.blacklist", names)) => (&mut blocks.soft, names),
                _ => continue,
            };
            table.extend(
                names
                    .split(',')
                    .map(|name| (normal(name), format!("the kernel's command line: {word:.200}"))),
            );
        }
        let disabled = root.number("proc/sys/kernel/modules_disabled") == Some(1_u8);
        blocks.everything = disabled.then(|| "kernel.modules_disabled is 1".to_owned());
        blocks
    }

    fn take(&mut self, file: &str, line: &str) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let loads = |word: &&str| word.ends_with("modprobe") || word.ends_with("insmod");
        let does_nothing = |word: &str| {
            matches!(
                word.rsplit('/').next(),
                Some("true" | "false" | ":" | "exit" | "echo" | "logger")
            )
        };
        let (table, name) = match words[..] {
            ["blacklist", name, ..] => (&mut self.soft, normal(name)),
            ["alias", name, "off" | "null", ..] => (&mut self.hard, real_name(name)),
            // Many an install command only prepares, and then loads the module after all.
            ["install", name, command, ..] if does_nothing(command) && !words.iter().any(loads) => {
                (&mut self.hard, real_name(name))
            }
            _ => return,
        };
        table.entry(name).or_insert_with(|| format!("{file}: {line:.200}"));
    }

    /// What stops `module`, given the modules that would have to be loaded for it.
    pub fn of<'a>(&self, module: &'a str, needs: impl Iterator<Item = &'a str>) -> Option<String> {
        let hard = [module].into_iter().chain(needs).find_map(|name| self.hard.get(name));
        hard.or(self.soft.get(module)).or(self.everything.as_ref()).cloned()
    }
}

fn real_name(name: &str) -> String {
    normal(ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, module)| module))
}
