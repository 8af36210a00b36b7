//! `rdmatrace mute` and its file.

use std::process::Command;

use serde_json::{Value, json};

#[test]
fn mutes_are_added_replaced_listed_and_cleared() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rdmatrace"));
        command.args(["mute", "--json", "--mute-file", "new/mutes.json"]).current_dir(&folder);
        command.args(arguments.split_whitespace()).output().unwrap()
    };
    let mutes = |arguments| {
        let output = run(arguments);
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["mutes"].take()
    };
    assert_eq!(mutes(""), json!([]));
    mutes("--peer 192.0.2.0/24 --for 1h");
    mutes("--mount /mnt/data --cause port-down --until 03:00");
    mutes("--peer 192.0.2.0/24 --until 2100-01-01T00:00:00Z");
    assert_eq!(mutes("")[0]["mount"], "/mnt/data");
    assert_eq!(
        mutes("--mount /mnt/data --cause port-down --clear"),
        json!([{"peer": "192.0.2.0/24", "until": "2100-01-01T00:00:00.000000Z"}])
    );
    for (arguments, reason) in [
        ("--peer 192.0.2.2", "--until"),
        ("--for 1h", "--peer"),
        ("--mount data --for 1h", "full path"),
        ("--device mlx5_0 --until 2020-01-01", "in the past"),
        ("--device mlx5_0 --clear", "no mute for exactly device mlx5_0"),
    ] {
        let output = run(arguments);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(3) && stderr.contains(reason), "{stderr}");
    }
    assert_eq!(mutes("--clear"), json!([]));
}
