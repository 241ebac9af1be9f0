package propagation_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/baggage"
	otelpropagation "go.opentelemetry.io/otel/propagation"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/harness"
	"github.com/rocketmqotel/rocketmq-otel/propagation"
)

const (
	id          = "0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331"
	traceparent = "00-" + id + "-01"
)

func message(properties map[string]string) *primitive.Message {
	msg := new(primitive.Message)
	for key, value := range properties {
		msg.WithProperty(key, value)
	}
	return msg
}

func extract(properties map[string]string) context.Context {
	return propagation.Extract(context.Background(), message(properties))
}

// Messages outlive releases in a broker, so these bytes must always be read.
func TestTheStoredFormat(t *testing.T) {
	msg := new(primitive.Message)
	msg.UnmarshalProperties([]byte("traceparent\x01" + traceparent + "\x02tracestate\x01v=1\x02baggage\x01k=a%20b\x02"))
	ctx := propagation.Extract(t.Context(), msg)
	assert.Equal(t, id, harness.IDOf(ctx))
	assert.Equal(t, "a b", baggage.FromContext(ctx).Member("k").Value())

	again := new(primitive.Message)
	propagation.Inject(ctx, again)
	assert.Equal(t, msg.GetProperties(), again.GetProperties())
}

func TestInjectReplacesTheWholeContext(t *testing.T) {
	msg := message(map[string]string{"traceparent": strings.Replace(traceparent, "0af", "111", 1), "tracestate": "old=1", "baggage": "old=1", "k": "v"})
	propagation.Inject(extract(map[string]string{"traceparent": traceparent}), msg)
	assert.Equal(t, map[string]string{"traceparent": traceparent, "k": "v"}, msg.GetProperties())
	propagation.Inject(t.Context(), msg)
	assert.Equal(t, map[string]string{"k": "v"}, msg.GetProperties())
}

func TestInjectGivesUpBaggageThenTraceState(t *testing.T) {
	ctx := extract(map[string]string{"traceparent": traceparent, "tracestate": "v=1", "baggage": "k=v"})
	for room, want := range map[int][]string{
		95: {"k", "traceparent", "tracestate", "baggage"},
		94: {"k", "traceparent", "tracestate"},
		82: {"k", "traceparent"},
		67: {"k"},
	} {
		msg := message(map[string]string{"k": strings.Repeat("v", 30719-3-room)})
		propagation.Inject(ctx, msg)
		assert.ElementsMatch(t, want, propagation.Carrier{Message: msg}.Keys(), "with room for %d bytes", room)
	}
}

func TestTheGlobalPropagatorIsUsed(t *testing.T) {
	ctx := extract(map[string]string{"traceparent": traceparent})
	b3, err := autoprop.TextMapPropagator("b3")
	require.NoError(t, err)
	otel.SetTextMapPropagator(b3)
	defer otel.SetTextMapPropagator(otelpropagation.NewCompositeTextMapPropagator())

	msg := new(primitive.Message)
	propagation.Inject(ctx, msg)
	assert.Equal(t, map[string]string{"b3": id + "-1"}, msg.GetProperties())
	assert.Equal(t, id, harness.IDOf(propagation.Extract(t.Context(), msg)))
}

func TestCarrierWritesNothingHarmful(t *testing.T) {
	for value, want := range map[string]string{
		"new": "new", "": "", "a\x01b": "", "a\x02TAGS\x01forged": "", strings.Repeat("v", 31_000): "",
	} {
		msg := message(map[string]string{"k": "old"})
		propagation.Carrier{Message: msg}.Set("k", value)
		assert.Equal(t, want, msg.GetProperty("k"))
	}
}

// Whatever arrives, what we pass on survives the wire and alters nothing else.
func FuzzExtract(f *testing.F) {
	f.Add(traceparent, "v=1", "k=v;p=1")
	f.Add("00-"+id+"-03", "===", "k=%01%02TAGS%01forged")
	f.Add("ff-"+id+"-01", "a=\x02", "k=\xff,,")
	f.Add(traceparent+strings.Repeat("-", 9000), strings.Repeat("a=1,", 3000), "k="+strings.Repeat("%", 8000))
	f.Fuzz(func(t *testing.T, parent, state, bag string) {
		ctx := extract(map[string]string{"traceparent": parent, "tracestate": state, "baggage": bag})
		sent := message(map[string]string{"TAGS": "mine"})
		propagation.Inject(ctx, sent)

		wire, received := sent.MarshallProperties(), new(primitive.Message)
		received.UnmarshalProperties([]byte(wire))
		require.LessOrEqual(t, len(wire), 30719)
		require.Equal(t, sent.GetProperties(), received.GetProperties())
		require.Subset(t, []string{"TAGS", "traceparent", "tracestate", "baggage"}, propagation.Carrier{Message: received}.Keys())
		require.Equal(t, "mine", received.GetTags())
		require.Equal(t, harness.IDOf(ctx), harness.IDOf(propagation.Extract(t.Context(), received)))
	})
}

func TestFieldsInAnotherLetterCase(t *testing.T) {
	msg := message(map[string]string{"Traceparent": traceparent, "TRACESTATE": "v=1", "Baggage": "k=v", "k": "v"})
	ctx := propagation.Extract(t.Context(), msg)
	assert.Equal(t, id, harness.IDOf(ctx))
	assert.Equal(t, "k=v", baggage.FromContext(ctx).String())
	assert.Equal(t, traceparent, propagation.Carrier{Message: msg}.Get("traceparent"))

	propagation.Inject(baggage.ContextWithoutBaggage(ctx), msg)
	assert.Equal(t, map[string]string{"traceparent": traceparent, "tracestate": "v=1", "k": "v"}, msg.GetProperties())
}

func TestTheExactSpellingWins(t *testing.T) {
	stale := "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
	for range 20 { // a map's order is random
		assert.Equal(t, id, harness.IDOf(extract(map[string]string{"Traceparent": stale, "traceparent": traceparent, "TRACEPARENT": stale})))
	}
}

func TestOtherPropertiesCostExtractNoAllocation(t *testing.T) {
	msg := message(map[string]string{"traceparent": traceparent})
	allocations := func() float64 {
		return testing.AllocsPerRun(100, func() { propagation.Extract(t.Context(), msg) })
	}
	alone := allocations()
	for i := range 50 {
		msg.WithProperty(fmt.Sprint("KEY_", i), "v")
	}
	assert.Equal(t, alone, allocations())
}

func TestLargeBaggageKeepsTheMembersThatFit(t *testing.T) {
	large := strings.Repeat("v", 9000)
	bag := baggage.FromContext(extract(map[string]string{"baggage": "a=1, large=" + large + ", b=2;p"}))
	assert.Equal(t, []string{"1", "", "2"}, []string{bag.Member("a").Value(), bag.Member("large").Value(), bag.Member("b").Value()})
}
