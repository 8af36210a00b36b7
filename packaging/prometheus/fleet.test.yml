# promtool test rules fleet.test.yml
# The cases that the simulated fleet does not have.
rule_files: [fleet.yml]
evaluation_interval: 10s
tests:
  - name: a dead host is named long after its addresses were last scraped
    interval: 10s
    input_series:
      - {series: 'up{job="rdmatrace", instance="s"}', values: 1 1 0x200}
      - {series: 'rdmatrace_address_info{instance="s", host="store", rail="mlx5_0/1", peer="LID 7"}', values: 1 1 stale}
      - {series: 'rdmatrace_peer_blamed{instance="a", host="a", rail="mlx5_0/1", peer="LID 7", cause="peer-unreachable"}', values: _x190 1x10}
    alert_rule_test:
      - alertname: RdmaCulprit
        eval_time: 33m
        exp_alerts:
          - exp_labels: {severity: critical, host: store, kind: host-down}
            exp_annotations:
              summary: "store answers neither RDMA nor Prometheus: it is down, or off the network. Hosts affected: 1."
              victims: "1"
              examples: "a (peer-unreachable) "

  - name: a LID that two hosts have names neither, even if one of them is down
    interval: 10s
    input_series:
      - {series: 'up{job="rdmatrace", instance="s"}', values: 1 0x9}
      - {series: 'up{job="rdmatrace", instance="t"}', values: 1x10}
      - {series: 'rdmatrace_address_info{instance="s", host="s", rail="mlx5_0/1", peer="LID 7"}', values: 1 stale}
      - {series: 'rdmatrace_address_info{instance="t", host="t", rail="mlx5_1/1", peer="LID 7"}', values: 1x10}
      - {series: 'rdmatrace_peer_blamed{instance="a", host="a", rail="mlx5_0/1", peer="LID 7", cause="peer-unreachable"}', values: 1x10}
    promql_expr_test:
      - expr: rdma:culprit
        eval_time: 1m
        exp_samples: [{labels: 'rdma:culprit{host="LID 7", kind="fails-all"}', value: 1}]

  - name: a rank that outlives its killed peers is not cut off
    interval: 10s
    input_series:
      - {series: 'rdmatrace_peer_blamed{instance="a", host="a", rail="mlx5_0/1", peer="LID 7", cause="peer-unreachable"}', values: 1x10}
      - {series: 'rdmatrace_peer_blamed{instance="a", host="a", rail="mlx5_0/1", peer="LID 8", cause="peer-unreachable"}', values: 1x10}
    promql_expr_test:
      - {expr: 'rdma:culprit{host="a"}', eval_time: 1m, exp_samples: []}

  - name: a rail that is up and carries nothing is named, beside one that works
    interval: 10s
    input_series:
      - {series: 'rdmatrace_address_info{instance="a", host="a", rail="mlx5_1/1", peer="LID 1"}', values: 1x10}
      - {series: 'rdmatrace_peer_heard{instance="a", rail="mlx5_0/1", peer="LID 99"}', values: 1x10}
      - {series: 'rdmatrace_peer_blamed{instance="a", host="a", rail="mlx5_1/1", peer="LID 7", cause="peer-unreachable"}', values: 1x10}
      - {series: 'rdmatrace_peer_blamed{instance="a", host="a", rail="mlx5_1/1", peer="LID 8", cause="peer-unreachable"}', values: 1x10}
      - {series: 'rdmatrace_peer_blamed{instance="b", host="b", rail="mlx5_1/1", peer="LID 1", cause="peer-unreachable"}', values: 1x10}
    promql_expr_test:
      - expr: rdma:culprit
        eval_time: 1m
        exp_samples: [{labels: 'rdma:culprit{host="a", rail="mlx5_1/1", kind="cut-off"}', value: 2}]

  - name: a host that is cut off is a victim of a dead peer too, whichever Prometheus saw first
    interval: 10s
    input_series:
      - {series: 'up{job="rdmatrace", instance="s"}', values: 1 1 0x8}
      - {series: 'rdmatrace_address_info{instance="s", host="s", rail="mlx5_0/1", peer="LID 7"}', values: 1 1 stale}
      - {series: 'rdmatrace_address_info{instance="a", host="a", rail="mlx5_0/1", peer="LID 1"}', values: 1x10}
      - {series: 'rdmatrace_peer_blamed{instance="a", host="a", rail="mlx5_0/1", peer="LID 7", cause="peer-unreachable"}', values: 1x10}
      - {series: 'rdmatrace_peer_blamed{instance="a", host="a", rail="mlx5_0/1", peer="LID 8", cause="peer-unreachable"}', values: 1x10}
      - {series: 'rdmatrace_peer_blamed{instance="b", host="b", rail="mlx5_0/1", peer="LID 1", cause="peer-unreachable"}', values: 1x10}
    promql_expr_test:
      - expr: rdma:culprit{host="s"}
        eval_time: 1m
        exp_samples: [{labels: 'rdma:culprit{host="s", kind="host-down"}', value: 1}]

  - name: a blame of a few seconds is no alert
    interval: 10s
    input_series:
      - {series: 'rdmatrace_peer_blamed{instance="a", host="a", rail="mlx5_0/1", peer="LID 7", cause="no-listener"}', values: 1 1 stale}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertname="RdmaCulprit"}[5m])', eval_time: 2m, exp_samples: []}
