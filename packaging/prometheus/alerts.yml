# Alerts on rdmatrace's metrics. They expect the scrape job to be called `rdmatrace`.
# Each `unless` leaves out what `rdmatrace mute` has muted.
groups:
  - name: rdma
    rules:
      - alert: RdmaMountHung
        expr: rdmatrace_mount_hung == 1 unless rdmatrace_mount_muted
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.mount }} is hung on {{ $labels.instance }}. There, run: rdmatrace postmortem"

      - alert: RdmaCriticalIncident
        expr: rdmatrace_incidents_open{severity="critical"} > 0 unless rdmatrace_incidents_open == rdmatrace_incidents_muted
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cause }} on {{ $labels.instance }}. See: rdmatrace explain --cause {{ $labels.cause }}"

      # A one-off fault stays open for a minute, so this does not wait.
      - alert: RdmaIncident
        expr: rdmatrace_incidents_open{severity="error"} > 0 unless rdmatrace_incidents_open == rdmatrace_incidents_muted
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cause }} on {{ $labels.instance }}. See: rdmatrace explain --cause {{ $labels.cause }}"

      - alert: RdmaSharedCause
        expr: >
          count by (cause) (sum by (cause, instance) (
            rdmatrace_incidents_open{severity=~"error|critical"} unless rdmatrace_incidents_open == rdmatrace_incidents_muted
          ) > 0) >= 3
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} hosts report {{ $labels.cause }}. Look for the server or switch that they share."

      # A port that was never cabled is no fault.
      - alert: RdmaPortDown
        expr: rdmatrace_port_state < 4 and max_over_time(rdmatrace_port_state[1d]) >= 4 unless rdmatrace_port_muted
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }}/{{ $labels.port }} on {{ $labels.instance }} is no longer active."

  # Silence means health only while these are silent too.
  - name: rdmatrace
    rules:
      - alert: RdmatraceDown
        expr: up{job="rdmatrace"} == 0 or rdmatrace_heartbeat_age_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} is down or stuck."

      - alert: RdmatraceHookFailed
        expr: rdmatrace_hook_failed == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} works without {{ $labels.hook }}. Its agent.coverage line says why."

      # `increase` cannot see the loss with which a series begins.
      - alert: RdmatraceLosingEvents
        expr: increase(rdmatrace_lost_total[10m]) > 0 or (rdmatrace_lost_total > 0 unless rdmatrace_lost_total offset 10m)
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} dropped events at {{ $labels.source }}."
