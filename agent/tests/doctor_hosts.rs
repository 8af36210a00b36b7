//! `doctor`, `status` and `check` on made-up hosts with several adapters, failed adapters and storage.

use std::fs;
use std::io::Read;
use std::process::{Command, Output};

use rdmatrace::diagnose::doctor::examine;
use rdmatrace::model::Cause;
use rdmatrace::model::setup::{FlowControl, Interface, PortDetail, Setup};
use serde_json::{Value, json};

const HEALTHY: &str = include_str!("../../tests/fixtures/doctor/infiniband.txt");
const ADDRESSES: &str = "@/mlx5_0/device/uevent = DRIVER=mlx5_core|PCI_SLOT_NAME=0000:3b:00.0
    @/mlx5_1/device/uevent = PCI_SLOT_NAME=0000:af:00.0";

struct Host(tempfile::TempDir);

impl Host {
    /// The healthy host with that many equal adapters, and changes in the fixture's notation.
    fn new(adapters: usize, changes: &str) -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        let second = HEALTHY.lines().filter(|it| it.contains("mlx5_1") || it.contains("uverbs1"));
        let second = Vec::from_iter(second).join("\n");
        let more = (2..adapters).map(|n| {
            second.replace("mlx5_1", &format!("mlx5_{n}")).replace("uverbs1", &format!("uverbs{n}"))
        });
        let files = [HEALTHY, &Vec::from_iter(more).join("\n"), changes].join("\n");
        for (place, text) in files.lines().filter_map(|line| line.split_once(" = ")) {
            let path = host.0.path().join(place.trim().replace('@', "sys/class/infiniband"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text.replace('|', "\n") + "\n").unwrap();
        }
        host
    }

    fn run(&self, command: &str) -> Output {
        let mut program = Command::new(env!("CARGO_BIN_EXE_rdmatrace"));
        program.args(command.split(' ')).arg("--root").arg(self.0.path()).output().unwrap()
    }

    fn text(&self, command: &str) -> String {
        String::from_utf8(self.run(command).stdout).unwrap()
    }

    fn json(&self, command: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{command} --json"))).unwrap()
    }

    /// `verdict` is the exit code, then each finding's severity and cause. The findings must hold `words`.
    #[track_caller]
    fn expect(&self, command: &str, verdict: &str, words: &[&str]) {
        let output = self.run(&format!("{command} --json"));
        let findings = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["findings"];
        let mut found = output.status.code().unwrap().to_string();
        for finding in findings.as_array().unwrap() {
            assert!(finding["evidence"][0].is_object(), "{finding}");
            found += &format!(", {} {}", finding["severity"], finding["cause"]).replace('"', "");
        }
        assert_eq!(found, verdict, "{findings:#}");
        for word in words {
            assert!(findings.to_string().contains(word), "no {word:?} in {findings:#}");
        }
    }

    /// The exit code, then the line.
    fn check(&self, flags: &str) -> String {
        let output = self.run(format!("check {flags}").trim());
        let line = String::from_utf8(output.stdout).unwrap();
        assert!(line.lines().count() == 1 && line.len() <= 81, "{line}");
        format!("{} {}", output.status.code().unwrap(), line.trim_end())
    }

    fn outcome(&self, check: &str) -> Value {
        let report = self.json("doctor");
        let mut checks = report["checks"].as_array().unwrap().iter();
        checks.find(|it| it["name"] == check).unwrap()["outcome"].clone()
    }
}

#[track_caller]
fn doctor(changes: &str, verdict: &str, words: &[&str]) {
    Host::new(2, changes).expect("doctor", verdict, words);
}

fn down(adapters: &[u32]) -> String {
    let port = |n| {
        format!("@/mlx5_{n}/ports/1/state = 1: DOWN\n@/mlx5_{n}/ports/1/phys_state = 2: Polling\n")
    };
    adapters.iter().map(port).collect()
}

/// Makes an adapter's port a RoCE port with only a link-local GID.
fn roce(n: u32) -> String {
    format!(
        "@/mlx5_{n}/ports/1/link_layer = Ethernet
        @/mlx5_{n}/ports/1/gid_attrs/ndevs/0 = eth{n}
        sys/class/net/eth{n}/mtu = 9000
        sys/class/net/eth{n}/flags = 0x1003\n"
    )
}

fn roce_with_address(n: u32) -> String {
    roce(n) + &format!("@/mlx5_{n}/ports/1/gids/1 = ::ffff:192.0.2.1{n}\n")
}

#[test]
fn a_reduced_pcie_link_matters_if_it_is_slower_than_the_port() {
    let link = |lanes, speed| {
        format!(
            "@/mlx5_1/device/current_link_width = {lanes}
            @/mlx5_1/device/max_link_width = 16
            @/mlx5_1/device/current_link_speed = {speed}
            @/mlx5_1/device/max_link_speed = 32.0 GT/s PCIe"
        )
    };
    doctor(&link(8, "8.0 GT/s PCIe"), "1, warning device-warning", &["mlx5_1 only 63 Gb/s"]);
    doctor(&link(16, "16.0 GT/s PCIe"), "0, info none", &["still fast enough"]);
    doctor(&link(16, "32.0 GT/s PCIe"), "0", &[]);
    doctor(&link(0, "Unknown"), "0", &[]);
}

#[test]
fn pcie_errors() {
    let corrected =
        |count| format!("@/mlx5_1/device/aer_dev_correctable = RxErr 1|TOTAL_ERR_COR {count}");
    doctor(&corrected(0), "0", &[]);
    doctor(&corrected(3), "0, info device-warning", &["3 corrected"]);
    doctor(&corrected(80_000), "1, warning device-warning", &["80000 corrected"]);
    doctor("@/mlx5_1/device/aer_dev_fatal = TOTAL_ERR_FATAL 1", "1, warning device-warning", &[]);
}

#[test]
fn a_few_rails_without_a_link_are_one_warning_and_every_second_port_is_none() {
    Host::new(8, &down(&[3, 6])).expect("doctor", "1, warning port-down", &["mlx5_3/1, mlx5_6/1"]);
    Host::new(4, &down(&[1, 3])).expect("doctor", "0, info none, info none", &[]);
    let disabled = down(&[3]).replace("2: Polling", "3: Disabled");
    Host::new(4, &disabled).expect("doctor", "0, info none", &["switched off"]);
}

#[test]
fn a_rail_without_an_address() {
    let rails = roce_with_address(0) + &roce(1);
    doctor(&rails, "1, warning gid-mismatch", &["mlx5_1/1 has no IP address"]);
    doctor(&(rails + "@/mlx5_1/board_id = other"), "0", &[]);
}

#[test]
fn a_roce_port_without_a_carrier_is_not_switched_off() {
    let port = roce_with_address(1) + &down(&[1]).replace("2: Polling", "3: Disabled");
    let host = Host::new(2, &port);
    host.expect("doctor", "1, warning port-down", &["has no carrier"]);
    assert!(host.text("status").contains("DOWN  no link"));
    doctor(&port.replace("0x1003", "0x1002"), "1, warning port-down", &["is set down"]);
}

#[test]
fn the_default_pkey_is_a_limited_member() {
    let keys = |first, index, second| {
        format!("@/mlx5_1/ports/1/pkeys/0 = {first}\n@/mlx5_1/ports/1/pkeys/{index} = {second}")
    };
    let verdict = "1, warning pkey-mismatch";
    doctor(&keys("0x7fff", 1, "0x8001"), verdict, &["index 0", "Index 1 is a full member"]);
    doctor(&keys("0x7fff", 4, "0x8001"), verdict, &["Index 4 is a full member"]);
    doctor(&keys("0x8001", 1, "0x7fff"), "0", &[]);
}

#[test]
fn counters() {
    let unreadable = Host::new(2, "@/mlx5_0/ports/1/counters/symbol_error = N/A (no PMA)");
    assert_eq!(unreadable.outcome("counters"), "skipped");
    assert_eq!(Host::new(2, "").outcome("counters"), "ok");
    let overruns = "@/mlx5_1/ports/1/counters/excessive_buffer_overrun_errors = 15";
    doctor(overruns, "1, warning link-errors", &["saturated"]);
    let errors = "@/mlx5_1/ports/1/hw_counters/req_cqe_error = 48211
        @/mlx5_1/ports/1/hw_counters/req_cqe_flush_error = 11";
    doctor(errors, "0, info none", &["failed requests", "req_cqe_error 48211"]);
    doctor(&errors.replace("48211", "11"), "0", &[]);
}

#[test]
fn a_logged_failure_is_over_only_if_the_adapter_works() {
    let log = |address: &str, line: &str| format!("dmesg = [ 9.1] mlx5_core {address}: {line}\n");
    let timeout =
        "wait_func:1151:(pid 9): CREATE_QP(0x500) timeout. Will cause a leak of a command resource";
    let unloading =
        "mlx5_fw_fatal_reporter_err_work:657:(pid 35): Driver is in error state. Unloading";
    let second = log("0000:af:00.0", timeout);
    doctor(&second, "2, critical device-fatal", &["does not answer commands"]);
    doctor(&(second.clone() + ADDRESSES), "1, warning device-fatal", &["mlx5_1 has failed"]);
    let still_down =
        second + &down(&[1]) + "@/mlx5_1/ports/1/counters/port_rcv_packets = 9\n" + ADDRESSES;
    doctor(&still_down, "2, critical device-fatal", &["mlx5_1"]);

    let gone = Host::new(2, &(log("0000:d8:00.0", unloading) + ADDRESSES));
    gone.expect("doctor", "2, critical device-fatal", &["at 0000:d8:00.0 failed"]);
    gone.expect("doctor --device mlx5_0", "0", &[]);
    let hot = log("0000:af:00.0", "temp_warn:173:(pid 0): High temperature on sensors");
    doctor(&hot, "1, warning device-warning", &["too hot"]);
}

#[test]
fn a_logged_pkey_is_over_once_the_port_has_it() {
    let line = "dmesg = [ 9.1] ib0.8002: P_Key 0x8002 is not found\n";
    doctor(line, "2, error pkey-mismatch", &[]);
    doctor(&format!("{line}@/mlx5_0/ports/1/pkeys/1 = 0x8002"), "0", &[]);
}

#[test]
#[cfg(target_endian = "little")]
fn rails_in_one_subnet() {
    let host = |second_subnet: &str, settings: &str| {
        let route =
            |n, subnet| format!("eth{n}\t{subnet}\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\t0\t0");
        let routes = format!("Iface|{}|{}", route(0, "000200C0"), route(1, second_subnet));
        let defaults =
            ["eth0/arp_ignore", "eth0/arp_filter", "eth0/rp_filter"].map(|it| format!("{it} = 0"));
        let sysctls = defaults.iter().map(String::as_str).chain(settings.split(','));
        let sysctls: String = sysctls.map(|it| format!("proc/sys/net/ipv4/conf/{it}\n")).collect();
        format!(
            "{}{}{sysctls}proc/net/route = {routes}",
            roce_with_address(0),
            roce_with_address(1)
        )
    };
    doctor(&host("000200C0", ""), "1, warning path-blocked", &["eth0, eth1", "192.0.2.0/24"]);
    doctor(&host("006433C6", ""), "0", &[]);
    doctor(&host("000200C0", "all/arp_ignore = 1,all/rp_filter = 2"), "0", &[]);
    let strict = host("000200C0", "all/arp_ignore = 1,all/rp_filter = 1");
    doctor(&strict, "0, info path-blocked", &["rp_filter is 1"]);
}

#[test]
fn what_the_site_expects() {
    let healthy = Host::new(8, "");
    healthy.expect("doctor --expect-ports 8 --expect-rate 200", "0", &[]);
    healthy.expect("doctor --expect-ports 9", "2, error no-device", &["8 of 9"]);
    let rails_down = Host::new(8, &down(&[3, 6]));
    rails_down.expect("doctor --expect-ports 8", "2, error port-down", &["mlx5_3/1, mlx5_6/1"]);

    let slow = "@/mlx5_1/ports/1/rate = 25 Gb/sec (1X EDR)\n@/mlx5_1/board_id = other\n";
    let mixed = Host::new(2, &(roce_with_address(1).replace("9000", "1500") + slow));
    mixed.expect("doctor --expect-rate 200", "2, error link-errors", &["mlx5_1/1"]);
    mixed.expect("doctor --expect-mtu 4096", "2, error mtu-mismatch", &["1024, not 4096"]);
    mixed.expect("doctor --expect-mtu 9000", "2, error mtu-mismatch", &["1500, not 9000"]);
    mixed.expect("doctor --expect-ports 1 --expect-rate 200 --expect-mtu 1024", "0", &[]);
}

const STORAGE: &str = "sys/class/nvme/nvme0/transport = rdma
    sys/class/nvme/nvme0/address = traddr=192.0.2.3,trsvcid=4420
    sys/class/nvme/nvme0/state = connecting
    sys/class/nvme/nvme0/nvme0n1/size = 1
    proc/1/mounts = /dev/nvme0n1 /mnt/disk ext4 rw 0 0
    proc/self/mountinfo = 40 1 0:50 / /mnt/data rw - nfs4 s:/ rw,proto=rdma,port=20049,addr=192.0.2.2\n";

#[test]
fn a_controller_that_has_lost_its_target() {
    let host = Host::new(2, STORAGE);
    host.expect("doctor", "2, critical peer-unreachable", &["/mnt/disk"]);
    assert_eq!((host.outcome("NVMe"), host.outcome("NFS")), ("failed".into(), "ok".into()));
    host.expect("status", "0, critical peer-unreachable", &[]);
    assert!(host.text("status").contains("controller connecting"));
    doctor(&STORAGE.replace("connecting", "live"), "0", &[]);

    let report = host.json("status --peer 192.0.2.2");
    let users = report["users"].as_array().unwrap();
    assert_eq!((users.len(), &users[0]["mounts"][0]), (1, &"/mnt/data".into()));
    assert_eq!(report["findings"], Value::Array(Vec::new()));
}

#[track_caller]
fn starts(line: String, start: &str) {
    assert!(line.starts_with(start), "{line}");
}

#[test]
fn check_gives_each_caller_its_exit_codes() {
    assert_eq!(Host::new(2, "").check(""), "0 OK: 2 active ports");
    let rails = Host::new(8, &down(&[3, 6]));
    starts(rails.check(""), "1 WARNING: port-down: No link on mlx5_3/1, mlx5_6/1");
    starts(rails.check("--exit-codes npd"), "0 WARNING");
    let fault = "FAULT: port-down: Active ports: 6 of 8 expected. Not active: mlx5_3/1, mlx5_6/1.";
    assert_eq!(rails.check("--expect-ports 8"), format!("2 {fault}"));
    assert_eq!(rails.check("--expect-ports 8 --exit-codes npd"), format!("1 {fault}"));
    let unread = Host::new(2, "@/mlx5_1/ports/1/state = ?");
    starts(unread.check(""), "3 UNKNOWN");
    starts(unread.check("--exit-codes npd"), "2 UNKNOWN");
}

#[test]
fn check_counts_a_peer_s_fault_only_for_a_required_mount() {
    let host = Host::new(2, STORAGE);
    starts(host.check(""), "0 OK");
    starts(host.check("--require-mount /mnt/data/"), "0 OK");
    starts(host.check("--require-mount /mnt/disk"), "2 FAULT: peer-unreachable: /mnt/disk is hung");
    starts(host.check("--require-mount /mnt/typo"), "2 FAULT: no network or NVMe mount");
}

#[test]
fn check_says_when_the_cause_is_only_possible() {
    assert_eq!(
        Host::new(2, STORAGE).check("--require-mount /mnt/disk"),
        "2 FAULT: peer-unreachable: /mnt/disk is hung: its target stop... (cause uncertain)"
    );
    assert!(!Host::new(2, &down(&[1])).check("").contains("uncertain"));
}

#[test]
fn check_counts_the_open_incidents_of_a_running_agent() {
    let host = Host::new(2, "");
    let check = |recording: &str, age: i64| {
        let path = format!(
            "{}/../tests/fixtures/adapters/{recording}.jsonl.gz",
            env!("CARGO_MANIFEST_DIR")
        );
        let mut text = String::new();
        flate2::read::MultiGzDecoder::new(fs::File::open(path).unwrap())
            .read_to_string(&mut text)
            .unwrap();
        let time = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(age);
        let retimed = |line: &str| {
            let mut line: Value = serde_json::from_str(line).unwrap();
            line["time"] = time.to_string().into();
            format!("{line}\n")
        };
        let file = host.0.path().join("recording.jsonl");
        fs::write(&file, text.lines().map(retimed).collect::<String>()).unwrap();
        host.check(&format!("--recordings {}", file.display()))
    };
    starts(check("qp1-of-the-second-port", 0), "2 FAULT: management-qp-error");
    starts(check("qp1-of-the-second-port", 3600), "0 OK");
    starts(check("nvme-controller-is-dead", 0), "0 OK");
}

/// A GPU and mlx5_1, each below its own port of one PCIe switch.
fn host_with_a_gpu(acs_control: u8, iommu_mode: &str, modules: &str) -> Host {
    const SWITCH: &str = "sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0";
    let (gpu, adapter) = (
        format!("{SWITCH}/0000:02:00.0/0000:03:00.0"),
        format!("{SWITCH}/0000:02:01.0/0000:04:00.0"),
    );
    let host = Host::new(2, &format!(
        "{SWITCH}/../class = 0x060400
        {gpu}/vendor = 0x10de
        {gpu}/class = 0x030200
        {SWITCH}/0000:02:01.0/class = 0x060400
        @/mlx5_1/device/iommu_group/type = {iommu_mode}
        sys/bus/pci/devices/other/class = 0x060000
        proc/modules = {modules}mlx5_ib 1 0 - Live 0x0|ib_uverbs 1 0 - Live 0x0|ib_core 1 0 - Live 0x0"
    ));
    let path = |place: &str| host.0.path().join(place);
    fs::rename(path("sys/class/infiniband/mlx5_1/device"), path(&adapter)).unwrap();
    std::os::unix::fs::symlink(path(&adapter), path("sys/class/infiniband/mlx5_1/device")).unwrap();
    std::os::unix::fs::symlink(path(&gpu), path("sys/bus/pci/devices/0000:03:00.0")).unwrap();
    let mut config = [0; 4096];
    (config[0x100], config[0x106]) = (0x0d, acs_control);
    fs::write(path(&format!("{SWITCH}/0000:02:00.0/config")), config).unwrap();
    host
}

#[test]
fn acs_and_the_iommu_matter_beside_a_gpu() {
    let peer_memory = "nvidia_peermem 1 0 - Live 0x0|";
    host_with_a_gpu(0, "identity", peer_memory).expect("doctor", "0", &[]);
    host_with_a_gpu(0x1d, "identity", "").expect(
        "doctor",
        "1, warning gpu-direct-slow",
        &["0000:02:00.0", "ACS"],
    );
    host_with_a_gpu(0, "DMA-FQ", peer_memory).expect(
        "doctor",
        "1, warning gpu-direct-slow",
        &["IOMMU"],
    );
    host_with_a_gpu(0, "DMA-FQ", "").expect("doctor", "0, info gpu-direct-slow", &["IOMMU"]);
    doctor("@/mlx5_1/device/iommu_group/type = DMA", "0", &[]);
}

#[test]
fn roce_needs_flow_control_and_equal_rails_the_same_priorities() {
    // Only netlink has these settings, so the host is not made of files.
    let judge = |rails: &[(u8, Option<bool>)]| {
        let mut setup = Setup::default();
        for (n, &(pfc_priorities, has_ecn)) in rails.iter().enumerate() {
            let (device, name) = (format!("mlx5_{n}"), format!("eth{n}"));
            let gids = [json!({"index": 3, "gid": format!("::ffff:10.{n}.0.1")})];
            let port = json!({"port": 1, "state": {"code": 4}, "link_layer": "Ethernet", "netdev": name, "gids": gids});
            let info =
                json!({"name": device, "protocol": "roce", "board": "MT_1", "ports": [port]});
            setup.listing.devices.push(serde_json::from_value(info).unwrap());
            let flow_control =
                Some(FlowControl { pfc_priorities, has_ecn, ..FlowControl::default() });
            let interfaces = vec![Interface { name, flow_control, ..Interface::default() }];
            setup.ports.push(PortDetail { device, port: 1, interfaces, ..PortDetail::default() });
        }
        let findings =
            examine(&setup).findings.into_iter().filter(|it| it.verdict.cause == Cause::Congestion);
        Vec::from_iter(
            findings.map(|it| format!("{} {}", it.severity, it.subject.device.unwrap().name)),
        )
    };
    let (pfc, ecn, neither) = ((8, None), (0, Some(true)), (0, Some(false)));
    assert_eq!(judge(&[pfc, pfc, pfc]), [""; 0]);
    assert_eq!(judge(&[ecn, ecn]), [""; 0]);
    assert_eq!(judge(&[neither, neither]), ["warning mlx5_0"]);
    assert_eq!(judge(&[(0, None), (0, None)]), ["info mlx5_0"]);
    assert_eq!(judge(&[pfc, (16, None), pfc]), ["warning mlx5_1"]);
    assert_eq!(judge(&[pfc, (16, None)]), ["info mlx5_1"]);
}
