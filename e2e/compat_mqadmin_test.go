//go:build real

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMqadminReadsOldRecords(t *testing.T) { eachRelease(t, testMqadminReadsOldRecords) }

func testMqadminReadsOldRecords(t *testing.T, fixtures string) {
	old, c := readFixture[storedOrder](t, fixtures, "order.json"), realCluster(t)
	c.Topic(t) // returns once a new broker has told the name server of its topics
	p := startProducer(t, c)
	for _, m := range old.TraceMessages {
		send(t.Context(), t, p, m.on(traceTopic))
	}
	// The broker indexes a message a moment after it has stored it.
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		printed := c.Admin(t, "queryMsgTraceById", "-i", old.Message.Properties["UNIQ_KEY"])
		assert.Regexp(collect, `(?s)Pub +checkout [^\n]*success.*Sub +points [^\n]*success`, printed)
	}, waitLimit, pollInterval)
}
