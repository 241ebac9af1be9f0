//go:build real

package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/mod/zip"
)

func TestInstallFromClone(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("needs git")
	}
	origin := shell{dir: t.TempDir(), env: []string{"GIT_CONFIG_GLOBAL=" + os.DevNull}}
	require.NoError(t, zip.Unzip(origin.dir, release, zipWorkingTree(t, t.TempDir())))
	// In a git worktree, .git is a file and gets zipped. It would send our commit to the developer's branch.
	require.NoError(t, os.RemoveAll(filepath.Join(origin.dir, ".git")))
	origin.run(t, "git", "init")
	origin.run(t, "git", "add", ".")
	origin.run(t, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Working tree")

	// Go keeps no copy of a replaced module, so this can share the user's module cache.
	app := newApp(t)
	app.run(t, "git", "clone", fileURL(origin.dir), "../rocketmq-otel")
	app.run(t, "go", "mod", "edit", "-require="+release.Path+"@v0.0.0", "-replace="+release.Path+"=../rocketmq-otel")
	app.run(t, "go", "mod", "tidy")

	requireTracesAMessage(t, app)
}

func TestInstallFromFileProxy(t *testing.T) {
	proxy := t.TempDir()
	versions := filepath.Join(proxy, release.Path, "@v")
	require.NoError(t, os.MkdirAll(versions, 0o750))
	zipWorkingTree(t, versions)
	writeFile(t, filepath.Join(versions, "list"), release.Version+"\n")
	writeFile(t, filepath.Join(versions, release.Version+".info"), `{"Version":"`+release.Version+`"}`)
	writeFile(t, filepath.Join(versions, release.Version+".mod"), readFile(t, filepath.Join(repoRoot, "go.mod")))

	// A module cache of its own keeps this made-up release out of the user's.
	// The user's cache serves the dependencies, whose sums Go checked on the way in.
	app := newApp(t)
	downloads := filepath.Join(app.run(t, "go", "env", "GOMODCACHE"), "cache", "download")
	app.env = append(app.env,
		"GOPROXY="+fileURL(proxy)+","+fileURL(downloads)+","+app.run(t, "go", "env", "GOPROXY"),
		"GOMODCACHE="+t.TempDir(),
		"GOFLAGS=-modcacherw",
		"GOSUMDB=off",
	)
	app.run(t, "go", "get", release.String())
	app.run(t, "go", "mod", "tidy")

	requireTracesAMessage(t, app)
}

// zipWorkingTree writes the library's module zip into dir, and returns its path.
func zipWorkingTree(t *testing.T, dir string) string {
	t.Helper()
	var archive bytes.Buffer
	require.NoError(t, zip.CreateFromDir(&archive, release, repoRoot))
	path := filepath.Join(dir, release.Version+".zip")
	writeFile(t, path, archive.String())
	return path
}

func fileURL(path string) string {
	return "file:///" + strings.TrimPrefix(filepath.ToSlash(path), "/")
}

// newApp makes a module outside the checkout that holds the README's program.
func newApp(t *testing.T) shell {
	t.Helper()
	app := shell{dir: filepath.Join(t.TempDir(), "app"), env: []string{"GOWORK=off"}}
	require.NoError(t, os.Mkdir(app.dir, 0o750))
	writeFile(t, filepath.Join(app.dir, "main.go"), readmeProgram(t))
	app.run(t, "go", "mod", "init", "example.com/app")
	return app
}
