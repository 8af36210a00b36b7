//! The alert rules and the SQL, on a simulated fleet.

use std::time::Instant;

use anyhow::{Result, ensure};
use lab::{SimulatedFleet, ask_duckdb};

use super::{heading, row, spread};

pub fn measure(rounds: usize) -> Result<()> {
    heading(&[
        "Hosts",
        "Series a host",
        "Series of the rules",
        "Rule time, ms",
        "Last notification, s",
        "DuckDB, s",
    ]);
    for hosts in [100, 1000] {
        let cells = alerts(hosts, rounds)?.into_iter().chain([sql(hosts, rounds)?]);
        row(&hosts.to_string(), cells);
    }
    Ok(())
}

fn alerts(hosts: usize, rounds: usize) -> Result<[String; 4]> {
    let mut fleet = SimulatedFleet::start(hosts)?;
    let monitoring = fleet.monitor()?;
    fleet.step_in_real_time(&SimulatedFleet::FAULTS.join(" "))?;
    let began = Instant::now();
    while monitoring.notifications().len() < SimulatedFleet::FAULTS.len() {
        ensure!(began.elapsed() < lab::PATIENCE, "too few notifications");
        fleet.step_in_real_time("")?;
    }
    let notified = began.elapsed().as_secs().to_string();
    let mut millis = Vec::new();
    for _ in 0..rounds {
        (0..2).try_for_each(|_| fleet.step_in_real_time(""))?;
        let seconds =
            monitoring.rule_groups().into_iter().filter_map(|it| it["evaluationTime"].as_f64());
        millis.push(seconds.sum::<f64>() * 1000.0);
    }
    let number =
        |query| monitoring.query(query)[0]["value"][1].as_str().unwrap_or_default().to_owned();
    let (scraped, recorded) =
        (number("max(scrape_samples_scraped)"), number("count({__name__=~'rdma:.*'})"));
    Ok([scraped, recorded, spread(millis, 0), notified])
}

fn sql(hosts: usize, rounds: usize) -> Result<String> {
    let mut fleet = SimulatedFleet::start(hosts)?;
    fleet.write_history()?;
    let time = |_| {
        let began = Instant::now();
        ask_duckdb(&fleet.logs()).map(|_| began.elapsed().as_secs_f64())
    };
    Ok(spread((0..rounds).map(time).collect::<Result<_>>()?, 2))
}
