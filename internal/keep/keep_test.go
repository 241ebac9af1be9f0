package keep_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"

	"github.com/rocketmqotel/rocketmq-otel/internal/keep"
	"github.com/rocketmqotel/rocketmq-otel/internal/operation"
)

func allowedOf100(l *keep.Limit, like keep.Event) (allowed int) {
	for range 100 {
		event := like
		first := l.Allow(&event, operation.KeptFailure)
		if first && l.Allow(&event, operation.KeptFailure) { // the second span is free
			allowed++
		}
	}
	return allowed
}

func TestRetriesLeaveTokensForTheLastWord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := keep.NewLimit(2)
		assert.Equal(t, 20, allowedOf100(l, keep.Event{}))
		assert.Equal(t, 20, allowedOf100(l, keep.Event{Final: true}))
		time.Sleep(3 * time.Second)
		assert.Equal(t, 6, allowedOf100(l, keep.Event{Final: true}))
		assert.Zero(t, allowedOf100(l, keep.Event{}))
	})
}

func TestNoLimitWithoutAPositiveRate(t *testing.T) {
	for _, perSecond := range []float64{0, -1, math.NaN()} {
		assert.Nil(t, keep.NewLimit(perSecond))
	}
}

func TestAFailureUnderAThinnedAttemptIsNoEvidence(t *testing.T) {
	op := &operation.Operation{Template: new(operation.Template), Outcome: operation.Outcome{Failure: operation.Failure{Type: "timeout"}}}
	assert.Equal(t, operation.KeptFailure, keep.Reason(t.Context(), op))
	assert.Empty(t, keep.Reason(keep.WithThinned(t.Context()), op))
}

func TestAttemptsThinOut(t *testing.T) {
	var traced []int32
	for attempt := int32(30); attempt <= 130; attempt++ {
		if keep.IsTracedAttempt(attempt) {
			traced = append(traced, attempt)
		}
	}
	assert.Equal(t, []int32{30, 31, 32, 40, 48, 56, 64, 80, 96, 112, 128}, traced)
}

func TestOnlyTheThresholdIsErased(t *testing.T) {
	for state, want := range map[string]string{
		"": "", "ot=th:8": "", "v=1,ot=th:8": "v=1", "v=th:8,ot=rv:1": "v=th:8,ot=rv:1", "v=1,ot=rv:1;th:8;x:y": "ot=rv:1;x:y,v=1",
	} {
		parsed, err := trace.ParseTraceState(state)
		require.NoError(t, err)
		assert.Equal(t, want, keep.WithoutThreshold(parsed).String())
	}
}
