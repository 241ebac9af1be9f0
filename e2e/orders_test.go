//go:build real

package e2e

import (
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
)

// An order holds the ids that the example prints when it exports its spans.
type order struct{ messageID, traceID string }

func realCluster(t *testing.T) *cluster.Cluster {
	t.Helper()
	cluster := cluster.New(t)
	require.Nil(t, cluster.Fake, "run this test under scripts/with-rocketmq")
	return cluster
}

// runExample runs the example on the real cluster, and returns its orders by key.
func runExample(t *testing.T, env ...string) map[string]order {
	t.Helper()
	realCluster(t)
	out := shell{dir: filepath.Join(repoRoot, "example"), env: env}.run(t, "go", "run", ".")

	orders := map[string]order{}
	for _, match := range regexp.MustCompile(`(?m)^(\S+)  message (\w+)  trace (\w+)$`).FindAllStringSubmatch(out, -1) {
		orders[match[1]] = order{messageID: match[2], traceID: match[3]}
	}
	require.Len(t, orders, 4, out)
	return orders
}
