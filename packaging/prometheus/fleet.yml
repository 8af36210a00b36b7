# One alert for each host that is at fault, in place of one from each of its victims.
# Use it with alertmanager.yml, which routes RdmaInvolved to nobody. See docs/fleet.md.
groups:
  - name: rdma-fleet
    interval: 10s
    rules:
      # A dead host's addresses are carried over from the last round, for as long as it is a target.
      - record: rdma:address
        expr: >
          group by (instance, host, rail, peer) (rdmatrace_address_info)
          or on (instance, rail) (group by (instance, host, rail, peer) (rdma:address) and on (instance) up)

      # An address that no host has, or that several have, stands for itself.
      - record: rdma:blamed_peer
        expr: >
          group by (peer, blamed, blamed_rail) (
            label_join(label_join(
              rdma:address and on (peer) rdmatrace_peer_blamed and on (peer) count by (peer) (rdma:address) == 1,
              "blamed", "", "host"), "blamed_rail", "", "rail"))
          or on (peer) label_join(group by (peer) (rdmatrace_peer_blamed), "blamed", "", "peer")

      - record: rdma:blame
        expr: >
          group by (instance, host, rail, cause, blamed, blamed_rail) (
            rdmatrace_peer_blamed * on (peer) group_left (blamed, blamed_rail) rdma:blamed_peer)

      - record: rdma:still_heard
        expr: group by (blamed) (rdma:blamed_peer and on (peer) rdmatrace_peer_heard)

      - record: rdma:host_down
        expr: group by (host) (rdma:address and on (instance) up{job="rdmatrace"} == 0)

      # Who gets no answer from whom, where neither a dead host nor a port's fault explains it.
      - record: rdma:unanswered
        expr: >
          group by (host, blamed) (
            rdma:blame{cause=~"peer-unreachable|path-blocked|addr-unresolved|route-unresolved"}
            unless on (instance, rail) rdmatrace_peer_heard
            unless on (blamed) label_join(rdma:host_down or group by (host) (rdmatrace_rail_fault), "blamed", "", "host"))

      # A host is itself at fault if it gets no answer from more peers than blame the one in question,
      # and if that peer answers others, or others get no answer from this host. That stands while
      # the blame does, though a job's incidents soon expire, unless the peer proves to be down.
      - record: rdma:own_blame
        expr: >
          (rdma:blame and on (instance, rail) rdmatrace_rail_fault)
          or (rdma:blame and on (instance, blamed) rdma:own_blame
            unless on (blamed) label_join(rdma:host_down, "blamed", "", "host"))
          or (rdma:blame
            and on (host, blamed) (
              rdma:unanswered * on (host) group_left () (count by (host) (rdma:unanswered) >= 2)
              > on (blamed) group_left () count by (blamed) (rdma:unanswered))
            and on (host, blamed) (
              (rdma:unanswered and on (blamed) rdma:still_heard)
              or (rdma:unanswered and on (host) label_join(count by (blamed) (rdma:unanswered), "host", "", "blamed"))))

      # `instance` suffers from `cause`, and `host` is at fault.
      - record: rdma:victim
        expr: >
          group by (instance, cause, host, rail) (
            rdma:own_blame
            or rdmatrace_rail_fault
            or label_join(label_join(
              group by (instance, cause, blamed, blamed_rail) (rdma:blame unless rdma:own_blame),
              "host", "", "blamed"), "rail", "", "blamed_rail"))

      # The first kind that fits.
      - record: rdma:culprit_kind
        expr: >
          label_replace(rdma:host_down and on (host) rdma:victim, "kind", "host-down", "", "")
          or on (host) label_replace(group by (host) (rdmatrace_rail_fault), "kind", "port-fault", "", "")
          or on (host) label_replace(group by (host) (rdma:own_blame), "kind", "cut-off", "", "")
          or on (host) label_replace(
            group by (host) (rdma:victim) and on (host) label_join(rdma:still_heard, "host", "", "blamed"),
            "kind", "fails-some", "", "")
          or on (host) label_replace(group by (host) (rdma:victim), "kind", "fails-all", "", "")

      # The value is the number of victims. `rail` is set if the host is up, and one rail alone is affected.
      - record: rdma:culprit
        expr: >
          count by (host) (group by (host, instance) (rdma:victim))
          * on (host) group_left (kind) rdma:culprit_kind
          * on (host) group_left (rail) (
            (group by (host, rail) (rdma:victim)
              and on (host) count by (host) (group by (host, rail) (rdma:victim)) == 1
              unless on (host) rdma:host_down)
            or on (host) group by (host) (rdma:victim))

      # `for` would start again when a late report changes the kind.
      - alert: RdmaCulprit
        expr: rdma:culprit and on (host) rdma:culprit offset 30s
        labels: {severity: critical}
        annotations:
          victims: "{{ $value }}"
          summary: >-
            {{ $labels.host }}{{ with $labels.rail }}, port {{ . }},{{ end }}
            {{ if eq $labels.kind "host-down" }}answers neither RDMA nor Prometheus: it is down, or off the network.
            {{- else if eq $labels.kind "port-fault" }}reports a fault of its own port or adapter.
            {{- else if eq $labels.kind "cut-off" }}reaches none of its peers, which are well: check its cable and switch port.
            {{- else if eq $labels.kind "fails-some" }}fails some hosts and still answers others: look at those hosts, and at their path to it.
            {{- else }}fails every host that is known to use it: check its service or job, then its link.
            {{- end }} Hosts affected: {{ $value }}.
          examples: >-
            {{ range printf "topk(5, group by (instance, cause) (rdma:victim{host=%q}))" $labels.host | query }}{{ .Labels.instance }} ({{ .Labels.cause }}) {{ end }}

      # Only for Alertmanager, which then holds this instance's own alerts back. It outlasts them.
      - alert: RdmaInvolved
        expr: >
          group by (instance, cause) (last_over_time(rdma:victim[2m]))
          or label_replace(group by (instance) (rdma:address and on (host) last_over_time(rdma:culprit[2m])), "role", "culprit", "", "")
        labels: {severity: none}
