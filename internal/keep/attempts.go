package keep

import (
	"context"
	"math/bits"
)

const firstAttempts = 32

// IsTracedAttempt holds for the first 32 attempts, and then for four each time that
// their number doubles. An orderly consumer retries with no pause, so one message
// could make more spans than a back end can open.
func IsTracedAttempt(reconsumed int32) bool {
	n := uint32(reconsumed)
	return reconsumed < firstAttempts || bits.Len32(n)-bits.TrailingZeros32(n) <= 3
}

type thinnedKey struct{}

// WithThinned marks the context of an attempt that is not traced, so that Start's
// sampler drops the spans under it too.
func WithThinned(ctx context.Context) context.Context {
	return context.WithValue(ctx, thinnedKey{}, true)
}

// IsThinned reports whether ctx has that mark.
func IsThinned(ctx context.Context) bool { return ctx.Value(thinnedKey{}) != nil }
