// Package bench measures what tracing adds to a service, beside a plain interceptor
// on the stock SDK pipeline and beside the client's WithTrace. Run it with make bench.
//
// Each contender is a series of child processes, each with 64 MiB of live data, that sends
// and consumes a round of messages when its turn comes. The figure is its whole CPU in
// its own rounds, less that of an untraced process. The parent receives the spans, and
// fails if any span or trace record is missing.
//
// make bench takes these variables:
//
//	BENCH          the tables, as a regexp: Service (the default), Modes, Variations
//	BENCH_PROCESSES  how many times each contender gets a new process
//	BENCH_ROUNDS   how many rounds are measured in each
//	BENCH_ONLY     a regexp for the "load/contender" names to run; untraced always runs
//	BENCH_PROFILE  a folder for each contender's CPU and allocation profiles
//	BENCH_OTHER    this package's test binary (go test -c) from another commit, whose
//	               contenders run too, with " (other)" after their names
//
// make bench-loop calls the interceptors with no broker. Hot caches flatter its
// figures, so it is only for profiling.
package bench
