package encode

import (
	"math"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

// No field that we write is numbered above 15 but a span's flags, so these
// helpers write one-byte tags.

func tag(b []byte, field byte, kind protowire.Type) []byte {
	return append(b, field<<3|byte(kind))
}

// open starts a nested message whose length is expected to take width bytes.
// A wrong guess costs only a move, in finish.
func open(b []byte, field byte, width int) (_ []byte, start int) {
	b = append(tag(b, field, protowire.BytesType), "\x00\x00"[:width]...)
	return b, len(b)
}

func finish(b []byte, start, width int) []byte {
	size := len(b) - start
	if extra := protowire.SizeVarint(uint64(size)) - width; extra != 0 {
		b = append(b, make([]byte, max(extra, 0))...)
		copy(b[start+extra:], b[start:start+size])
		b = b[:start+extra+size]
	}
	protowire.AppendVarint(b[:start-width], uint64(size))
	return b
}

func appendBytes(b []byte, field byte, v []byte) []byte {
	return protowire.AppendBytes(tag(b, field, protowire.BytesType), v)
}

func appendString(b []byte, field byte, s string) []byte {
	return protowire.AppendString(tag(b, field, protowire.BytesType), s)
}

// appendText mends invalid UTF-8, for which a receiver refuses a whole batch.
func appendText(b []byte, field byte, s string) []byte {
	if s == "" {
		return b
	}
	return appendString(b, field, operation.ValidText(s))
}

func appendVarint(b []byte, field byte, v uint64) []byte {
	return protowire.AppendVarint(tag(b, field, protowire.VarintType), v)
}

func appendCount(b []byte, field byte, n int) []byte {
	if n <= 0 {
		return b
	}
	return appendVarint(b, field, min(uint64(n), math.MaxUint32))
}

func appendFixed64(b []byte, field byte, v uint64) []byte {
	return protowire.AppendFixed64(tag(b, field, protowire.Fixed64Type), v)
}

func appendTime(b []byte, field byte, t time.Time) []byte {
	return appendFixed64(b, field, uint64(max(0, t.UnixNano())))
}
