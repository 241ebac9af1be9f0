package bounded

const (
	// A lane may hold this many times what it leaves free: most of the budget
	// when it is alone, and never all that the others left.
	laneShare = 15
	// Each priority above Normal has this part of the budget to itself.
	priorityShare = 64
	// A request is at most this part of the budget.
	requestShare = 16
)

// A Priority says how full a queue an item may still enter, and how soon it leaves.
type Priority int

// Each priority may use a small share of the budget that the lower ones may not.
const (
	Normal Priority = iota
	High
	Highest
)

// Usage returns the bytes that are in use in the process, and its budget.
func Usage() (used, budget int) {
	process.Lock()
	defer process.Unlock()
	return process.used, process.budget
}

// The rest of this file runs under the process's lock.

// updateBudget lowers the budget only once the queue fits it with room to spare.
// Otherwise what a stalled lane already holds would starve all the others.
func updateBudget() {
	if process.asked > process.budget || process.used <= process.asked/8*7 {
		process.budget = process.asked
	}
}

// free returns how much of the budget is left for a priority.
func free(priority Priority) int {
	return process.budget - process.used - int(Highest-priority)*(process.budget/priorityShare)
}

// room returns how much more the lane may hold of Normal items. Batches that are
// expanded for a request take some of it, but for the first few.
func (l *lane) room() int {
	return (laneShare*free(Normal)-l.used)/(laneShare+1) - max(0, l.expanded-process.budget/8)
}

// fits reports whether the lane may hold cost more bytes of a priority.
func (l *lane) fits(cost int, priority Priority) bool {
	if cost <= l.room() {
		l.usedWithinShare = l.used + cost
		return true
	}
	beyondShare := l.used + cost - l.usedWithinShare
	return priority > Normal && cost <= free(priority) && beyondShare <= int(priority)*(process.budget/priorityShare)
}

func (l *lane) charge(bytes int) {
	l.used += bytes
	process.used += bytes
	l.usedWithinShare = min(l.usedWithinShare, l.used)
}

// canExpand reports whether one more request may expand its batches. It may go
// past the budget by an eighth, so that a full queue still drains at speed.
func (l *lane) canExpand() bool { return process.used+l.expanded <= process.budget/8*9 }

// requestLimit is the most that the next request holds.
func (l *lane) requestLimit() int { return min(l.size, process.budget/requestShare) }
