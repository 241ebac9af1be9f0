# The clients' metrics are pushed, by OTLP. Only the broker's are scraped.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yaml]

scrape_configs:
  - job_name: rocketmq
    static_configs:
      - targets: ["broker:5557"]

storage:
  tsdb:
    # A collector that retries delivers samples late.
    out_of_order_time_window: 10m
