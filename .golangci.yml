version: "2"
run:
  build-tags: [real, soak]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    depguard:
      rules:
        api-only:
          files:
            - "**/hooks/*.go"
            - "**/propagation/*.go"
            - "**/internal/{operation,message,clientcompat,dedupe,inflight,isolate,keep,report}/*.go"
            - "!$test"
          deny:
            - {pkg: go.opentelemetry.io/otel/sdk, desc: the hooks use only the API}
            - {pkg: go.opentelemetry.io/otel/exporters, desc: the hooks use only the API}
            - {pkg: github.com/rocketmqotel/rocketmq-otel/otelmq, desc: imports run from otelmq to the hooks}
            - {pkg: github.com/rocketmqotel/rocketmq-otel/internal/otlp, desc: it links the SDK}
            - {pkg: github.com/rocketmqotel/rocketmq-otel/internal/encode, desc: it links the SDK}
        no-testkit:
          files: ["!$test", "!**/internal/testkit/**", "!**/example/**", "!**/e2e/**"]
          deny:
            - {pkg: github.com/rocketmqotel/rocketmq-otel/internal/testkit, desc: only tests and the example use it}
        dispatcher:
          files: ["**/internal/bounded/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/klauspost/compress]
    errcheck:
      # A deferred shutdown has nobody to return to, and reports its own losses.
      exclude-functions:
        - (*github.com/rocketmqotel/rocketmq-otel/otelmq.Telemetry).Shutdown
        - (github.com/apache/rocketmq-client-go/v2.Producer).Shutdown
        - (github.com/apache/rocketmq-client-go/v2.TransactionProducer).Shutdown
        - (github.com/apache/rocketmq-client-go/v2.PushConsumer).Shutdown
        - (github.com/apache/rocketmq-client-go/v2.PullConsumer).Shutdown
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
