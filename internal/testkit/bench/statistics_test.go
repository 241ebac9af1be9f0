//go:build unix

package bench

import (
	"math"
	"slices"
)

// A weightedSum combines processes round by round, so that what slows the whole machine for a while cancels out.
type weightedSum []struct {
	*process
	weight float64
}

func (s weightedSum) mean() (m usage) {
	for _, term := range s {
		rounds := slices.Concat(term.generations...)
		w := term.weight / float64(len(rounds))
		for _, r := range rounds {
			m.CPU += w * r.CPU
			m.Bytes += w * r.Bytes
			m.Allocations += w * r.Allocations
			m.IdleCPU += w * r.IdleCPU
			m.IdleSeconds += w * r.IdleSeconds
		}
	}
	return m
}

// standardError is that of the mean CPU. It goes by the generations of processes, since two
// processes of one program differ by more than their rounds do.
func (s weightedSum) standardError() float64 {
	mean, n, variance := s.mean().CPU, float64(len(s[0].generations)), 0.0
	for i := range s[0].generations {
		deviation := -mean
		for _, term := range s {
			for _, r := range term.generations[i] {
				deviation += term.weight * r.CPU / float64(len(term.generations[i]))
			}
		}
		variance += deviation * deviation / (n - 1) / n
	}
	return math.Sqrt(variance)
}
