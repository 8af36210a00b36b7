//! The scores that the latest run of each scenario left, as one table.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};
use lab::{Kernel, Score};

use super::{heading, row};

pub fn show() -> Result<()> {
    let files = fs::read_dir(Score::folder())
        .context("there are no scores yet: run `cargo xtask test --all-kernels`")?;
    let mut faults = BTreeMap::<String, Vec<Score>>::new();
    for file in files {
        let score: Score = serde_json::from_slice(&fs::read(file?.path())?)?;
        if score.kernel != Kernel::VENDOR.series {
            faults.entry(score.fault.clone()).or_default().push(score);
        }
    }
    let kernels = Kernel::ALL.map(|kernel| kernel.series);
    heading(&[&["Fault", "Cause"], &kernels[..], &["In dmesg"]].concat());
    for (fault, scores) in &faults {
        let each = kernels.map(|kernel| scores.iter().find(|score| score.kernel == kernel));
        let cause = scores.first().map_or("", |score| &score.cause);
        let logged: Vec<&str> = each
            .iter()
            .flatten()
            .filter(|score| score.in_dmesg)
            .map(|score| &*score.kernel)
            .collect();
        let logged = if logged.is_empty() { "no".to_owned() } else { logged.join(", ") };
        let cells = each.map(|score| score.map_or("–".to_owned(), cell));
        row(fault, [format!("`{cause}`")].into_iter().chain(cells).chain([logged]));
    }
    let count =
        |holds: fn(&Score) -> bool| faults.values().flatten().filter(|score| holds(score)).count();
    println!(
        "\n{} runs: {} with the cause named first, {} missed, {} with the cause in dmesg.",
        count(|_| true),
        count(|score| score.detours.is_empty()),
        count(|score| score.seconds.is_none()),
        count(|score| score.in_dmesg)
    );
    Ok(())
}

fn cell(score: &Score) -> String {
    let mut text = score.seconds.map_or("missed".to_owned(), |seconds| format!("{seconds:.1}"));
    let word = if score.seconds.is_some() { "via" } else { "as" };
    for (cause, confidence) in &score.detours {
        text += &format!(", {word} {confidence} `{cause}`");
    }
    text
}
