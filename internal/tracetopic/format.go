package tracetopic

import (
	"cmp"
	"encoding/hex"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// Records have the fields of the Java client's, no more and no fewer. One that
// its decoder cannot read fails the query for every message stored with it.

const (
	fieldEnd, recordEnd = 1, 2
	// An item is an operation's search keys, itemEnd, its records, and itemEnd.
	itemEnd = "\x03"

	defaultRegion = "DefaultRegion"
	// maxField keeps the largest item within one trace message.
	maxField = 4096
)

// clean returns s without separators, and cut to fit.
func clean(s string) string {
	plain := len(s) <= maxField
	for i := 0; plain && i < len(s); i++ {
		plain = s[i]-' ' < 0x80-' '
	}
	if plain {
		return s
	}
	s = strings.Map(func(r rune) rune {
		if r < ' ' {
			return '_'
		}
		return r
	}, operation.ValidText(s))
	return strings.ToValidUTF8(s[:min(len(s), maxField)], "")
}

type line []byte

// text never writes nothing: the decoder takes an empty last field for a missing one.
func (l line) text(s string) line  { return append(append(l, cmp.Or(s, "null")...), fieldEnd) }
func (l line) number(n int64) line { return append(strconv.AppendInt(l, n, 10), fieldEnd) }
func (l line) flag(b bool) line    { return append(strconv.AppendBool(l, b), fieldEnd) }
func (l line) raw(b []byte) line   { return append(append(l, b...), fieldEnd) }

func (l line) end() line {
	l[len(l)-1] = recordEnd
	return l
}

// appendItem appends op's item. The trace id is among the search keys, which
// leads from a trace to its records, and in the records, which leads back.
func appendItem(b []byte, op *operation.Operation, region string, cloud bool) []byte {
	id, keys := clean(op.Message.ID), clean(op.Message.Keys)
	var buffer [32 + 1 + 16]byte
	traceID, spanID := op.SpanContext.TraceID(), op.SpanContext.SpanID()
	requestID := hex.AppendEncode(append(hex.AppendEncode(buffer[:0], traceID[:]), '-'), spanID[:])

	b = append(append(b, id...), ' ')
	start := len(b)
	if keys != "" {
		b = append(append(b, keys...), ' ')
	}
	b = append(b, requestID[:32]...)
	tracedKeys := b[start:]
	l := line(append(b, itemEnd...))

	region, group := clean(region), clean(op.Client.Group)
	cost := min(max(op.Duration.Milliseconds(), 0), math.MaxInt32)
	started, finished := op.Start.UnixMilli(), op.Start.Add(op.Duration).UnixMilli()
	succeeded := op.Outcome.Failure.Type == "" || op.Outcome.Sent
	sent := func(kind string, at int64) line {
		l = l.text(kind).number(at).text(region).text(group).text(clean(op.Topic)).text(id).text(clean(op.Message.Tag)).raw(tracedKeys)
		host, port := op.Location.HostPort()
		if host == "" {
			return l.text("")
		}
		return append(append(l, clean(host)...), ':').number(int64(port))
	}
	if op.Records&operation.Pub != 0 {
		l = sent("Pub", started).number(int64(op.Message.BodyBytes)).number(cost).number(int64(messageType(op))).
			text(clean(op.Location.OffsetID)).flag(succeeded).end()
	}
	if op.Records&operation.EndTransaction != 0 {
		l = sent("EndTransaction", finished).number(int64(primitive.TransMsgCommit)).text(id).
			text(stateName(op.Outcome.TransactionState)).flag(op.Kind == operation.CheckTransaction).end()
	}
	if op.Records&operation.SubBefore != 0 {
		l = l.text("SubBefore").number(started).text(region).text(group).raw(requestID).text(id).
			number(int64(op.Message.Reconsumed)).text(keys).end()
	}
	if op.Records&operation.SubAfter != 0 {
		l = l.text("SubAfter").raw(requestID).text(id).number(cost).flag(succeeded).text(keys).number(int64(returnType(op).Ordinal()))
		if !cloud {
			l = l.number(finished).text(group)
		}
		l = l.end()
	}
	return append(l, itemEnd...)
}

func messageType(op *operation.Operation) primitive.MessageType {
	switch op.Message.Type {
	case operation.TypeTransaction:
		return primitive.TransMsgHalf
	case operation.TypeDelay:
		return primitive.DelayMsg
	default:
		return primitive.NormalMsg
	}
}

func stateName(state operation.TransactionState) string {
	if state == operation.Undecided {
		return "UNKNOW" // the decoder's spelling
	}
	return string(state)
}

func returnType(op *operation.Operation) primitive.ConsumeReturnType {
	switch failure := op.Outcome.Failure.Type; {
	case failure == "":
		return primitive.SuccessReturn
	case op.Outcome.Exception != nil:
		return primitive.ExceptionReturn
	case failure == operation.ConsumeTimeout:
		return primitive.TimeoutReturn
	default:
		return primitive.FailedReturn
	}
}

// assemble makes a trace message. A key that stood twice would be indexed twice,
// and its records shown twice.
func assemble(topic string, items []byte) *primitive.Message {
	body, keys := make([]byte, 0, len(items)), make([]string, 0, len(items)/64)
	for rest := string(items); rest != ""; {
		var search, records string
		search, rest, _ = strings.Cut(rest, itemEnd)
		records, rest, _ = strings.Cut(rest, itemEnd)
		body, keys = append(body, records...), slices.AppendSeq(keys, strings.SplitSeq(search, " "))
	}
	slices.Sort(keys)
	return primitive.NewMessage(topic, body).WithKeys([]string{strings.TrimLeft(strings.Join(slices.Compact(keys), " "), " ")})
}
