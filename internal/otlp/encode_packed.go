package otlp

import (
	"crypto/rand"

	"go.opentelemetry.io/otel/attribute"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rocketmqotel/rocketmq-otel/internal/scratch"
)

// These mark an attribute whose value is other attributes, encoded. They are
// random, so that no key from outside can pass its value off as such.
var fixedKey, varyingKey = attribute.Key(rand.Text()), attribute.Key(rand.Text())

func isPacked(key attribute.Key) bool { return key == fixedKey || key == varyingKey }

// Pack returns one attribute that [AppendSpan] writes as all of attrs. They outrank any
// other attribute of the span that has the same key. A span can hold two packs:
// a fixed one, which many spans share, and another.
func Pack(attrs []attribute.KeyValue, fixed bool) (packed attribute.KeyValue) {
	if packed.Key = varyingKey; fixed {
		packed.Key = fixedKey
	}
	scratch.Lend(func(b []byte) []byte {
		b = appendAttributes(b, spanAttributes, attrs)
		packed.Value = attribute.StringValue(string(b))
		return b
	})
	return packed
}

func appendSpanAttributes(b []byte, attrs []attribute.KeyValue) []byte {
	start := len(b)
	for i := range attrs {
		if isPacked(attrs[i].Key) {
			b = append(b, attrs[i].Value.AsString()...)
		}
	}
	packed := b[start:]
	if len(packed) == 0 {
		return appendAttributes(b, spanAttributes, attrs)
	}
	for i := range attrs {
		if key := attrs[i].Key; !isPacked(key) && !holds(packed, key) {
			b = appendAttributes(b, spanAttributes, attrs[i:i+1])
		}
	}
	return b
}

func holds(packed []byte, key attribute.Key) bool {
	for len(packed) > 0 {
		pair, n := protowire.ConsumeBytes(packed[1:])
		if have, _ := protowire.ConsumeBytes(pair[1:]); string(have) == string(key) {
			return true
		}
		packed = packed[1+n:]
	}
	return false
}
