package broker

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
)

// The request codes that a Fault or Requests is most likely to name.
const (
	Send     = 10 // also stands for a batch send
	Pull     = 11
	SendBack = 36
	Route    = 105
)

const (
	reqQueryOffset      = 14
	reqUpdateOffset     = 15
	reqCreateTopic      = 17
	reqHeartbeat        = 34
	reqEndTransaction   = 37
	reqMembers          = 38
	reqCheckTransaction = 39
	reqMembersChanged   = 40
	reqLock             = 41
	reqUnlock           = 42
	reqSendBatch        = 320
	reqSendReply        = 324
	reqPushReply        = 326
)

const (
	resSuccess           = 0
	resSystemError       = 1
	resNotSupported      = 3
	resFlushDiskTimeout  = 10
	resFlushSlaveTimeout = 12
	resMessageIllegal    = 13
	resTopicNotExist     = 17
	resPullNotFound      = 19
	resPullOffsetMoved   = 21
	resInvalidParameter  = 29
)

const (
	flagResponse = 1
	maxFrameSize = 16 << 20
	// protocolVersion is above 4.1.0's, below which the client refuses to pull.
	protocolVersion = 500
)

// A command is one request or response. Its zero value is a bare success.
type command struct {
	Code    int               `json:"code"`
	Version int               `json:"version"`
	Opaque  int32             `json:"opaque"`
	Flag    int               `json:"flag"`
	Remark  string            `json:"remark,omitempty"`
	Fields  map[string]string `json:"extFields,omitempty"`
	body    []byte
}

func failure(code int, format string, args ...any) *command {
	return &command{Code: code, Remark: fmt.Sprintf(format, args...)}
}

func jsonAnswer(body any) *command {
	return &command{body: mustJSON(body)}
}

// int returns a numeric field, or 0 if there is none.
func (c *command) int(field string) int64 {
	n, _ := strconv.ParseInt(c.Fields[field], 10, 64)
	return n
}

// batchFields maps the short field names of a batch send to those of a single one.
var batchFields = map[string]string{
	"a": "producerGroup", "b": "topic", "c": "defaultTopic", "d": "defaultTopicQueueNums",
	"e": "queueId", "f": "sysFlag", "g": "bornTimestamp", "h": "flag", "i": "properties",
	"j": "reconsumeTimes", "k": "unitMode", "l": "maxReconsumeTimes", "m": "batch", "n": "bname",
}

// readCommand reads a frame: its size, its header's size, a JSON header and a body.
func readCommand(r io.Reader) (*command, error) {
	var sizes [8]byte
	if _, err := io.ReadFull(r, sizes[:]); err != nil {
		return nil, err
	}
	// Another header encoding sets the top byte of headerSize, and so is refused here too.
	size, headerSize := binary.BigEndian.Uint32(sizes[:]), binary.BigEndian.Uint32(sizes[4:])
	if size < 4 || size > maxFrameSize || headerSize > size-4 {
		return nil, errors.New("malformed frame")
	}
	frame := make([]byte, size-4)
	if _, err := io.ReadFull(r, frame); err != nil {
		return nil, err
	}
	c := &command{body: frame[headerSize:]}
	if err := json.Unmarshal(frame[:headerSize], c); err != nil {
		return nil, err
	}
	if c.Code == reqSendBatch {
		for short, long := range batchFields {
			if value, ok := c.Fields[short]; ok {
				c.Fields[long] = value
				delete(c.Fields, short)
			}
		}
	}
	return c, nil
}

func (c *command) appendTo(buf []byte) []byte {
	c.Version = protocolVersion
	header := mustJSON(c)
	buf = binary.BigEndian.AppendUint32(buf, uint32(4+len(header)+len(c.body)))
	buf = binary.BigEndian.AppendUint32(buf, uint32(len(header)))
	return append(append(buf, header...), c.body...)
}

// mustJSON encodes this package's own values, none of which can fail.
func mustJSON(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}

func decimal[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }
