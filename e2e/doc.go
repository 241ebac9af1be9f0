// Package e2e tests the project from outside: installed as a user installs it,
// against what earlier releases published, and beside the programs that it works with.
//
// The tests with no build tag need only Go. The others also need git, JDK 25,
// Maven and Node.js, and start Jaeger and Prometheus themselves:
//
//	scripts/with-rocketmq 5.5.1 go -C e2e test -count=1 -tags real ./...
//
// Pass -count=1, because Go's test cache does not watch files outside this module.
package e2e
