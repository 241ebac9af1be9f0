//go:build real

package e2e

import (
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
)

// A receipt is what the example prints for an order when it exports its spans.
type receipt struct{ messageID, traceID string }

func realCluster(t *testing.T) *cluster.Cluster {
	t.Helper()
	cluster := cluster.New(t)
	require.Nil(t, cluster.Fake, "run this test under scripts/with-rocketmq")
	return cluster
}

// runExample runs the example on the real cluster, and returns its receipts by order id.
func runExample(t *testing.T, env ...string) map[string]receipt {
	t.Helper()
	realCluster(t)
	out := shell{dir: filepath.Join(checkout, "example"), env: env}.run(t, "go", "run", ".")

	receipts := map[string]receipt{}
	for _, match := range regexp.MustCompile(`(?m)^(\S+)  message (\w+)  trace (\w+)$`).FindAllStringSubmatch(out, -1) {
		receipts[match[1]] = receipt{messageID: match[2], traceID: match[3]}
	}
	require.Len(t, receipts, 4, out)
	return receipts
}
