//! What learning the modules' layout adds to the start of `watch`.

use lab::{Guest, Kernel, Lab};

use super::guests::seconds;
use super::{heading, row, spread};

pub fn measure(rounds: usize) {
    let (client, server) = Lab::on(Kernel::V6_12).both();
    server.start_nfs();
    client.mount_nfs();
    heading(&["The modules' layout", "Seconds until the hook on QPs is attached"]);
    row("From BTF", [spread(start_times(&client, rounds), 1)]);
    client.hide_btf();
    row("Learnt", [spread(start_times(&client, rounds), 1)]);
}

fn start_times(client: &Guest, rounds: usize) -> Vec<f64> {
    let start = |_| {
        let mut watch = None;
        let time =
            seconds(|| watch.insert(client.watch("")).wait_for_hook("_ib_modify_qp", "attached"));
        watch.iter().for_each(|watch| _ = watch.stop());
        time
    };
    (0..rounds).map(start).collect()
}
