MODULES := . example e2e guide
CLIENT := github.com/apache/rocketmq-client-go/v2
CLIENT_MASTER := v2.1.3-0.20251226070945-2173d070fd1b

# The race detector needs cgo, and is missing on some platforms.
RACE := $(shell go list -race runtime/race >/dev/null 2>&1 && echo -race)
export GORACE := atexit_sleep_ms=0 suppressions='$(CURDIR)/internal/testkit/cluster/client-races.supp'
# The tests mostly wait for a client's timers, so many can run at once.
TEST := test -count=1 -parallel 32
# These measure memory or move much data, which the race detector makes five times as slow.
BULKY := RandomPrograms|GrowingMemory|BoundedMemory|NoBodyBehind|RetryStorm|BatchAtItsLimit|BehindAnyCollector|GatewayThatLimits|TooLargeHoldsUp|DecodesWhatever

.PHONY: help test test-master test-real lint vuln soak fuzz bench bench-loop

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

test: export GOGC := 300
test: ## Test every module on the embedded broker; needs only Go
	@for m in $(MODULES); do go -C $$m $(TEST) -p 4 $(RACE) -skip '$(BULKY)' ./... || exit; done
	@go $(TEST) -run '$(BULKY)' ./hooks ./otelmq

test-master: .build/master.mod ## The library's tests, with the client's master branch
	go $(TEST) -modfile $< ./...

test-real: .build/master.mod ## The same tests on RocketMQ, then Jaeger, Prometheus, Java and installing; needs JDK 25, Maven and Node.js
	scripts/with-rocketmq 5.5.1 sh -c 'go $(TEST) -p 1 ./... && go -C example $(TEST) ./... && go -C guide $(TEST) ./shop && go -C e2e $(TEST) -timeout 40m -tags real ./...'
	scripts/with-rocketmq 4.9.7 go $(TEST) -p 1 -modfile $< ./...

lint: ## Run go vet and golangci-lint on every module
	@lint=$$(scripts/tool golangci-lint) && for m in $(MODULES); do \
		(cd $$m && go vet -tags real,soak ./... && "$$lint" run ./...) || exit; done

vuln: ## Look for known vulnerabilities
	"$$(scripts/tool govulncheck)" ./...

soak: ## 200,000 messages on RocketMQ, while the collector and the clients come and go
	ROCKETMQ_CLUSTERS=1 scripts/with-rocketmq 5.5.1 go $(TEST) -v -timeout 20m -tags soak -run Soak ./otelmq

FUZZTIME ?= 2m
fuzz: ## Fuzz what the library parses, for FUZZTIME each
	go test -run '^$$' -fuzz FuzzDecode -fuzztime $(FUZZTIME) ./internal/message
	go test -run '^$$' -fuzz FuzzExtract -fuzztime $(FUZZTIME) ./propagation

# internal/testkit/bench/doc.go lists the variables.
BENCH ?= Service
RUN_BENCH = env BENCH_PROFILE='$(abspath $(BENCH_PROFILE))' BENCH_OTHER='$(abspath $(BENCH_OTHER))' \
	go test ./internal/testkit/bench -run '^$$' -benchtime 1x -timeout 2h -bench
bench: ## Measure what tracing adds to a service; BENCH='Modes|Variations' prints more tables
	ROCKETMQ_CLUSTERS=1 scripts/with-rocketmq 5.5.1 $(RUN_BENCH) '$(BENCH)'

bench-loop: ## Call the interceptors with no broker, to profile them with BENCH_PROFILE=folder
	$(RUN_BENCH) Loop

.build/master.mod: go.mod go.sum
	mkdir -p .build && cp go.mod $@ && cp go.sum .build/master.sum
	go get -modfile $@ $(CLIENT)@$(CLIENT_MASTER)
