package e2e

import (
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

// codeBlocks returns a page's fenced blocks in one language. There must be one at least.
func codeBlocks(t *testing.T, page, language string) []string {
	t.Helper()
	fence := regexp.MustCompile("(?ms)^```" + language + "\n(.*?)^```$")
	var blocks []string
	for _, match := range fence.FindAllStringSubmatch(readFile(t, filepath.Join(repoRoot, page)), -1) {
		blocks = append(blocks, match[1])
	}
	require.NotEmpty(t, blocks, "%s has no %s block", page, language)
	return blocks
}
