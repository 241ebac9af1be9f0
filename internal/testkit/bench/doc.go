// Package bench measures the library beside a plain interceptor on the stock SDK
// pipeline, and beside the client's WithTrace. Run it with make bench.
//
// Each measurement is a child process, whose whole CPU is counted. The parent
// receives the spans and checks that all of them arrived.
package bench
