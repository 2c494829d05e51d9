# Example Prometheus rules. They assume the default interval of a minute, and a scrape job named `channels`.
groups:
  - name: channels
    rules:
      - alert: ChannelsAddonFailing
        expr: max by (addon) (channels_addon_failing) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The addon {{ $labels.addon }} cannot be updated.
          description: Run `channels status`, or read /readyz on a control-plane node, for the object and the cause.

      - alert: ChannelsAddonUnhealthy
        expr: min by (addon) (channels_addon_healthy) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The addon {{ $labels.addon }} does not work since its last upgrade.
          description: Run `channels status` for the pod and the cause. Publish a fix, or run `channels rollback`.

      - alert: ChannelsNodeNotReady
        # A canary keeps /readyz at 503 too, and has an alert of its own.
        expr: channels_ready == 0 unless on (instance) channels_addon_canary == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Passes fail on {{ $labels.instance }}.
          description: Its /readyz has the cause. If other nodes are ready, look at this one's credentials and network.

      - alert: ChannelsNoSuccessfulPass
        expr: time() - max(channels_last_success_timestamp_seconds) > 1800
        for: 30m
        labels:
          severity: critical
        annotations:
          summary: No node has completed a pass without a failure for at least half an hour.
          description: The cluster's addons are not following their channel.

      - alert: ChannelsDown
        expr: absent(up{job="channels"} == 1)
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: The channels service answers on no node.

      - alert: ChannelsAddonDrifted
        expr: max by (addon) (channels_addon_state{state="drifted"}) == 1
        for: 30m
        labels:
          severity: info
        annotations:
          summary: Objects of {{ $labels.addon }} were edited or deleted.
          description: See `channels diff`, and undo it with `channels apply channel --reapply`.

      - alert: ChannelsAddonHeldForLong
        expr: max by (addon) (channels_addon_state{state="held"}) == 1
        for: 7d
        labels:
          severity: info
        annotations:
          summary: The addon {{ $labels.addon }} has been held for a week.
          description: If the hold was forgotten, run `channels unhold`.

      - alert: ChannelsCanaryAwaitsPromotion
        expr: max by (addon) (channels_addon_canary{stage="awaiting-promotion"}) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The canary of {{ $labels.addon }} has passed, and kOps rolls no Node until it is promoted.
          description: Run `channels approve`, or `channels rollback`.
