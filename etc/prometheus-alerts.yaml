# Example rules. They expect the agent to be scraped as the job "ovn-migration".
groups:
  - name: ovn-migration
    rules:
      - alert: OvnMigrationAgentDown
        expr: absent(up{job="ovn-migration"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No agent is running, so live migrations will hang.
      - alert: OvnMigrationDisconnected
        expr: max by (job, peer) (ovn_migration_connected) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No replica is connected to {{ $labels.peer }}."
      - alert: OvnMigrationTimedOut
        expr: increase(ovn_migration_waits_total{outcome="timed_out"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A migration timed out. Run "neutron-ovn-migration status".
      - alert: OvnMigrationEventDropped
        expr: increase(ovn_migration_delivery_failures_total{final="true"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.notifier }} gave up on an event. The log says why."
      - alert: OvnMigrationUnverified
        expr: increase(ovn_migration_waits_total{outcome="unverified"}[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: Guests were let go with no proof that their flows were in.
      - alert: OvnMigrationSlowDestinations
        expr: >-
          histogram_quantile(0.9, sum by (le) (
            rate(ovn_migration_stage_seconds_bucket{stage="acknowledged"}[30m]))) > 10
        labels: {severity: warning}
        annotations:
          summary: Destinations take over 10 s to install a port's flows.
