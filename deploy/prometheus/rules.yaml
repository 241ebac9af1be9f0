# Alerts for RocketMQ clients. docs/backends.md explains them, and rules_test.yaml tests them.
groups:
  - name: rocketmq-otel
    rules:
      # increase() misses what a series counted before its first sample, such as the
      # first failure of a kind. So a series that is new is counted whole.
      - record: job:messaging_rocketmq_dead_letters:increase10m
        expr: |
          sum by (job, messaging_destination_name, messaging_consumer_group_name) (
            max_over_time(messaging_rocketmq_dead_letters_total[10m])
              unless last_over_time(messaging_rocketmq_dead_letters_total[1d] offset 10m)
            or increase(messaging_rocketmq_dead_letters_total[10m]))
      - record: job:messaging_process_calls:increase10m
        expr: |
          sum by (job, messaging_destination_name, messaging_consumer_group_name, error_type) (
            max_over_time(messaging_process_duration_seconds_count{messaging_system="rocketmq"}[10m])
              unless last_over_time(messaging_process_duration_seconds_count{messaging_system="rocketmq"}[1h] offset 10m)
            or increase(messaging_process_duration_seconds_count{messaging_system="rocketmq"}[10m]))
      - record: job:messaging_client_sent_messages:increase10m
        expr: |
          sum by (job, messaging_destination_name, error_type) (
            max_over_time(messaging_client_sent_messages_total{messaging_system="rocketmq"}[10m])
              unless last_over_time(messaging_client_sent_messages_total{messaging_system="rocketmq"}[1h] offset 10m)
            or increase(messaging_client_sent_messages_total{messaging_system="rocketmq"}[10m]))
      - record: job:otelmq_spans_lost:increase10m
        expr: |
          sum by (job, otelmq_destination, otelmq_outcome) (
            max_over_time(otelmq_spans_total{otelmq_outcome=~"dropped|failed"}[10m])
              unless last_over_time(otelmq_spans_total{otelmq_outcome=~"dropped|failed"}[1d] offset 10m)
            or increase(otelmq_spans_total{otelmq_outcome=~"dropped|failed"}[10m]))

      - alert: RocketMQDeadLetters
        expr: job:messaging_rocketmq_dead_letters:increase10m > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} gave up on messages of {{ $labels.messaging_destination_name }}"
          description: Search for spans with messaging.rocketmq.dead_letter=true.

      # The wait also outlasts the last sample of a process that has exited.
      - alert: RocketMQHandlerStuck
        expr: |
          max by (job, messaging_destination_name, messaging_consumer_group_name) (
            messaging_rocketmq_process_oldest_age_seconds) > 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A handler of {{ $labels.messaging_consumer_group_name }} is stuck on {{ $labels.messaging_destination_name }}"
          description: Search for spans with messaging.operation.name=stuck.

      # A handler that a shutdown interrupted has not failed: its outcome is unknown.
      - alert: RocketMQHandlersFailing
        expr: |
          sum without (error_type) (job:messaging_process_calls:increase10m{error_type!~"|interrupted"})
            / sum without (error_type) (job:messaging_process_calls:increase10m) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} fails over 5% of its calls on {{ $labels.messaging_destination_name }}"
          description: Search for process spans with an error.

      - alert: RocketMQSendsFailing
        expr: |
          sum without (error_type) (job:messaging_client_sent_messages:increase10m{error_type!~"|interrupted"})
            / sum without (error_type) (job:messaging_client_sent_messages:increase10m) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} fails over 5% of its sends to {{ $labels.messaging_destination_name }}"
          description: Search for send spans with an error.

      - alert: RocketMQSpansLost
        expr: job:otelmq_spans_lost:increase10m > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has {{ $labels.otelmq_outcome }} spans for {{ $labels.otelmq_destination }}"
          description: The service's log gives the cause.

  # These read the broker's own metrics, which RocketMQ has had since version 5.
  - name: rocketmq-broker
    rules:
      - record: cluster:rocketmq_consumer_lag_messages:sum
        expr: sum by (cluster, topic, consumer_group) (rocketmq_consumer_lag_messages{is_system="false"})

      # A busy group's lag swings as it commits its offsets, so a recent low is compared with an earlier high.
      - alert: RocketMQLagGrowing
        expr: |
          min_over_time(cluster:rocketmq_consumer_lag_messages:sum[5m])
            > max_over_time(cluster:rocketmq_consumer_lag_messages:sum[5m] offset 10m)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer_group }} is falling behind on {{ $labels.topic }}"
          description: Look for a stuck handler, then for slow ones.

      # A group's series vanish with its last consumer. The last line tells that from a failed scrape.
      - alert: RocketMQGroupStopped
        expr: |
          group by (cluster, consumer_group) (last_over_time(rocketmq_consumer_connections{is_system="false"}[1d]))
            unless group by (cluster, consumer_group) (rocketmq_consumer_connections)
            and on (cluster) rocketmq_processor_watermark
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.consumer_group }} has no consumer"
          description: The broker no longer reports its lag, but mqadmin consumerProgress does.
