//go:build real

package e2e

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// freeAddrs returns n different loopback addresses on which nothing listens.
func freeAddrs(t *testing.T, n int) []string {
	t.Helper()
	addrs := make([]string, n)
	for i := range addrs {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer listener.Close()
		addrs[i] = listener.Addr().String()
	}
	return addrs
}

// toolPath builds one of tools/ unless it is cached.
func toolPath(t *testing.T, name string) string {
	t.Helper()
	return shell{}.run(t, filepath.Join(repoRoot, "scripts", "tool"), name)
}

// serve runs a server until the test ends, and shows its output if the test fails.
func (s shell) serve(t *testing.T, name string, args ...string) {
	t.Helper()
	cmd := s.command(t, name, args...)
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // always "killed"
		if t.Failed() {
			t.Logf("%s printed:\n%s", filepath.Base(name), &output)
		}
	})
}

// A jsonAPI is the base URL of a server that answers in JSON.
type jsonAPI string

func (a jsonAPI) get(t require.TestingT, path string, query url.Values, answer any) {
	response, err := http.Get(string(a) + path + "?" + query.Encode())
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode, "%s: %s", path, body)
	if answer != nil {
		require.NoError(t, json.Unmarshal(body, answer))
	}
}

func (a jsonAPI) await(t *testing.T, path string) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { a.get(c, path, nil, nil) }, waitLimit, pollInterval)
}
