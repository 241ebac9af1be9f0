package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/mod/module"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/cluster"
)

var release = module.Version{Path: "github.com/rocketmqotel/rocketmq-otel", Version: "v" + hooks.Version}

// The program is built and run below, so this shows that the excerpts compile too.
func TestTheReadmesExcerptsAreFromItsProgram(t *testing.T) {
	program := readmeProgram(t)
	for line := range strings.Lines(strings.Join(codeBlocks(t, "README.md", "go"), "")) {
		assert.Contains(t, program, strings.TrimSpace(line))
	}
}

func readmeProgram(t *testing.T) string {
	t.Helper()
	blocks := codeBlocks(t, "README.md", "go")
	i := slices.IndexFunc(blocks, func(b string) bool { return strings.HasPrefix(b, "package main") })
	require.NotEqual(t, -1, i, "README.md has no block that starts with package main")
	return blocks[i]
}

func requireTracesAMessage(t *testing.T, app shell) {
	t.Helper()
	// With -trimpath the build cache holds from one temporary folder to the next.
	binary := filepath.Join(t.TempDir(), "app.exe")
	app.run(t, "go", "build", "-trimpath", "-o", binary, ".")

	cluster := cluster.Embedded(t)
	cluster.CreateTopic(t, "orders", 1)
	otlp := startCollector(t)
	app.env = append(app.env, "ROCKETMQ_NAMESRV="+cluster.NameServers[0], "OTEL_EXPORTER_OTLP_ENDPOINT="+otlp.GRPCURL())

	cmd := app.command(t, binary)
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	require.NoError(t, cmd.Start())
	defer time.AfterFunc(waitLimit, func() { _ = cmd.Process.Kill() }).Stop()
	require.NoError(t, cmd.Wait(), "%s", &output)

	send, process := requireSendAndProcess(t, otlp, "orders")
	assert.Equal(t, "send orders", send.GetName())
	assert.Equal(t, "process orders", process.GetName())
	assert.Equal(t, "points", process.Attr("messaging.consumer.group.name"))
}
