package e2e

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// repoRoot is the root of the repository.
const repoRoot = ".."

// A shell runs commands in one folder, with some variables added.
type shell struct {
	dir string
	env []string
}

// command is killed when the test ends. It inherits no OTEL_* variable, so a
// developer's own collector gets nothing.
func (s shell) command(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir = s.dir
	inherited := slices.DeleteFunc(cmd.Environ(), func(v string) bool {
		// In a git hook, the GIT_* paths would point our git at the developer's repository.
		return strings.HasPrefix(v, "OTEL_") || strings.HasPrefix(v, "GIT_DIR=") || strings.HasPrefix(v, "GIT_INDEX_FILE=")
	})
	cmd.Env = slices.Concat(inherited, s.env)
	return cmd
}

// run returns the standard output of a command that must succeed.
func (s shell) run(t *testing.T, name string, args ...string) string {
	t.Helper()
	cmd := s.command(t, name, args...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, out, &stderr)
	return strings.TrimSpace(string(out))
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}
