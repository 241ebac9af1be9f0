package message_test

import (
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/message"
)

func clientBatch() []byte {
	tagged := primitive.NewMessage("t", []byte("one")).WithTag("a\x01b")
	tagged.Flag = -7
	return producer.MarshalMessageBatch(tagged, primitive.NewMessage("t", nil))
}

func encode(parts []message.Part) (body []byte) {
	for _, p := range parts {
		body = p.AppendTo(body)
	}
	return body
}

func TestTheClientsBatchIsWrittenBackAsItWas(t *testing.T) {
	parts := message.DecodeBatch(clientBatch())
	require.Len(t, parts, 2)
	assert.Equal(t, "a\x01b", parts[0].Message("t").GetTags())
	assert.Equal(t, clientBatch(), encode(parts))
}

func FuzzDecode(f *testing.F) {
	whole := clientBatch()
	f.Add(whole)
	f.Add(whole[:len(whole)-1])
	f.Add(append([]byte{0xff, 0xff, 0xff, 0xff}, whole[4:]...))
	f.Add(make([]byte, 44))
	f.Fuzz(func(t *testing.T, body []byte) {
		parts := message.DecodeBatch(body)
		encoded := encode(parts)
		again := message.DecodeBatch(encoded)
		require.Len(t, again, len(parts))
		size := 0
		for i, p := range parts {
			require.Equal(t, p, again[i])
			size += p.Size()
		}
		require.Len(t, encoded, size)
	})
}

func TestIDsKeepTheClientsLayoutAndNeverRepeat(t *testing.T) {
	// The client's time is whole seconds since the month began.
	millis := func(id string) time.Duration {
		n, err := strconv.ParseInt(id[20:28], 16, 64)
		require.NoError(t, err)
		return time.Duration(n) * time.Millisecond
	}
	before, ours, after := primitive.CreateUniqID(), message.NewID(), primitive.CreateUniqID()
	assert.Regexp(t, "^"+before[:12]+"[0-9A-F]{20}$", ours)
	assert.NotEqual(t, before[12:20], ours[12:20])
	assert.GreaterOrEqual(t, millis(ours), millis(before))
	assert.Less(t, millis(ours), millis(after)+time.Second)

	ids := map[string]bool{}
	for range 200_000 {
		ids[message.NewID()] = true
	}
	assert.Equal(t, 200_000, len(ids))
}

// A copy is made field by field, so it would lose one that the client adds.
func TestAMessageHasOnlyTheFieldsThatACopyTakes(t *testing.T) {
	var names []string
	for field := range reflect.TypeFor[primitive.Message]().Fields() {
		names = append(names, field.Name)
	}
	assert.Equal(t, []string{"Topic", "Body", "CompressedBody", "Flag", "TransactionId", "Batch", "Compress", "Queue", "properties", "mutex"}, names)
}
