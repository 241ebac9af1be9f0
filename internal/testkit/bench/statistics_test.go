//go:build unix

package bench

import "math"

// A weightedSum combines processes round by round, so that what slows the whole machine for a while cancels out.
type weightedSum []struct {
	*process
	weight float64
}

func (s weightedSum) mean() (m usage) {
	for _, term := range s {
		w := term.weight / float64(len(term.rounds))
		for _, r := range term.rounds {
			m.CPU += w * r.CPU
			m.Bytes += w * r.Bytes
			m.Allocations += w * r.Allocations
			m.IdleCPU += w * r.IdleCPU
			m.IdleSeconds += w * r.IdleSeconds
		}
	}
	return m
}

// standardError is that of the mean CPU.
//
// Garbage collections come at even intervals, so the rounds that have one do not vary by chance: a run
// has at most one too many or too few. They are taken out of the rounds' spread, and that one is added.
func (s weightedSum) standardError() float64 {
	rounds := make([]float64, len(s[0].rounds))
	n, variance := float64(len(rounds)), 0.0
	for _, term := range s {
		var cycles, cpu float64
		for _, r := range term.rounds {
			cycles, cpu = cycles+r.GCCycles, cpu+r.GCCPU
		}
		cycleCPU := 0.0
		if cycles > 0 {
			cycleCPU = cpu / cycles
		}
		for i, r := range term.rounds {
			rounds[i] += term.weight * (r.CPU - cycleCPU*r.GCCycles)
		}
		// The run starts and ends at any point of an interval, which gives the count a variance of 1/6.
		variance += math.Pow(term.weight*cycleCPU/n/float64(term.Load.messages()), 2) / 6
	}
	var mean float64
	for _, r := range rounds {
		mean += r / n
	}
	for _, r := range rounds {
		variance += (r - mean) * (r - mean) / (n - 1) / n
	}
	return math.Sqrt(variance)
}
