package report

const omissions = "{n} messages did not get their whole trace context"

// Omissions counts those of package propagation, which has no hooks to do so.
var Omissions = New(omissions)

// Hooks has a throttle for each kind of trouble that the hooks meet.
type Hooks struct{ Omissions, Panics, NotKept *Throttle }

// NewHooks returns throttles that have reported nothing yet.
func NewHooks() *Hooks {
	return &Hooks{
		Omissions: New(omissions),
		Panics:    New("{n} panics were ignored, and the messages went on"),
		NotKept:   New("left out {n} spans of failures in traces that were not sampled"),
	}
}

// Flush is [FlushAll].
func (h *Hooks) Flush() { FlushAll(h.Omissions, h.Panics, h.NotKept, Omissions) }
