package guide

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestThePagesShowThisModulesCode(t *testing.T) {
	unindented := func(code string) string { return regexp.MustCompile(`(?m)^\t+`).ReplaceAllString("\n"+code, "") }
	var code strings.Builder
	for _, source := range read(t, "*.go") {
		code.WriteString(unindented(source))
	}
	for path, page := range read(t, "../docs/*.md", "../docs/guides/*.md") {
		for _, block := range codeBlocks(page, "go") {
			assert.True(t, strings.Contains(code.String(), unindented(block)), "%s shows code that this module lacks:\n%s", path, block)
		}
	}
}

func TestBothReadmesShowTheSameCode(t *testing.T) {
	const english, chinese = "../README.md", "../README.zh-CN.md"
	pages := read(t, english, chinese)
	require.NotEmpty(t, codeBlocks(pages[english], `\w+`))
	assert.Equal(t, codeBlocks(pages[english], `\w+`), codeBlocks(pages[chinese], `\w+`))
}

// Undoing the page's diff must leave a service that compiles without the library.
func TestTheFirstGuideShowsTheWholeChange(t *testing.T) {
	const page = "../docs/guides/existing-service.md"
	diffs := codeBlocks(read(t, page)[page], "diff")
	require.Len(t, diffs, 2) // the first is the upgrade, which a test in e2e follows

	sources := read(t, "shop/*.go")
	for _, hunk := range regexp.MustCompile(`(?m)^@@.*\n`).Split(diffs[1], -1)[1:] {
		before, after, places := side(hunk, '+'), side(hunk, '-'), 0
		for path, source := range sources {
			places += strings.Count(source, after)
			sources[path] = strings.Replace(source, after, before, 1)
		}
		require.Equal(t, 1, places, "the service must have this exactly once:\n%s", after)
	}

	dir, replaced := t.TempDir(), map[string]string{}
	for path, source := range sources {
		require.NotContains(t, source, "rocketmq-otel", path)
		replaced[path] = filepath.Join(dir, filepath.Base(path))
		require.NoError(t, os.WriteFile(replaced[path], []byte(source), 0o600))
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": replaced})
	require.NoError(t, err)
	overlayPath := filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(overlayPath, overlay, 0o600))
	out, err := exec.CommandContext(t.Context(), "go", "build", "-overlay", overlayPath, "-o", dir, "./shop").CombinedOutput()
	require.NoError(t, err, "%s", out)
}

// side returns a hunk's code without the lines that have the other side's mark.
func side(hunk string, other byte) (code string) {
	for line := range strings.Lines(hunk) {
		if line[0] != other {
			code += line[1:]
		}
	}
	return code
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	link, heading := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`), regexp.MustCompile(`(?m)^#+ (.+)$`)
	for path, page := range read(t, "../*.md", "../docs/*.md", "../docs/guides/*.md") {
		for _, match := range link.FindAllStringSubmatch(page, -1) {
			target := path
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			if _, err := os.Stat(target); !assert.NoError(t, err, path) || match[2] == "" {
				continue
			}
			var anchors []string
			for _, title := range heading.FindAllStringSubmatch(read(t, target)[target], -1) {
				words := regexp.MustCompile(`[^\pL\d_ -]`).ReplaceAllString(strings.ToLower(title[1]), "")
				anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
			}
			assert.Contains(t, anchors, match[2], "%s links to %s", path, target)
		}
	}
}

// read returns the contents of the files, by path. Each pattern must match one at least.
func read(t *testing.T, patterns ...string) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, pattern := range patterns {
		paths, err := filepath.Glob(pattern)
		require.NoError(t, err)
		require.NotEmpty(t, paths, pattern)
		for _, path := range paths {
			content, err := os.ReadFile(path)
			require.NoError(t, err)
			files[path] = string(content)
		}
	}
	return files
}

func codeBlocks(page, language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```$").FindAllStringSubmatch(page, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}
