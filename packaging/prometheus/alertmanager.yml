# Sends one notification for each host at fault. Merge it into your own file, and put your receiver in.
route:
  receiver: on-call
  group_by: [alertname]
  # A victim's alerts must wait this long, so that RdmaInvolved arrives first.
  group_wait: 30s
  routes:
    - matchers: [alertname = RdmaInvolved]
      receiver: nobody
    - matchers: [alertname = RdmaCulprit]
      group_by: [alertname, host]
      group_wait: 5s

inhibit_rules:
  - source_matchers: [alertname = RdmaInvolved, role = ""]
    target_matchers: [alertname =~ "RdmaIncident|RdmaCriticalIncident"]
    equal: [instance, cause]
  - source_matchers: [alertname = RdmaInvolved, role = ""]
    target_matchers: [alertname = RdmaSharedCause]
    equal: [cause]
  - source_matchers: [alertname = RdmaInvolved, role = ""]
    target_matchers: [alertname = RdmaMountHung]
    equal: [instance]
  - source_matchers: [alertname = RdmaInvolved, role = culprit]
    target_matchers: [alertname =~ "RdmaIncident|RdmaCriticalIncident|RdmaPortDown|RdmatraceDown"]
    equal: [instance]

receivers:
  - name: nobody
  - name: on-call
    webhook_configs:
      - url: http://127.0.0.1:5001/
