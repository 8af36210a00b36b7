//! The probe's bandwidth, beside perftest's.

use lab::{Guest, SERVER};
use serde_json::Value;

use super::guests::number;
use super::{heading, row, spread};

pub fn measure(client: &Guest, server: &Guest, rounds: usize) {
    server.spawn("rdmatrace serve").wait_for_text("listening");
    // perftest spins while it waits, on the one core that soft-RoCE needs too.
    let round = |_| {
        (probe(client), perftest(client, server, "chrt --idle 0"), perftest(client, server, ""))
    };
    let (own, yielding, spinning) = (0..rounds).map(round).collect();
    heading(&["Writes of 64 KiB on one QP", "Mb/s"]);
    row("`probe --bandwidth=5s`", [spread(own, 1)]);
    row("`ib_write_bw`, at idle priority", [spread(yielding, 1)]);
    row("`ib_write_bw`", [spread(spinning, 1)]);
}

fn probe(client: &Guest) -> f64 {
    let report = client.run(&format!("rdmatrace probe {SERVER} --bandwidth=5s --json")).json();
    let stages = report["stages"].as_array().into_iter().flatten();
    stages
        .map(|stage| &stage["bandwidth_mbps"])
        .find_map(Value::as_f64)
        .unwrap_or_else(|| panic!("{report:#}"))
}

/// With as many writes under way as the probe has.
fn perftest(client: &Guest, server: &Guest, prefix: &str) -> f64 {
    let command = "ib_write_bw -x 1 -s 65536 -t 8 -n 300 --output bandwidth";
    let far = server.listen(command, 18515);
    let mebibytes = number(client, &format!("{prefix} {command} {SERVER} | tail -n 1"));
    far.wait();
    mebibytes * 1.048_576 * 8.0
}
