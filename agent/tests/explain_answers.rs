//! `explain` says who, where, and what to do next.

use std::fs;

use rdmatrace::diagnose::logs::LogDiagnosis;
use rdmatrace::model::{Cause, Finding, Severity};
use rdmatrace::source::logs;

fn explain_files(files: &[String]) -> Vec<Finding> {
    let mut diagnosis = LogDiagnosis::default();
    for (index, log) in files.iter().enumerate() {
        diagnosis.begin((files.len() > 1).then(|| format!("rank{index}.log")));
        logs::read(log.as_bytes(), |message| diagnosis.observe(&message)).unwrap();
    }
    diagnosis.finish().findings
}

fn explain(log: &str) -> Vec<Finding> {
    explain_files(&[log.to_owned()])
}

fn only(findings: Vec<Finding>) -> Finding {
    assert_eq!(findings.len(), 1, "{findings:#?}");
    findings.into_iter().next().unwrap()
}

fn fixture(name: &str) -> String {
    fs::read_to_string(format!(
        "{}/../tests/fixtures/logs/{name}/input.log",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

/// All but the quoted lines.
fn answer(finding: &Finding) -> String {
    format!("{}\n{}", finding.message, finding.verdict.next_steps.join("\n"))
}

#[test]
fn an_answer_has_the_input_s_values_and_advice_that_fits() {
    let cases: &[(&str, &[&str], &[&str])] = &[
        ("3fs-accept-timeout", &["rdmatrace probe node-b", "its device mlx5_0"], &["PEER"]),
        ("beegfs-senddata-ecomm", &["node_storage_", "beegfs-net"], &["PEER", "NFS", "nfs"]),
        ("beegfs-nics-tcp", &["libbeegfs-ib"], &["NFS"]),
        ("cifs-smbd-disconnect", &["On 192.0.2.10:", "keeps coming back"], &["PEER"]),
        ("deepep-ibgda-not-mlx5", &["only on mlx5"], &["/dev/infiniband"]),
        ("efa-invalid-address", &["i-00000000000000002", "not registered"], &[]),
        ("ibdiag-on-roce", &["by design", "ethtool"], &[]),
        (
            "ibqueryerrors-symbol-errors",
            &["symbol_error is 19817", "link_downed is 37", "switch-a", "-G 0x00005eef10000010"],
            &["DEVICE"],
        ),
        ("k8s-vf-port-down", &["virtual function", "net1"], &["cable"]),
        ("mlx5-command-timeout", &["on node-a", "lspci -vv -s 0000:3b:00.0"], &[]),
        ("nccl-inv-req-access-violation", &["logged on node-b", "node-a"], &["192.0.2.12"]),
        (
            "nccl-port-error-other-host",
            &["logged on node-b", "run on node-b", "1 rank on other hosts"],
            &["INTERFACE"],
        ),
        ("nfs-reply-chunks-hang", &["may not be over", "server-a"], &["It recovered"]),
        ("nvme-bnxt-cmdq-timeout", &["0000:3b:00.0", "nvme2"], &[]),
        ("nvme-reject-8", &["On the target"], &["nfs"]),
        ("opensm-bind-failed", &["pgrep -a opensm"], &["systemctl start"]),
        (
            "roce-counters-slow",
            &["local_ack_timeout_err is 2705", "link mlx5_0", "ethtool -S eth2", "PFC"],
            &["DEVICE"],
        ),
        ("self-test-port-init", &["port_rcv_errors is 41", "cable"], &[]),
        ("sglang-mooncake-retry", &["rdmatrace probe 192.0.2.13 --device mlx5_7"], &["PEER"]),
        ("ucx-memlock", &["/proc/4211/limits"], &["PID"]),
    ];
    for (name, wanted, unwanted) in cases {
        let answer = answer(&only(explain(&fixture(name))));
        assert!(wanted.iter().all(|it| answer.contains(it)), "{name}: {answer}");
        assert!(!unwanted.iter().any(|it| answer.contains(it)), "{name}: {answer}");
    }
    let bnxt = only(explain(&fixture("nvme-bnxt-cmdq-timeout")));
    assert_eq!(bnxt.subject.device_name(), Some("bnxt_re0"));
}

#[test]
fn a_job_s_ranks_blame_one_host_whether_in_one_file_or_many() {
    let rank = |rank: u32| {
        let (host, peer) = (rank / 8 + 1, if rank == 0 { 2 } else { 99 });
        let start = format!("node-{host}:{}:1 [0] NCCL", 100 + rank);
        format!(
            "{start} INFO Bootstrap : Using eth0:192.0.2.{host}<0>\n[rank{rank}]: {start} WARN NET/IB : Got completion \
             from peer 192.0.2.{peer}<4100> with status=12 opcode=0 len=0 vendor err 129 (Send) remoteGids::ffff:198.51.100.{peer}\n"
        )
    };
    let mut files: Vec<String> = (0..64).map(rank).collect();
    files.push("node-x:1:1 [0] NCCL INFO Bootstrap : Using eth0:192.0.2.99<0>\n".into());
    for finding in [only(explain_files(&files)), only(explain(&files.concat()))] {
        assert!(
            finding.message.contains("63 of the 64 ranks") && finding.message.contains("node-x"),
            "{}",
            finding.message
        );
        assert!(finding.verdict.next_steps[0].starts_with("rdmatrace probe 198.51.100.99"));
        assert!(finding.verdict.evidence[0].message.contains("[rank1]"));
    }
}

#[test]
fn with_no_peer_named_the_host_that_failed_first_is() {
    let log = |host, time| {
        format!(
            "2024-03-04 10:12:{time} {host}:7:8 [0] NCCL WARN NET/IB : Got completion with error 12, opcode 1\n"
        )
    };
    let finding = only(explain_files(&[log("node-a", 30), log("node-b", 10)]));
    assert!(finding.message.contains("logged on node-b"), "{}", finding.message);
}

#[test]
fn a_bootstrap_address_is_not_the_rdma_peer() {
    let finding = only(explain(
        "NCCL WARN NET/IB : Got completion from peer 192.0.2.7<4100> with error 12, opcode 1",
    ));
    assert_eq!(finding.subject.peer, None);
    assert!(finding.message.contains("192.0.2.7 (its bootstrap address"), "{}", finding.message);
}

const PINGPONG: &str = "$ ibv_srq_pingpong -g 1 192.0.2.2
  local address:  LID 0x0000, QPN 0x000011, PSN 0x1a2b3c, GID ::ffff:198.51.100.1
  remote address: LID 0x0000, QPN 0x000012, PSN 0x4d5e6f, GID ::ffff:198.51.100.2
";

#[test]
fn a_test_that_prints_its_addresses_and_no_result_has_failed() {
    let finding = only(explain(PINGPONG));
    assert!(finding.message.contains("met over TCP") && finding.severity == Severity::Error);
    assert!(finding.verdict.next_steps[0].starts_with("rdmatrace probe 198.51.100.2"));
    assert_eq!(
        explain(&format!("{PINGPONG}8192000 bytes in 0.01 seconds = 6900.00 Mbit/sec\n")),
        []
    );
    let silent = |lid| {
        format!(
            "  local address:  LID 0x0000, QPN 0x11, PSN 0x1a, GID ::\n  remote address: LID {lid}, QPN 0x12, PSN 0x4d, GID ::\n"
        )
    };
    assert_eq!(only(explain(&silent("0x0000"))).verdict.cause, Cause::PathBlocked);
    let both = format!("{}\n$ ibv_srq_pingpong 192.0.2.1\n{}", silent("0x0002"), silent("0x0001"));
    assert!(only(explain(&both)).verdict.next_steps[0].starts_with("rdmatrace probe 192.0.2.1"));
    let table = " #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]\n";
    assert_eq!(only(explain(table)).verdict.cause, Cause::PathBlocked);
    assert_eq!(explain(&format!("{table} 65536      5000     11021.30     11020.86\n")), []);
}

#[test]
fn a_test_that_fails_on_a_virtual_first_device_is_given_the_adapter() {
    let listing = "hca_id: scif0\n\ttransport:\tiWARP (1)\n\nhca_id: mlx4_0\n\ttransport:\tInfiniBand (0)\n\n";
    let failure = "Failed to modify QP to RTR\n";
    let finding = only(explain(&format!("{listing}# ibv_rc_pingpong\n{failure}")));
    assert!(finding.verdict.cause == Cause::WrongDevice && answer(&finding).contains("-d mlx4_0"));
    assert_eq!(explain(listing), []);
    let on_adapter = only(explain(&format!("{listing}# ibv_rc_pingpong -d mlx4_0\n{failure}")));
    assert_eq!(on_adapter.verdict.cause, Cause::GidMismatch);
}

#[test]
fn a_failure_of_unknown_cause_is_quoted_unless_another_line_says_more() {
    let line = "[ 1.000000] store: rdma channel 3 failed in stage two\n";
    let finding = only(explain(line));
    assert_eq!((finding.verdict.cause, finding.severity), (Cause::Unknown, Severity::Warning));
    assert!(finding.verdict.evidence[0].message.ends_with(line.trim()));
    assert_eq!(
        only(explain(&format!("{line}[ 2.000000] wc.status = 12\n"))).verdict.evidence.len(),
        1
    );
    assert_eq!(explain("rdma transfers: 90, failed: 0\n"), []);
}

#[test]
fn a_harmless_line_is_neither_a_finding_nor_evidence_beside_a_fault() {
    let finding = only(explain(
        &(fixture("mlx5-boot-power-not-advertised") + "[   30.000000] wc.status = 12\n"),
    ));
    assert_eq!(
        (finding.verdict.cause, finding.verdict.evidence.len()),
        (Cause::PeerUnreachable, 1)
    );
}

#[test]
fn counters_that_are_zero_or_low_are_no_fault() {
    assert_eq!(
        explain(
            "SymbolErrorCounter:......0\nLinkDownedCounter:......1\nlocal_ack_timeout_err 3\nTcpRetransSegs 9000\n"
        ),
        []
    );
}
