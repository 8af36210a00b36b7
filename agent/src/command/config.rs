//! The configuration file of `watch`. Its keys are the flags, as clap describes them, so the two
//! cannot differ: the file becomes flags, and those on the command line replace them.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command, CommandFactory};
use toml::de::{DeTable, DeValue};

use super::Cli;

pub(super) const WATCH: &str = "watch";
const SIZE_LIMIT: u64 = 256 * 1024;

#[derive(clap::Args)]
pub struct ConfigArgs {
    /// Read flags from this TOML file, such as `stall-after = "10s"`; the command line wins
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// A key of the file, as flags.
pub struct Setting {
    id: clap::Id,
    pub flags: Vec<String>,
}

/// The command line, with what `watch --config` adds to it.
pub fn arguments() -> anyhow::Result<Vec<OsString>> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let Some(position) = arguments.iter().skip(1).position(|word| word == WATCH) else {
        return Ok(arguments);
    };
    // A flag may need another that only the file has. The real parse reports what is still wrong.
    let given =
        Cli::command().ignore_errors(true).try_get_matches_from(&arguments).unwrap_or_default();
    if let Some((WATCH, given)) = given.subcommand()
        && let Ok(Some(path)) = given.try_get_one::<PathBuf>("config")
    {
        let is_not_overridden = |setting: &Setting| {
            given.value_source(setting.id.as_str()) != Some(ValueSource::CommandLine)
        };
        let flags =
            read(path)?.into_iter().filter(is_not_overridden).flat_map(|setting| setting.flags);
        arguments.splice(position + 2..position + 2, flags.map(OsString::from));
    }
    Ok(arguments)
}

pub fn read(path: &Path) -> anyhow::Result<Vec<Setting>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= SIZE_LIMIT,
        "{} is larger than {} KiB",
        path.display(),
        SIZE_LIMIT / 1024
    );
    let mut cli = Cli::command();
    cli.build();
    let watch = cli.find_subcommand(WATCH).context("there is no `watch` command")?;
    settings(watch, &bytes).map_err(|(place, error)| {
        let line = 1 + bytes.iter().take(place.start).filter(|&&byte| byte == b'\n').count();
        anyhow!("{}, line {line}: {error}", path.display())
    })
}

/// An error comes with its place in `bytes`.
pub(super) fn settings(
    command: &Command,
    bytes: &[u8],
) -> Result<Vec<Setting>, (Range<usize>, anyhow::Error)> {
    let text = str::from_utf8(bytes)
        .map_err(|error| (error.valid_up_to()..bytes.len(), anyhow!("this is not UTF-8 text")))?;
    let table = DeTable::parse(text)
        .map_err(|error| (error.span().unwrap_or_default(), anyhow!("{}", error.message())))?;
    let mut pairs: Vec<_> = table.get_ref().iter().collect();
    pairs.sort_by_key(|(key, _)| key.span().start);
    let mut settings: Vec<Setting> = Vec::new();
    for (key, value) in pairs {
        let setting = setting(command, key.get_ref(), value.get_ref())
            .map_err(|error| (key.span(), error))?;
        if settings.iter().any(|earlier| earlier.id == setting.id) {
            return Err((key.span(), anyhow!("`{}` is set twice", key.get_ref())));
        }
        settings.push(setting);
    }
    Ok(settings)
}

fn setting(command: &Command, key: &str, value: &DeValue) -> anyhow::Result<Setting> {
    ensure!(
        !value.is_table(),
        "`{key}` starts a table; the file has only keys such as `all = true`"
    );
    let name = key.to_ascii_lowercase().replace('_', "-");
    let Some((_, arg)) = keys(command).find(|(long, _)| *long == name) else {
        let known: Vec<&str> = keys(command).map(|(long, _)| long).collect();
        bail!("unknown key `{key}`; the keys are {}", known.join(", "));
    };
    let takes = arg.get_num_args().unwrap_or_default();
    let flags = match value {
        DeValue::Boolean(set) if takes.min_values() == 0 => {
            Vec::from_iter(set.then(|| format!("--{name}")))
        }
        _ if !takes.takes_values() => bail!("`{key}` is true or false, without quotes"),
        DeValue::Array(items) if matches!(arg.get_action(), ArgAction::Append) => items
            .iter()
            .map(|item| flag(command, &name, item.get_ref()))
            .collect::<Result<_, _>>()?,
        _ => vec![flag(command, &name, value)?],
    };
    Ok(Setting { id: arg.get_id().clone(), flags })
}

fn keys(command: &Command) -> impl Iterator<Item = (&str, &Arg)> {
    let flags = command.get_arguments().filter_map(|arg| Some((arg.get_long()?, arg)));
    flags.filter(|(long, _)| !matches!(*long, "config" | "help" | "version"))
}

/// The flag for one value, which clap has accepted.
fn flag(command: &Command, name: &str, value: &DeValue) -> anyhow::Result<String> {
    let word = match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Float(number) => number.as_str().to_owned(),
        DeValue::Integer(number) => {
            i128::from_str_radix(number.as_str(), number.radix())?.to_string()
        }
        other => bail!("`{name}` takes a string or a number, not this {}", other.type_str()),
    };
    let flag = format!("--{name}={word}");
    match command.clone().try_get_matches_from([WATCH, &flag]) {
        Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => {
            let reason = std::error::Error::source(&error)
                .map_or_else(|| error.kind().to_string(), ToString::to_string);
            bail!("`{name}` cannot be {word:?}: {reason}")
        }
        _ => Ok(flag),
    }
}

#[cfg(test)]
mod tests {
    use clap::Args;

    use super::*;
    use crate::command::watch::outputs::OutputFlags;

    /// The flags, or the text at the error's place and the error.
    fn flags(text: &[u8]) -> Result<String, String> {
        let mut command = OutputFlags::augment_args(Command::new(WATCH));
        command.build();
        match settings(&command, text) {
            Ok(all) => {
                Ok(all.into_iter().flat_map(|setting| setting.flags).collect::<Vec<_>>().join(" "))
            }
            Err((place, error)) => Err(format!("{}: {error}", text[place].escape_ascii())),
        }
    }

    #[test]
    fn every_kind_of_value_becomes_flags_in_any_ordinary_file() {
        let clean = "# A title\n\nall = true\njournald = false\nmetrics = true\nrotate-size = 1_000\nowner = [\"-x\", 7]\n";
        for text in [
            clean,
            &clean.replace('\n', "\r\n"),
            &format!("\u{feff}{clean}"),
            &clean.replace("rotate-size", "Rotate_Size"),
        ] {
            assert_eq!(
                flags(text.as_bytes()).unwrap(),
                "--all --metrics --rotate-size=1000 --owner=-x --owner=7"
            );
        }
        assert_eq!(flags(b"").unwrap(), "");
    }

    #[test]
    fn a_mistake_is_named_at_its_place() {
        let deep = format!("owner = {}", "[".repeat(50_000));
        for (text, start) in [
            (
                &b"all = true\njournal = true"[..],
                "journal: unknown key `journal`; the keys are all, output",
            ),
            (b"help = true", "help: unknown key"),
            (b"all = 'yes'", "all: `all` is true or false"),
            (b"output = true", "output: `output` takes a string or a number, not this boolean"),
            (b"output = ['a']", "output: `output` takes a string or a number, not this array"),
            (b"peer = ['::1', 'nas']", "peer: `peer` cannot be \"nas\": a peer is an IP address"),
            (b"[watch]\nall = true", "watch: `watch` starts a table"),
            (b"rotate-keep = 1\nrotate_keep = 2", "rotate_keep: `rotate_keep` is set twice"),
            (b"rotate-size = 64M", "64M: "),
            (b"all = \xff", "\\xff: this is not UTF-8"),
            (deep.as_bytes(), ""),
        ] {
            let error = flags(text).unwrap_err();
            assert!(error.starts_with(start), "{error:.300}");
        }
    }
}
