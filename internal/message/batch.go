package message

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// In a batch's body, each message is its total size, a magic number, a checksum,
// its flag and its body's size (4 bytes each), its body, its properties' size (2)
// and those.
const (
	flagAt, bodySizeAt, bodyAt = 12, 16, 20
	framing                    = bodyAt + 2
)

// MaxBatchBytes is a broker's default limit for the body of a batch.
const MaxBatchBytes = 4 << 20

// A Part is one message of a batch.
type Part struct {
	Flag       int32
	Body       []byte
	Properties Properties
}

// Size is the bytes that the part takes in a batch.
func (p *Part) Size() int { return framing + len(p.Body) + p.Properties.Size() }

// Message returns the part as a message, to show to the user's functions.
func (p *Part) Message(topic string) *primitive.Message {
	msg := &primitive.Message{Topic: topic, Flag: p.Flag, Body: p.Body}
	msg.WithProperties(p.Properties.toMap())
	return msg
}

// DecodeBatch returns the messages in body, whose bytes they share, or nothing
// if it is malformed.
func DecodeBatch(body []byte) (parts []Part) {
	for len(body) > 0 {
		if len(body) < framing {
			return nil
		}
		total := uint64(binary.BigEndian.Uint32(body))
		end := bodyAt + uint64(binary.BigEndian.Uint32(body[bodySizeAt:]))
		if total > uint64(len(body)) || end+2 > total || end+2+uint64(binary.BigEndian.Uint16(body[end:])) != total {
			return nil
		}
		encoded := string(body[end+2 : total])
		properties := make(Properties, 0, strings.Count(encoded, "\x02"))
		for pair := range strings.SplitSeq(encoded, "\x02") {
			if key, value, ok := strings.Cut(pair, "\x01"); ok {
				properties = append(properties, Property{key, value})
			}
		}
		if parts == nil { // a guess that the others are of the same size
			parts = make([]Part, 0, min(uint64(len(body))/total+1, 1024))
		}
		parts = append(parts, Part{int32(binary.BigEndian.Uint32(body[flagAt:])), body[bodyAt:end:end], properties})
		body = body[total:]
	}
	return parts
}

// AppendTo appends the part to a batch's body. It copies each byte once, where
// the client's encoder copies it three times or more.
func (p *Part) AppendTo(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(slices.Grow(b, p.Size()), uint32(p.Size()))
	b = append(b, make([]byte, flagAt-4)...)
	b = binary.BigEndian.AppendUint32(b, uint32(p.Flag))
	b = binary.BigEndian.AppendUint32(b, uint32(len(p.Body)))
	b = binary.BigEndian.AppendUint16(append(b, p.Body...), uint16(p.Properties.Size()))
	for _, property := range p.Properties {
		b = append(append(b, property.Key...), 1)
		b = append(append(b, property.Value...), 2)
	}
	return b
}

// RebaseBatch returns ours, which is seen with our properties added. If an
// interceptor has since made current of seen, it adds them to that instead.
func RebaseBatch(ours, seen, current []byte) []byte {
	if sameBytes(seen, current) {
		return ours
	}
	before, after, parts := DecodeBatch(seen), DecodeBatch(ours), DecodeBatch(current)
	if len(parts) != len(before) || len(current)+len(ours)-len(seen) > MaxBatchBytes {
		return nil
	}
	var body []byte
	for i, part := range parts {
		m := part.Properties.toMap()
		for _, c := range before[i].Properties.changesTo(after[i].Properties.toMap()) {
			c.applyTo(m)
		}
		part.Properties = Properties(nil).appendMap(m)
		body = part.AppendTo(body)
	}
	return body
}
