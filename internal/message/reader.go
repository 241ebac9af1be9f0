package message

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// What the W3C requires to pass, and the most that OpenTelemetry parses.
const maxValueBytes, maxBaggageMembers = 8192, 64

// A Reader is the carrier from which a propagator extracts.
type Reader struct {
	Message *primitive.Message
	// Omitted says what was too large to be read.
	Omitted error

	codec *Codec
	found bool             // a field in lower case
	all   Properties       // a copy, which is made only if it has to be searched
	read  func(key string) // is told of each property that has a value
}

// Extract returns ctx with the context that msg carries.
func (r *Reader) Extract(ctx context.Context, codec *Codec, msg *primitive.Message) context.Context {
	*r = Reader{Message: msg, codec: codec}
	return codec.Extract(ctx, r)
}

// Get reads a key in any letter case, as Java's propagators spell some otherwise.
func (r *Reader) Get(key string) string {
	value := r.find(key)
	switch {
	case key == "baggage" && (len(value) > maxValueBytes || strings.Count(value, ",") >= maxBaggageMembers):
		return r.fitBaggage(value)
	case len(value) > maxValueBytes:
		r.Omitted = fmt.Errorf("%q was not read, because it is longer than %d bytes", key, maxValueBytes)
		return ""
	}
	return value
}

// find spares the usual message a copy of its properties: once a sender has spelled
// one field as we do, the others are looked for only as Baggage or BAGGAGE too.
func (r *Reader) find(key string) string {
	if r.all == nil {
		if value := r.Message.GetProperty(key); value != "" {
			r.found = r.codec != nil
			return value
		}
		if r.found {
			others := r.codec.spellings[key]
			return cmp.Or(r.Message.GetProperty(others[0]), r.Message.GetProperty(others[1]))
		}
		r.all = r.Message.GetProperties()
	}
	if key = r.all.spelling(key); r.read != nil && r.all[key] != "" {
		r.read(key)
	}
	return r.all[key]
}

// fitBaggage keeps as many whole members as fit: the parser would drop them all.
func (r *Reader) fitBaggage(value string) string {
	var kept []string
	size, omitted := -1, 0
	for member := range strings.SplitSeq(value, ",") {
		if len(kept) < maxBaggageMembers && size+1+len(member) <= maxValueBytes {
			kept, size = append(kept, member), size+1+len(member)
		} else {
			omitted++
		}
	}
	r.Omitted = fmt.Errorf("%d members of the incoming baggage were left out, because OpenTelemetry reads at most %d members "+
		"in %d bytes; send less baggage", omitted, maxBaggageMembers, maxValueBytes)
	return strings.Join(kept, ",")
}

// Set does nothing, as a reader is only read.
func (*Reader) Set(_, _ string) {}

// Keys lists the properties.
func (r *Reader) Keys() []string {
	if r.all == nil {
		r.all = r.Message.GetProperties()
	}
	return slices.Collect(maps.Keys(r.all))
}
