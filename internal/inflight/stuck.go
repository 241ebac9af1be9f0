package inflight

import "time"

// checkIn sets the group's one timer. The caller holds the lock.
func (g *Group) checkIn(d time.Duration) {
	switch {
	case g.StuckAfter <= 0:
	case g.timer == nil:
		g.timer = time.AfterFunc(d, g.checkForStuck)
	default:
		g.timer.Reset(d)
	}
}

func (g *Group) checkForStuck() {
	var reports []func()
	list.Lock()
	next := g.StuckAfter // no handler that starts from now on is due sooner
	for o := list.first; o != nil; o = o.next {
		if o.group != g || o.handler == nil || o.claimed {
			continue
		}
		age := time.Since(o.started)
		if age >= max(g.StuckAfter, 2*o.stuckAt) {
			reports, o.stuckAt = append(reports, o.handler.Stuck()), age
		}
		next = min(next, max(g.StuckAfter, 2*o.stuckAt)-age)
	}
	if g.handlers > 0 {
		g.checkIn(next)
	}
	list.Unlock()
	for _, report := range reports {
		report()
	}
}
