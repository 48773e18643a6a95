# Prometheus rules, for a job named `nephron`. docs/operating.md says what to do about each.
groups:
  - name: nephron
    rules:
      - alert: NephronDown
        expr: absent(nephron_ready == 1)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: No gateway is taking calls.}

      - alert: NephronReplicaDown
        expr: up{job="nephron"} == 0 or nephron_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Gateway {{ $labels.instance }} is not taking calls."}

      - alert: NephronAuditFailing
        expr: increase(nephron_audit_failures_total[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: "Gateway {{ $labels.instance }} cannot write its audit log."}

      - alert: NephronCallsFailing
        expr: >-
          sum by (model) (
            rate(nephron_calls_total{status=~"UNAVAILABLE|INTERNAL|DEADLINE_EXCEEDED"}[5m])
            or rate(nephron_calls_total{status="CANCELLED", rpc=~"Score.*"}[5m])
          )
          / sum by (model) (rate(nephron_calls_total[5m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Over 1% of calls to {{ $labels.model }} fail."}

      - alert: NephronOverloaded
        expr: sum(rate(nephron_calls_total{reason="overloaded"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Calls are being shed.}

      - alert: NephronSlow
        expr: >-
          histogram_quantile(0.99, sum by (model, le) (rate(nephron_call_seconds_bucket{rpc="Score"}[5m])))
          > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Over 1% of single calls to {{ $labels.model }} take over a second."}

      - alert: NephronRefusingPatients
        expr: >-
          sum by (model) (increase(nephron_refusals_total[30m]))
          / (sum by (model) (increase(nephron_patients_total[30m])) > 50) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.model }} refuses over 20% of its patients."}

      - alert: NephronBadCredentials
        expr: sum(increase(nephron_calls_total{status=~"UNAUTHENTICATED|PERMISSION_DENIED"}[10m])) > 20
        labels: {severity: warning}
        annotations: {summary: Callers are being turned away.}

      - alert: NephronVersionUnusable
        expr: max by (model, version) (nephron_model_problems) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.model }}@{{ $labels.version }} cannot be served, or is held back."}

      - alert: NephronChampionLost
        expr: max by (model) (nephron_champion_lost) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.model }} has lost its champion, so calls to it fail."}

      - alert: NephronReplicasDisagree
        expr: count by (model, alias) (count by (model, alias, digest) (nephron_model_info == 1)) > 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Gateways answer {{ $labels.model }}@{{ $labels.alias }} with different versions."}

      - alert: NephronRegistryStale
        expr: nephron_registry_staleness_seconds > 300
        labels: {severity: warning}
        annotations: {summary: "Gateway {{ $labels.instance }} is not following the registry."}

      - alert: NephronCertificateExpiring
        expr: nephron_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations: {summary: "The certificate of {{ $labels.instance }} ends within 30 days."}

      # The HL7 listener, if there is one, is the job `nephron-labfeed`.
      - alert: NephronLabFeedDown
        expr: up{job="nephron-labfeed"} == 0 or nephron_labfeed_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Listener {{ $labels.instance }} is not taking messages."}

      - alert: NephronLabFeedStuck
        expr: nephron_labfeed_wait_seconds > 600
        labels: {severity: critical}
        annotations: {summary: "HL7 {{ $labels.queue }} have waited for over 10 minutes."}

      - alert: NephronLabFeedRejected
        expr: nephron_labfeed_results{state="rejected"} > 0
        labels: {severity: warning}
        annotations: {summary: The destination has rejected results.}

      - alert: NephronLabFeedModelUnusable
        expr: nephron_labfeed_model_unusable > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} cannot be used for {{ $labels.sender }}: {{ $labels.reason }}."

      - alert: NephronLabFeedKept
        expr: nephron_labfeed_kept > 0
        labels: {severity: warning}
        annotations: {summary: "HL7 messages are kept for an operator: {{ $labels.reason }}."}

      - alert: NephronLabFeedScoringNothing
        expr: >-
          delta(nephron_labfeed_messages{state="not_applicable"}[6h]) > 20
          and ignoring (state) delta(nephron_labfeed_messages{state="scored"}[6h]) <= 0
        labels: {severity: warning}
        annotations: {summary: HL7 messages have come for 6 hours and none was scored.}

      - alert: NephronLabFeedLosingMessages
        expr: >-
          delta(nephron_labfeed_received{state="turned_away"}[1h]) > 0
          or increase(nephron_labfeed_late_errors_total[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: An HL7 message or result was turned away.}
