package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
)

// TestRecord writes the fixtures. README.md says where to run it.
func TestRecord(t *testing.T) {
	fixtures := filepath.Join("testdata", "v"+hooks.Version)
	require.NoError(t, os.MkdirAll(fixtures, 0o750))
	write := func(name, text string) { writeFile(t, filepath.Join(fixtures, name), text+"\n") }
	writeJSON := func(name string, value any) {
		text, err := json.MarshalIndent(value, "", "  ")
		require.NoError(t, err)
		write(name, string(text))
	}
	write("api.txt", strings.Join(publicAPI(t), "\n"))
	writeJSON("order.json", storeOrder(t))

	exported := exportEveryName(t)
	nameServer := startPrices(t, 6).NameServers[0]
	push, ip, instance := newBroadcastConsumer(t, nameServer)
	subscribe(t, push, "prices", consumer.ConsumeSuccess)
	time.Sleep(20 * time.Second) // the client first saves its offsets after 10 s
	write("telemetry.txt", strings.Join(exported(), "\n"))
	file := offsetsFile(ip + "@" + instance)
	writeJSON("offsets.json", storedOffsets{NameServer: nameServer, Folder: ip + "@" + instance, File: readFile(t, file)})
	t.Cleanup(func() { _ = os.RemoveAll(filepath.Dir(file)) })
}
