//! The firmware commands that an idle `watch` causes, as the model adapter counts them.

use std::thread::sleep;
use std::time::Duration;

use lab::{Guest, Lab, Machine};

use super::{heading, row};

/// Long enough to hold what the agent does only now and then.
const SPAN: Duration = Duration::from_secs(60);
/// For the commands of the driver's start, and of the agent's, to end.
const SETTLE: Duration = Duration::from_secs(5);

pub fn measure() {
    heading(&["Firmware commands a second, for one idle port", "None", "rdmatrace"]);
    for (name, machine) in [("RoCE", Machine::MLX5_ROCE), ("InfiniBand", Machine::MLX5_INFINIBAND)]
    {
        let guest = Lab::of(machine).client();
        let without = commands_a_second(&guest);
        let watch = guest.watch("");
        let with = commands_a_second(&guest);
        watch.stop();
        row(name, [without, with].map(|rate| format!("{rate:.1}")));
    }
}

fn commands_a_second(guest: &Guest) -> f64 {
    let adapter = guest.adapter(0);
    sleep(SETTLE);
    adapter.take_command_counts();
    sleep(SPAN);
    adapter.take_command_counts().values().sum::<u64>() as f64 / SPAN.as_secs_f64()
}
