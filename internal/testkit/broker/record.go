package broker

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"net/netip"
	"strings"
)

// Bits of a record's sysFlag.
const (
	sysCompressed = 1
	sysHalf       = 4
	sysCommit     = 8
	sysRollback   = sysHalf | sysCommit
)

// A record is a message as the broker keeps it. Once stored, it never changes:
// a retry, a commit or a delayed delivery stores a copy.
type record struct {
	topic          string
	queueID        int64
	body           []byte
	properties     properties
	header         map[string]string // the fields of the send that brought it
	flag           int64
	sysFlag        int64
	reconsumeTimes int64
	bornAt         int64
	bornHost       netip.AddrPort

	// Set when it is stored.
	storedAt    int64
	logOffset   int64
	queueOffset int64
}

func newRecord(c *conn, req *command) *record {
	return &record{
		topic:          req.Fields["topic"],
		queueID:        req.int("queueId"),
		body:           req.body,
		properties:     parseProperties(req.Fields["properties"]),
		header:         req.Fields,
		flag:           req.int("flag"),
		sysFlag:        req.int("sysFlag"),
		reconsumeTimes: req.int("reconsumeTimes"),
		bornAt:         req.int("bornTimestamp"),
		bornHost:       c.addr,
	}
}

func (r *record) clone() *record {
	c := *r
	c.properties = maps.Clone(r.properties)
	return &c
}

// appendRecord encodes r in the commit log's layout, which pulls and check-backs carry.
func (b *Broker) appendRecord(buf []byte, r *record) []byte {
	const magic = 0xdaa320a7
	be, start := binary.BigEndian, len(buf)
	buf = be.AppendUint32(buf, 0) // the size, once it is known
	buf = be.AppendUint32(buf, magic)
	buf = be.AppendUint32(buf, crc32.ChecksumIEEE(r.body)&math.MaxInt32)
	buf = be.AppendUint32(buf, uint32(r.queueID))
	buf = be.AppendUint32(buf, uint32(r.flag))
	buf = be.AppendUint64(buf, uint64(r.queueOffset))
	buf = be.AppendUint64(buf, uint64(r.logOffset))
	buf = be.AppendUint32(buf, uint32(r.sysFlag))
	buf = appendHost(be.AppendUint64(buf, uint64(r.bornAt)), r.bornHost)
	buf = appendHost(be.AppendUint64(buf, uint64(r.storedAt)), b.addr)
	buf = be.AppendUint32(buf, uint32(r.reconsumeTimes))
	buf = be.AppendUint64(buf, 0) // the half message's offset, which the client does not use
	buf = append(be.AppendUint32(buf, uint32(len(r.body))), r.body...)
	buf = append(append(buf, byte(len(r.topic))), r.topic...)
	buf = r.properties.appendTo(be.AppendUint16(buf, uint16(r.properties.size())))
	be.PutUint32(buf[start:], uint32(len(buf)-start))
	return buf
}

func (b *Broker) offsetID(r *record) string {
	return fmt.Sprintf("%X%016X", appendHost(nil, b.addr), r.logOffset)
}

func appendHost(buf []byte, host netip.AddrPort) []byte {
	ip := host.Addr().As4()
	return binary.BigEndian.AppendUint32(append(buf, ip[:]...), uint32(host.Port()))
}

type properties map[string]string

func parseProperties(s string) properties {
	p := properties{}
	for pair := range strings.SplitSeq(s, "\x02") {
		if key, value, _ := strings.Cut(pair, "\x01"); key != "" && value != "" {
			p[key] = value
		}
	}
	return p
}

func (p properties) appendTo(buf []byte) []byte {
	for key, value := range p {
		buf = append(append(buf, key...), 1)
		buf = append(append(buf, value...), 2)
	}
	return buf
}

func (p properties) size() int {
	n := 0
	for key, value := range p {
		n += len(key) + len(value) + 2
	}
	return n
}

func (p properties) remove(keys ...string) {
	for _, key := range keys {
		delete(p, key)
	}
}

func (p properties) setIfAbsent(key, value string) {
	if p[key] == "" {
		p[key] = value
	}
}
