# RocketMQ and the back ends, for one developer's machine. Nothing here asks for
# a password, so every port is published on loopback only. See docs/backends.md.
name: rocketmq-otel

services:
  namesrv:
    image: apache/rocketmq:5.5.0
    command: sh mqnamesrv
    environment:
      JAVA_OPT_EXT: -Xms256m -Xmx256m -Xmn128m
    ports:
      - 127.0.0.1:9876:9876
    healthcheck:
      test: [CMD, bash, -c, ": < /dev/tcp/127.0.0.1/9876"]
      interval: 2s
      retries: 60

  broker:
    image: apache/rocketmq:5.5.0
    command: sh mqbroker -n namesrv:9876 -c /etc/rocketmq/broker.conf
    environment:
      JAVA_OPT_EXT: -Xms1g -Xmx1g -Xmn512m
    volumes:
      - ./broker.conf:/etc/rocketmq/broker.conf:ro
    ports:
      - 127.0.0.1:10911:10911
    depends_on:
      namesrv:
        condition: service_healthy
    healthcheck:
      test: [CMD, bash, -c, ": < /dev/tcp/127.0.0.1/10911"]
      interval: 2s
      retries: 60

  # Grafana, Tempo and Prometheus behind one OpenTelemetry Collector.
  grafana:
    image: grafana/otel-lgtm:0.31.0
    environment:
      # Without a zero before its first sample, rate() misses a counter's first increase.
      PROMETHEUS_EXTRA_ARGS: --enable-feature=created-timestamp-zero-ingestion
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/rocketmq-otel/dashboard.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      TEMPO_EXTRA_ARGS: -reporting.enabled=false
      LOKI_EXTRA_ARGS: -reporting.enabled=false
    volumes:
      - ./grafana/dashboard.json:/etc/rocketmq-otel/dashboard.json:ro
      - ./grafana/provider.yaml:/otel-lgtm/grafana/conf/provisioning/dashboards/rocketmq-otel.yaml:ro
      - ./prometheus/prometheus.yaml:/otel-lgtm/prometheus.yaml:ro
      - ./prometheus/rules.yaml:/otel-lgtm/rules.yaml:ro
    ports:
      - 127.0.0.1:3000:3000 # Grafana
      - 127.0.0.1:4317:4317 # OTLP over gRPC
      - 127.0.0.1:4318:4318 # OTLP over HTTP
      - 127.0.0.1:9090:9090 # Prometheus

  jaeger:
    image: jaegertracing/jaeger:2.20.0
    profiles: [jaeger]
    ports:
      - 127.0.0.1:16686:16686 # the UI
      - 127.0.0.1:14317:4317 # OTLP over gRPC, beside Grafana's
      - 127.0.0.1:14318:4318 # OTLP over HTTP
