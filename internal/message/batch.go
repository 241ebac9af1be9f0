package message

import (
	"encoding/binary"
	"maps"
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
	msg.WithProperties(maps.Clone(p.Properties))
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
		properties := Properties{}
		for pair := range strings.SplitSeq(encoded, "\x02") {
			if key, value, ok := strings.Cut(pair, "\x01"); ok {
				properties[key] = value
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
	start := len(b)
	b = append(b, make([]byte, flagAt)...)
	b = binary.BigEndian.AppendUint32(b, uint32(p.Flag))
	b = binary.BigEndian.AppendUint32(b, uint32(len(p.Body)))
	b = append(append(b, p.Body...), 0, 0)
	properties := len(b)
	for key, value := range p.Properties {
		b = append(append(b, key...), 1)
		b = append(append(b, value...), 2)
	}
	binary.BigEndian.PutUint16(b[properties-2:], uint16(len(b)-properties))
	binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start))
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
		return current
	}
	var body []byte
	for i, part := range parts {
		for _, c := range before[i].Properties.changesTo(after[i].Properties) {
			part.Properties.set(c.key, c.after)
		}
		body = part.AppendTo(body)
	}
	return body
}
