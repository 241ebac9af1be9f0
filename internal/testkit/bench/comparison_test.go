//go:build unix

package bench

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
)

const otherSuffix = " (other)"

// A comparison runs its contenders side by side with an untraced process, under one load.
type comparison struct {
	load       load
	contenders []contender
	ratios     [][2]contender // what the first adds, divided by what the second adds
}

// printTables runs the comparisons one after another, and prints their costs and ratios as Markdown.
func printTables(b *testing.B, generations, rounds int, comparisons ...comparison) {
	number := func(variable string, otherwise int) int {
		n, err := strconv.Atoi(cmp.Or(os.Getenv(variable), strconv.Itoa(otherwise)))
		require.True(b, err == nil && n >= 2, "%s must be a number, and at least 2", variable)
		return n
	}
	generations, rounds = number("BENCH_PROCESSES", generations), number("BENCH_ROUNDS", rounds)
	only, err := regexp.Compile(os.Getenv("BENCH_ONLY"))
	require.NoError(b, err, "BENCH_ONLY")

	var costs, ratios, idle strings.Builder
	for _, c := range comparisons {
		if processes := c.processes(only); len(processes) > 1 {
			for range generations {
				b.Run(c.load.Name, func(b *testing.B) { runRounds(b, processes, rounds) })
			}
			require.False(b, b.Failed())
			writeCosts(&costs, processes)
			c.writeRatios(&ratios, processes)
			writeIdle(&idle, processes)
		}
	}
	require.NotZero(b, costs.Len(), "no contender ran")
	printTable(costs.String(), fmt.Sprintf("For each message, over %d processes of %d rounds", generations, rounds), "CPU, µs", "Bytes allocated", "Allocations")
	printTable(ratios.String(), "Load", "CPU added by", "Divided by that of", "Ratio")
	printTable(idle.String(), "Between rounds", "µs of CPU a second, in all")
}

func printTable(rows string, columns ...string) {
	if rows != "" {
		fmt.Printf("\n| %s |\n|%s\n%s\n", strings.Join(columns, " | "), strings.Repeat(" --- |", len(columns)), rows)
	}
}

// processes returns the untraced process, and then those that were asked for.
func (c comparison) processes(only *regexp.Regexp) []*process {
	all := []*process{{Load: c.load, Contender: contender{Name: "untraced", Way: untraced}}}
	for _, contender := range c.contenders {
		j := job{Load: c.load, Contender: contender}
		all = append(all, &process{job: j})
		if contender.usesLibrary() && os.Getenv("BENCH_OTHER") != "" {
			all = append(all, &process{job: j, other: true})
		}
	}
	return slices.DeleteFunc(all, func(p *process) bool { return p.Contender.Way != untraced && !only.MatchString(p.fullName()) })
}

// runRounds starts a new child for each contender.
func runRounds(b *testing.B, processes []*process, rounds int) {
	const warmUps = 3
	c := cluster.New(b)
	for _, p := range processes {
		p.start(b, c)
		ask[bool](b, p, p.job)
		p.generations = append(p.generations, nil)
	}
	for round := -warmUps; round < rounds; round++ {
		for _, i := range rand.Perm(len(processes)) {
			if p := processes[i]; round < 0 {
				ask[usage](b, p, warmUp)
			} else {
				latest := &p.generations[len(p.generations)-1]
				*latest = append(*latest, ask[usage](b, p, measure))
			}
		}
	}
	for _, p := range processes {
		p.finish(b)
	}
}

func writeCosts(table *strings.Builder, processes []*process) {
	base := processes[0]
	for _, p := range processes {
		name, cost := p.name()+" adds", weightedSum{{p, 1}, {base, -1}}
		if p == base {
			name, cost = "**"+p.Load.Name+"**, untraced", cost[:1]
		}
		mean := cost.mean()
		fmt.Fprintf(table, "| %s | %.1f ± %.1f | %.0f | %.1f |\n", name, mean.CPU, cost.standardError(), mean.Bytes, mean.Allocations)
	}
}

// writeIdle needs many slow rounds between turns, as a short wait mostly shows the cost of reading the counters.
func writeIdle(table *strings.Builder, processes []*process) {
	if len(processes) < 8 || processes[0].Load.Mode == loop {
		return
	}
	for _, p := range processes {
		mean := weightedSum{{p, 1}}.mean()
		fmt.Fprintf(table, "| %s | %.0f |\n", p.fullName(), mean.IdleCPU/mean.IdleSeconds)
	}
}

func (c comparison) writeRatios(table *strings.Builder, processes []*process) {
	base, byName := processes[0], map[string]*process{}
	for _, p := range processes {
		byName[p.name()] = p
	}
	write := func(x, y *process) {
		if x == nil || y == nil {
			return
		}
		divisor := weightedSum{{y, 1}, {base, -1}}.mean().CPU
		ratio := weightedSum{{x, 1}, {base, -1}}.mean().CPU / divisor
		deviation := weightedSum{{x, 1 / divisor}, {y, -ratio / divisor}, {base, (ratio - 1) / divisor}} // to first order
		fmt.Fprintf(table, "| %s | %s | %s | %.2f ± %.2f |\n", c.load.Name, x.name(), y.name(), ratio, deviation.standardError())
	}
	for _, pair := range c.ratios {
		write(byName[pair[0].Name], byName[pair[1].Name])
	}
	for _, p := range processes {
		write(p, byName[p.name()+otherSuffix])
	}
}
