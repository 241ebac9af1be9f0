//go:build real

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
)

// The guide's command asks the module proxy for the latest releases, so this needs the network.
func TestTheFirstGuideUpgradesAnOlderService(t *testing.T) {
	const page = "docs/guides/existing-service.md"
	c := cluster.Embedded(t)
	c.CreateTopic(t, "orders", 1)
	app := shell{dir: t.TempDir(), env: []string{"GOWORK=off", "ROCKETMQ_NAMESRV=" + c.NameServers[0], "ROCKETMQ_GO_LOG_LEVEL=fatal"}}
	require.NoError(t, os.CopyFS(app.dir, os.DirFS("testdata/older-service")))
	edit := func(before, after string) {
		source := readFile(t, filepath.Join(app.dir, "main.go"))
		require.Contains(t, source, before)
		writeFile(t, filepath.Join(app.dir, "main.go"), strings.Replace(source, before, after, 1))
	}

	app.run(t, "sh", "-c", codeBlocks(t, page, "sh")[0])
	change := regexp.MustCompile(`(?m)^-\s*(.*)\n\+\s*(.*)`).FindStringSubmatch(codeBlocks(t, page, "diff")[0])
	edit(change[1], change[2])

	edit(`"go.uber.org/zap"`, `"go.uber.org/zap"; "`+release.Path+`/hooks"`)
	edit("rocketmq.NewProducer(", "rocketmq.NewProducer(hooks.New().ProducerOption(), ")
	library, err := filepath.Abs(repoRoot)
	require.NoError(t, err)
	app.run(t, "go", "mod", "edit", "-require="+release.Path+"@v0.0.0", "-replace="+release.Path+"="+library)
	app.run(t, "go", "mod", "tidy")

	type printed struct { // a span or a log record
		Name, TraceID       string
		SpanContext, Parent struct{ TraceID, SpanID string }
	}
	output, byName := app.run(t, "go", "run", "-trimpath", "."), map[string]printed{}
	for line := range strings.Lines(output) {
		var p printed
		require.NoError(t, json.Unmarshal([]byte(line), &p), line)
		assert.Regexp(t, `"service\.name"[^}]*"orders"`, line)
		byName[p.Name] = p
	}
	require.Len(t, byName, 3, output)
	assert.Equal(t, byName["checkout"].SpanContext, byName["send orders"].Parent)
	assert.Equal(t, byName["checkout"].SpanContext.TraceID, byName[""].TraceID, "the log record's")
}
