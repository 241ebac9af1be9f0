package bounded

const (
	// A lane may hold this many times what it leaves free: most of the budget
	// when it is alone, and never all that the others left.
	laneShare = 15
	// Each priority above Normal has this part of the budget to itself.
	priorityShare = 64
	// A batch is at most this part of the budget.
	batchShare = 16
	// Beside its batch, a request holds the sink's copy and perhaps the batch
	// expanded. This many batches' worth of that is not charged, so that a full
	// queue still drains at speed.
	unchargedBatches = 4
	// Further requests leave this many batches' worth of room for new items.
	headroomBatches = 4
)

// A Priority says how full a queue an item may still enter.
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

// Reserve charges the budget for memory that the caller holds, until Release.
// It fails if the handle is closed, or half of the budget would be in use.
func (h *Handle) Reserve(bytes int) bool {
	process.Lock()
	defer process.Unlock()
	if h.closed || process.used+bytes >= process.budget/2 {
		return false
	}
	process.used += bytes
	return true
}

// Release undoes a Reserve that succeeded. It may come after Close.
func (h *Handle) Release(bytes int) {
	process.Lock()
	defer process.Unlock()
	process.used -= bytes
	updateBudget()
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

// room returns how much more the lane may hold of Normal items.
func (l *lane) room() int { return (laneShare*free(Normal) - l.used) / (laneShare + 1) }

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

func (l *lane) batchBytes() int { return min(l.BatchBytes, process.budget/batchShare) }

// workingBytes estimates what a request for b holds, beyond b's own size.
func (b *batch) workingBytes() int {
	return max(b.length(), cap(b.data)) + b.expandedBytes()
}

func (c *contents) expandedBytes() int {
	if c.compressed || !c.grouped() {
		return c.length()
	}
	return 0
}

// affordRequest returns what one more request would be charged, and whether
// there is room for that. It leaves room for new items, unless they are being
// dropped already: then only more requests can end that.
func (l *lane) affordRequest(b *batch) (cost int, ok bool) {
	cost, batchBytes := b.workingBytes(), l.batchBytes()
	switch {
	case l.requests == 0 || l.uncharged+cost <= unchargedBatches*batchBytes:
		return 0, true
	case l.catchingUp:
		// The expanded batch is soon freed, so it may take the higher priorities' share.
		return cost, cost <= free(Highest) && cost-b.expandedBytes()+batchBytes/2 <= free(Normal)
	}
	return cost, cost+headroomBatches*batchBytes <= l.room()
}
