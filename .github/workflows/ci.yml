name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-go@v7
        with:
          go-version: "1.27"
          cache-dependency-path: "**/go.sum"
      - uses: actions/setup-java@v6
        with:
          distribution: temurin
          java-version: "25"
      - uses: actions/setup-node@v6
        with:
          node-version: "26"
      - uses: actions/cache@v6
        with:
          path: ~/.cache/rocketmq-otel
          key: tools-${{ hashFiles('tools/**', 'scripts/*') }}
      - run: .ci/run
