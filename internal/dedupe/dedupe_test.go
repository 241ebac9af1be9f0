package dedupe_test

import (
	"crypto/rand"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rocketmqotel/rocketmq-otel/internal/dedupe"
)

func TestTheWindow(t *testing.T) {
	scope := dedupe.Key(0).With(rand.Text())
	first := scope.With("first")
	assert.False(t, dedupe.Contains(first))
	assert.False(t, dedupe.Add(first), "looking does not remember")
	for i := range 2 * dedupe.Window {
		if i == dedupe.Window-1 {
			assert.True(t, dedupe.Contains(first), "it is among the latest")
		}
		if dedupe.Add(scope.With(strconv.Itoa(i))) {
			require.Fail(t, "a new message was taken for an old one")
		}
	}
	assert.False(t, dedupe.Contains(first), "memory is fixed")
}

func TestScopesDoNotMix(t *testing.T) {
	var root dedupe.Key
	assert.NotEqual(t, root.With("a").With("b"), root.With("b").With("a"))
	assert.NotEqual(t, root.With("ab").With(""), root.With("a").With("b"))
}
