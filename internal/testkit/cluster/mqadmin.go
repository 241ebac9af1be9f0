package cluster

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Admin runs the real mqadmin against c, as in Admin(t, "topicList"), and returns
// its output and error streams together. It skips the test when c is embedded.
// Check the output: mqadmin prints most failures and still exits with 0.
func (c *Cluster) Admin(t testing.TB, args ...string) string {
	t.Helper()
	if c.Fake != nil {
		t.Skip("mqadmin needs real RocketMQ; run the tests under scripts/with-rocketmq")
	}
	home := mustEnv(t, "ROCKETMQ_HOME")
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1",
		"-Drocketmq.home.dir="+home, "-Duser.home="+home,
		"-Drocketmq.namesrv.addr="+strings.Join(c.NameServers, ";"),
		"-cp", filepath.Join(mustEnv(t, "ROCKETMQ_LIB"), "*"),
		"org.apache.rocketmq.tools.command.MQAdminStartup")
	cmd.Args = append(cmd.Args, args...)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "mqadmin %s:\n%s", strings.Join(args, " "), output)
	return string(output)
}
