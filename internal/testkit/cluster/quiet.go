package cluster

import (
	"os"
	"path/filepath"
	_ "unsafe" // for go:linkname

	_ "github.com/apache/rocketmq-client-go/v2/consumer" // sets offsetDir before our init does
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

// offsetDir is where broadcast consumers keep their offsets. The client reads it
// from the environment while it initialises, too early for a test to set it there.
//
//go:linkname offsetDir github.com/apache/rocketmq-client-go/v2/consumer._LocalOffsetStorePath
var offsetDir string

// init keeps the client out of the test's output and the user's home folder,
// unless the client's own variables ask for something else.
func init() {
	if os.Getenv("ROCKETMQ_GO_LOG_LEVEL") == "" {
		rlog.SetLogLevel("fatal")
	}
	if os.Getenv("rocketmq.client.localOffsetStoreDir") == "" {
		offsetDir = filepath.Join(os.TempDir(), "rocketmq-otel-test-offsets")
	}
}
