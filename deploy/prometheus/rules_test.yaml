# promtool test rules rules_test.yaml
# Each series has one sample a minute, and "_" is a minute with none.
rule_files: [rules.yaml]

tests:
  - name: all is well
    input_series:
      # Old trouble, a gap in the data, and then a restart.
      - {series: 'messaging_rocketmq_dead_letters_total{job="points"}', values: 3x30 _x20 3x10 0x30}
      - {series: 'otelmq_spans_total{otelmq_outcome="dropped"}', values: 9x30 _x20 9x10 0x30}
      - {series: 'otelmq_spans_total{otelmq_outcome="exported"}', values: 0+100x90}
      # 1% of the calls fail, a deploy interrupts a quiet group, and another system is in trouble.
      - {series: 'messaging_process_duration_seconds_count{messaging_system="rocketmq"}', values: 0+99x90}
      - {series: 'messaging_process_duration_seconds_count{messaging_system="rocketmq", error_type="panic"}', values: 0+1x90}
      - {series: 'messaging_process_duration_seconds_count{job="quiet", messaging_system="rocketmq", error_type="interrupted"}', values: _x40 1}
      - {series: 'messaging_process_duration_seconds_count{job="other", messaging_system="kafka", error_type="x"}', values: 0+9x90}
      - {series: 'messaging_client_sent_messages_total{messaging_system="rocketmq"}', values: 0+99x90}
      - {series: 'messaging_client_sent_messages_total{messaging_system="rocketmq", error_type="timeout"}', values: _x40 1+1x49}
      - {series: 'messaging_client_sent_messages_total{job="other", messaging_system="kafka", error_type="x"}', values: 0+9x90}
      # A slow call that returns, and one that is running when its process exits.
      - {series: 'messaging_rocketmq_process_oldest_age_seconds{job="points"}', values: 0x30 30 90 150 0x30 70}
      # A lag that swings, and a burst that is worked off.
      - series: 'rocketmq_consumer_lag_messages{is_system="false", topic="busy"}'
        values: 0x20 100 900 300 950 200 990 400 800 100 900 300 999 200 990 400 800 150 900 350 950 250 995 450 850
      - {series: 'rocketmq_consumer_lag_messages{is_system="false", topic="burst"}', values: 0x30 5000-100x50}
      # A group that restarts, mqadmin's group, and a cluster that is no longer scraped.
      - {series: 'rocketmq_processor_watermark{cluster="a"}', values: 0x90}
      - {series: 'rocketmq_consumer_connections{cluster="a", is_system="false", consumer_group="points"}', values: 2x30 stale _x2 2x60}
      - {series: 'rocketmq_consumer_connections{cluster="a", is_system="true", consumer_group="TOOLS_CONSUMER"}', values: 1x30 stale}
      - {series: 'rocketmq_processor_watermark{cluster="b"}', values: 0x30 stale}
      - {series: 'rocketmq_consumer_connections{cluster="b", is_system="false", consumer_group="points"}', values: 2x30 stale}
    promql_expr_test:
      # Nothing fires after the first minutes, in which the old trouble looks new.
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[80m])', eval_time: 90m, exp_samples: []}

  - name: dead letters
    input_series:
      - series: 'messaging_rocketmq_dead_letters_total{messaging_destination_name="orders", messaging_consumer_group_name="points"}'
        values: 0x20 1x60
      # This process exports once, with its first message dead, and exits.
      - series: 'messaging_rocketmq_dead_letters_total{messaging_destination_name="orders", messaging_consumer_group_name="points", instance="2"}'
        values: _x50 1
    alert_rule_test:
      - {alertname: RocketMQDeadLetters, eval_time: 20m, exp_alerts: []}
      - alertname: RocketMQDeadLetters
        eval_time: 21m
        exp_alerts: &dead_letters
          - exp_labels: {severity: critical, messaging_destination_name: orders, messaging_consumer_group_name: points}
            exp_annotations:
              summary: points gave up on messages of orders
              description: Search for spans with messaging.rocketmq.dead_letter=true.
      - {alertname: RocketMQDeadLetters, eval_time: 49m, exp_alerts: []}
      - {alertname: RocketMQDeadLetters, eval_time: 50m, exp_alerts: *dead_letters}
      - {alertname: RocketMQDeadLetters, eval_time: 59m, exp_alerts: *dead_letters}
      - {alertname: RocketMQDeadLetters, eval_time: 60m, exp_alerts: []}

  - name: a stuck handler
    input_series:
      - series: 'messaging_rocketmq_process_oldest_age_seconds{messaging_destination_name="orders", messaging_consumer_group_name="points"}'
        values: 10+60x9 0x10
    alert_rule_test:
      - alertname: RocketMQHandlerStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, messaging_destination_name: orders, messaging_consumer_group_name: points}
            exp_annotations:
              summary: A handler of points is stuck on orders
              description: Search for spans with messaging.operation.name=stuck.
      - {alertname: RocketMQHandlerStuck, eval_time: 10m, exp_alerts: []}

  - name: failures, first in a series that is born at 1 and stays there, then in one that is old
    input_series:
      - series: 'messaging_process_duration_seconds_count{messaging_system="rocketmq", messaging_destination_name="orders", messaging_consumer_group_name="points"}'
        values: 0+1x60
      - series: 'messaging_process_duration_seconds_count{messaging_system="rocketmq", messaging_destination_name="orders", messaging_consumer_group_name="points", error_type="panic"}'
        values: _x20 1x29 2+1x10
      # No send has ever succeeded.
      - series: 'messaging_client_sent_messages_total{job="shop", messaging_system="rocketmq", messaging_destination_name="orders", error_type="no_route"}'
        values: _x20 1x29 2+1x10
    alert_rule_test:
      - alertname: RocketMQHandlersFailing
        eval_time: 25m
        exp_alerts: &handlers_failing
          - exp_labels: {severity: warning, messaging_destination_name: orders, messaging_consumer_group_name: points}
            exp_annotations:
              summary: points fails over 5% of its calls on orders
              description: Search for process spans with an error.
      - {alertname: RocketMQHandlersFailing, eval_time: 40m, exp_alerts: []}
      - {alertname: RocketMQHandlersFailing, eval_time: 55m, exp_alerts: *handlers_failing}
      - alertname: RocketMQSendsFailing
        eval_time: 25m
        exp_alerts: &sends_failing
          - exp_labels: {severity: warning, job: shop, messaging_destination_name: orders}
            exp_annotations:
              summary: shop fails over 5% of its sends to orders
              description: Search for send spans with an error.
      - {alertname: RocketMQSendsFailing, eval_time: 40m, exp_alerts: []}
      - {alertname: RocketMQSendsFailing, eval_time: 55m, exp_alerts: *sends_failing}

  - name: lost spans, before the first export and later
    input_series:
      - {series: 'otelmq_spans_total{job="shop", otelmq_destination="otlp", otelmq_outcome="dropped"}', values: 5x29 6x10}
    alert_rule_test:
      - alertname: RocketMQSpansLost
        eval_time: 0m
        exp_alerts: &spans_lost
          - exp_labels: {severity: warning, job: shop, otelmq_destination: otlp, otelmq_outcome: dropped}
            exp_annotations:
              summary: shop has dropped spans for otlp
              description: The service's log gives the cause.
      - {alertname: RocketMQSpansLost, eval_time: 20m, exp_alerts: []}
      - {alertname: RocketMQSpansLost, eval_time: 30m, exp_alerts: *spans_lost}

  - name: a lag that grows for hours on one of two brokers, and then shrinks
    input_series:
      - {series: 'rocketmq_consumer_lag_messages{is_system="false", node_id="a", topic="orders", consumer_group="points"}', values: 0x20 10+10x179 1800-100x18}
      - {series: 'rocketmq_consumer_lag_messages{is_system="false", node_id="b", topic="orders", consumer_group="points"}', values: 3x220}
    alert_rule_test:
      - alertname: RocketMQLagGrowing
        eval_time: 35m
        exp_alerts: &lag_growing
          - exp_labels: {severity: warning, topic: orders, consumer_group: points}
            exp_annotations:
              summary: points is falling behind on orders
              description: Look for a stuck handler, then for slow ones.
      - {alertname: RocketMQLagGrowing, eval_time: 200m, exp_alerts: *lag_growing}
      - {alertname: RocketMQLagGrowing, eval_time: 205m, exp_alerts: []}

  - name: a group that stops for two hours
    input_series:
      - {series: 'rocketmq_processor_watermark{cluster="a"}', values: 0x140}
      - {series: 'rocketmq_consumer_connections{cluster="a", is_system="false", consumer_group="points"}', values: 2x9 stale _x119 1x10}
    alert_rule_test:
      - alertname: RocketMQGroupStopped
        eval_time: 15m
        exp_alerts: &group_stopped
          - exp_labels: {severity: critical, cluster: a, consumer_group: points}
            exp_annotations:
              summary: points has no consumer
              description: The broker no longer reports its lag, but mqadmin consumerProgress does.
      - {alertname: RocketMQGroupStopped, eval_time: 129m, exp_alerts: *group_stopped}
      - {alertname: RocketMQGroupStopped, eval_time: 130m, exp_alerts: []}
