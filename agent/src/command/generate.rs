//! `rdmatrace generate`

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;

use super::{Cli, Exit, config};
use crate::model;
use crate::sink::text::plain;
use crate::sink::{report, sql};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    what: What,
}

#[derive(clap::Subcommand)]
enum What {
    /// Print the JSON Schema of a line of the stream
    Schema,
    /// Print SQL for DuckDB that says, from many hosts' JSON logs, who failed first and who was hit
    Sql {
        /// Every file below it whose name holds .jsonl is read
        #[arg(default_value = ".")]
        folder: String,
    },
    /// Write a man page for each command into a folder
    Man { folder: PathBuf },
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Check a configuration file, and print the flags of `watch` that it stands for
    Flags { file: PathBuf },
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let text = match args.what {
        What::Schema => format!("{:#}\n", model::schema().as_value()),
        What::Sql { folder } => sql::for_duckdb(&folder),
        What::Man { folder } => {
            fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
                .with_context(|| format!("cannot write to {}", folder.display()))?;
            String::new()
        }
        What::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rdmatrace", &mut script);
            String::from_utf8(script)?
        }
        What::Flags { file } => {
            let flags = config::read(&file)?.into_iter().flat_map(|setting| setting.flags);
            flags.map(|flag| format!("{}\n", plain(&flag))).collect()
        }
    };
    report::print(&text)?;
    Ok(Exit::Healthy)
}
