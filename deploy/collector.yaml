# An OpenTelemetry Collector (the contrib distribution) for RocketMQ traces. It samples
# by outcome, and derives span metrics. docs/guides/sampling.md explains both.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC:-localhost:4317}
      http:
        endpoint: ${env:OTLP_HTTP:-localhost:4318}

processors:
  # A span that arrives after its trace was dropped is dropped too. So give the
  # consumers hooks.WithNewTraceAfter, at about a third of decision_wait.
  tail_sampling:
    decision_wait: 30s
    policies:
      - name: errors
        type: status_code
        status_code: {status_codes: [ERROR]}
      - name: dead letters
        type: boolean_attribute
        boolean_attribute: {key: messaging.rocketmq.dead_letter, value: true}
      - name: duplicates
        type: boolean_attribute
        boolean_attribute: {key: messaging.rocketmq.duplicate, value: true}
      - name: retries # which show that a failed message recovered
        type: numeric_attribute
        numeric_attribute: {key: messaging.rocketmq.reconsume_times, min_value: 1}
      - name: stuck handlers
        type: string_attribute
        string_attribute: {key: messaging.operation.name, values: [stuck]}
      - name: long waits
        type: numeric_attribute
        numeric_attribute: {key: messaging.rocketmq.time_in_queue_ms, min_value: 30000}
      - name: the rest
        type: probabilistic
        probabilistic: {sampling_percentage: 1}

  # A kept span was exported against the service's sampler, so it would skew every rate.
  filter/kept:
    error_mode: ignore
    traces:
      span:
        - attributes["messaging.rocketmq.kept"] != nil

connectors:
  spanmetrics:
    metrics_flush_interval: 15s
    dimensions:
      - name: messaging.consumer.group.name

exporters:
  otlp:
    endpoint: ${env:TRACES_ENDPOINT:-localhost:14317} # Jaeger or Tempo, by gRPC
    tls:
      insecure: true # remove this for a back end that has a certificate
  prometheus:
    endpoint: ${env:METRICS_ADDRESS:-localhost:8889}

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [tail_sampling]
      exporters: [otlp]
    traces/metrics: # beside the tail sampling, which favours errors too
      receivers: [otlp]
      processors: [filter/kept]
      exporters: [spanmetrics]
    metrics:
      receivers: [otlp, spanmetrics]
      exporters: [prometheus]
