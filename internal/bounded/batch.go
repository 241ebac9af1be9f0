package bounded

import (
	"bytes"
	"slices"
	"time"
)

// runBytes is what a run's bookkeeping costs the budget.
const runBytes = 24

// A batch holds one handle's items in one buffer, so the garbage collector has
// next to nothing to scan however many wait. Once it is sealed, its contents do
// not change, and may be read without the lock.
type batch struct {
	contents
	owner  *Handle
	serial uint64 // its halves keep it
	due    time.Time

	sending bool
	removed bool
	history history
}

type contents struct {
	data       []byte
	compressed bool
	runs       []run
	items      int
}

// A run is neighbouring items with one label. It ends there in uncompressed data.
type run struct {
	label string
	end   int
}

// size is what the contents cost the budget.
func (c *contents) size() int {
	if c.compressed {
		return cap(c.data) + runBytes*len(c.runs)
	}
	return len(c.data) + runBytes*len(c.runs)
}

// length is that of the items, uncompressed.
func (c *contents) length() int { return c.runs[len(c.runs)-1].end }

func (c *contents) add(label string, items []byte) {
	c.data = append(c.data, items...)
	if n := len(c.runs); n > 0 && c.runs[n-1].label == label {
		c.runs[n-1].end = len(c.data)
	} else {
		c.runs = append(c.runs, run{label, len(c.data)})
	}
}

// eachRun needs uncompressed contents.
func (c *contents) eachRun(yield func(label string, items []byte) bool) {
	start := 0
	for _, r := range c.runs {
		if !yield(r.label, c.data[start:r.end:r.end]) {
			return
		}
		start = r.end
	}
}

// grouped reports whether each label has one run.
func (c *contents) grouped() bool {
	for i, r := range c.runs {
		if slices.ContainsFunc(c.runs[:i], func(earlier run) bool { return earlier.label == r.label }) {
			return false
		}
	}
	return true
}

// group copies uncompressed contents to buffer, with one run for each label.
func (c *contents) group(buffer []byte) contents {
	var labels []string
	for _, r := range c.runs {
		if i, found := slices.BinarySearch(labels, r.label); !found {
			labels = slices.Insert(labels, i, r.label)
		}
	}
	grouped := contents{data: buffer, items: c.items}
	for _, wanted := range labels {
		for label, items := range c.eachRun {
			if label == wanted {
				grouped.add(label, items)
			}
		}
	}
	return grouped
}

// halve copies uncompressed contents of two items or more into two parts. An
// item that holds the middle goes to the part that it makes less large.
func (c *contents) halve(itemLength func([]byte) int) (halves [2]contents) {
	offset := 0
	for label, items := range c.eachRun {
		for len(items) > 0 {
			n := itemLength(items)
			half := &halves[0]
			if offset > 0 && 2*offset+n >= len(c.data) {
				half = &halves[1]
			}
			half.add(label, items[:n])
			half.items++
			items, offset = items[n:], offset+n
		}
	}
	for i := range halves {
		halves[i].data = bytes.Clone(halves[i].data) // without append's spare capacity
	}
	return halves
}
