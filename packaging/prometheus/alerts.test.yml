# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a healthy host with an uncabled port, a brief incident and an old loss is silent
    input_series:
      - {series: 'up{job="rdmatrace", instance="a"}', values: 1 1 0 1x20}
      - {series: 'rdmatrace_port_state{instance="a", device="mlx5_0", port="1"}', values: 4x20}
      - {series: 'rdmatrace_port_state{instance="a", device="mlx5_1", port="1"}', values: 1x20}
      - {series: 'rdmatrace_incidents_open{instance="a", cause="port-down", severity="critical"}', values: 0x19 1}
      - {series: 'rdmatrace_incidents_open{instance="a", cause="congestion", severity="warning"}', values: 1x20}
      - {series: 'rdmatrace_heartbeat_age_seconds{instance="a"}', values: 1x20}
      - {series: 'rdmatrace_lost_total{instance="a", source="ring"}', values: 7x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 20m, exp_samples: []}

  - name: a hung mount fires, and ends with the hang
    input_series:
      - {series: 'rdmatrace_mount_hung{instance="a", mount="/mnt/data"}', values: 1 1 stale}
    alert_rule_test:
      - {alertname: RdmaMountHung, eval_time: 0m, exp_alerts: []}
      - alertname: RdmaMountHung
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, mount: /mnt/data}
            exp_annotations: {summary: "/mnt/data is hung on a. There, run: rdmatrace postmortem"}
      - {alertname: RdmaMountHung, eval_time: 2m, exp_alerts: []}

  - name: incidents fire by severity, and together once three hosts share a cause
    input_series:
      - {series: 'rdmatrace_incidents_open{instance="a", cause="no-listener", severity="critical"}', values: 1x4}
      - {series: 'rdmatrace_incidents_open{instance="a", cause="no-listener", severity="error"}', values: 1x4}
      - {series: 'rdmatrace_incidents_open{instance="b", cause="no-listener", severity="error"}', values: 0 2x3}
      - {series: 'rdmatrace_incidents_open{instance="c", cause="no-listener", severity="error"}', values: 0 0 0 1 1}
    alert_rule_test:
      - alertname: RdmaIncident
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cause: no-listener}
            exp_annotations: {summary: "no-listener on a. See: rdmatrace explain --cause no-listener"}
      - alertname: RdmaCriticalIncident
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, cause: no-listener}
            exp_annotations: {summary: "no-listener on a. See: rdmatrace explain --cause no-listener"}
      - {alertname: RdmaSharedCause, eval_time: 2m, exp_alerts: []}
      - alertname: RdmaSharedCause
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, cause: no-listener}
            exp_annotations: {summary: 3 hosts report no-listener. Look for the server or switch that they share.}

  - name: what is muted is silent, and an incident beside it is not
    input_series:
      - {series: 'rdmatrace_mount_hung{instance="a", mount="/mnt/data"}', values: 1x5}
      - {series: 'rdmatrace_mount_muted{instance="a", mount="/mnt/data"}', values: 1x5}
      - {series: 'rdmatrace_port_state{instance="a", device="mlx5_0", port="1"}', values: 4 1x4}
      - {series: 'rdmatrace_port_muted{instance="a", device="mlx5_0", port="1"}', values: _ 1x4}
      - {series: 'rdmatrace_incidents_open{instance="a", cause="port-down", severity="critical"}', values: 1x3 2 2}
      - {series: 'rdmatrace_incidents_muted{instance="a", cause="port-down", severity="critical"}', values: 1x5}
    promql_expr_test:
      - {expr: 'ALERTS', eval_time: 3m, exp_samples: []}
    alert_rule_test:
      - alertname: RdmaCriticalIncident
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, cause: port-down}
            exp_annotations: {summary: "port-down on a. See: rdmatrace explain --cause port-down"}

  - name: a port that was active goes down
    input_series:
      - {series: 'rdmatrace_port_state{instance="a", device="mlx5_0", port="1"}', values: 4 1 1}
    alert_rule_test:
      - alertname: RdmaPortDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: mlx5_0, port: "1"}
            exp_annotations: {summary: mlx5_0/1 on a is no longer active.}

  - name: an agent that cannot see says so
    input_series:
      - {series: 'up{job="rdmatrace", instance="a"}', values: 0x12}
      - {series: 'rdmatrace_heartbeat_age_seconds{instance="b"}', values: 0+60x12}
      - {series: 'rdmatrace_hook_failed{instance="c", hook="kmsg"}', values: 1x12}
      - {series: 'rdmatrace_lost_total{instance="c", source="ring"}', values: _x11 5 5}
      - {series: 'rdmatrace_lost_total{instance="c", source="output.file"}', values: 0x10 3 3}
    alert_rule_test:
      - alertname: RdmatraceDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, job: rdmatrace}
            exp_annotations: {summary: The agent on a is down or stuck.}
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: The agent on b is down or stuck.}
      - alertname: RdmatraceHookFailed
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: c, hook: kmsg}
            exp_annotations: {summary: The agent on c works without kmsg. Its agent.coverage line says why.}
      - alertname: RdmatraceLosingEvents
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: c, source: ring}
            exp_annotations: {summary: The agent on c dropped events at ring.}
          - exp_labels: {severity: warning, instance: c, source: output.file}
            exp_annotations: {summary: The agent on c dropped events at output.file.}
