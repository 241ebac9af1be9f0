package message

import (
	"hash/crc32"
	"net/url"
	"strconv"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// KeyMark is the property that marks what we left on a user's message. It reaches
// the broker, so it is a stored format. Its value is entries that spaces separate:
//
//	KEY=SUM:OLD  we gave that property a value with this checksum; OLD, escaped, was the user's
//	!broker=SUM  the mark was made after the delivery whose properties have this checksum
//	!outbox      the user has injected a context since that delivery
//	!map=ID      the message has a map of ours; see [userMap]
//
// Only a send reads it, and it ignores one that has been through a broker since.
const KeyMark = "OTEL_SENT"

// A mark is all that a KeyMark says, but for the changes.
type mark struct {
	delivery string // the checksum of what a broker added, or empty
	outbox   bool
	mapID    string
}

func checksum(value string) string {
	return strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(value))), 36)
}

// delivery sums up what a message gains in a pull, a consume, a check-back or as a reply.
func (p Properties) delivery() string {
	gained := p[primitive.PropertyMaxOffset] + p[primitive.PropertyConsumeStartTime] +
		p[primitive.PropertyTranscationCheckTimes] + p[primitive.PropertyReplyMessageArriveTime]
	if gained == "" {
		return ""
	}
	return checksum(gained)
}

func (m mark) encode(changes []change) string {
	entries := make([]string, 0, 4)
	for _, c := range changes {
		entries = append(entries, url.QueryEscape(c.key)+"="+checksum(c.after)+":"+url.QueryEscape(c.before))
	}
	if m.outbox {
		entries = append(entries, "!outbox")
	}
	if m.mapID != "" {
		entries = append(entries, "!map="+m.mapID)
	}
	if len(entries) > 0 && m.delivery != "" {
		entries = append(entries, "!broker="+m.delivery)
	}
	return strings.Join(entries, " ")
}

// unmark takes our mark and our context out of p, and puts the user's back.
func (p Properties) unmark() (m mark) {
	var changes []change
	for entry := range strings.FieldsSeq(p[KeyMark]) {
		switch key, value, _ := strings.Cut(entry, "="); key {
		case "!broker":
			m.delivery = value
		case "!outbox":
			m.outbox = true
		case "!map":
			m.mapID = value
		default:
			sum, old, _ := strings.Cut(value, ":")
			key, _ = url.QueryUnescape(key) // a bad one is empty, and so matches nothing
			if old, _ = url.QueryUnescape(old); sum == checksum(p[key]) && key != "" && Legal(key, old) {
				changes = append(changes, change{key, old, p[key]})
			}
		}
	}
	delete(p, KeyMark)
	if delivery := p.delivery(); delivery != m.delivery {
		return mark{delivery: delivery}
	}
	p.undo(changes)
	return m
}
