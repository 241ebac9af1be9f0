package clientcompat

import (
	"context"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

var producerType = reflect.TypeOf(producer.NewDefaultProducer).Out(0)

// CanInterceptSends reports whether a producer can be given our interceptor. If
// that could not tell a request from an async send, it would break requests.
func CanInterceptSends() bool {
	const lost = "producers with the option are not traced"
	return checkProducerType(producerType, lost) &&
		assume(readsChainLate(), "a chain of interceptors reads each one when it calls it", lost)
}

func checkProducerType(t reflect.Type, lost string) bool {
	embeds := func(f reflect.StructField) bool { return f.Anonymous }
	return assume(t.String() == "*producer.defaultProducer" && !slices.ContainsFunc(slices.Collect(t.Elem().Fields()), embeds),
		"Request is a method of defaultProducer itself", lost)
}

func readsChainLate() (late bool) {
	pass := func(ctx context.Context, req, reply any, next primitive.Invoker) error { return next(ctx, req, reply) }
	chain := []primitive.Interceptor{pass, pass}
	chain[0] = func(ctx context.Context, req, reply any, next primitive.Invoker) error {
		chain[1] = func(context.Context, any, any, primitive.Invoker) error {
			late = true
			return nil
		}
		return next(ctx, req, reply)
	}
	_ = primitive.ChainInterceptors(chain...)(context.Background(), nil, nil, func(context.Context, any, any) error { return nil })
	return late
}

// AppendInterceptor makes innermost the last in the chain of a client that has
// been constructed, unless ours is the last. Only ours may call it, once and
// before any call passes it: until then nothing reads the rest of the chain.
func (o Options) AppendInterceptor(ours, innermost primitive.Interceptor) (appended bool) {
	chain := *o.Interceptors()
	last := &chain[len(chain)-1]
	if sameCode(*last, ours) {
		return false
	}
	*last = primitive.ChainInterceptors(*last, innermost)
	return true
}

// IsOneWay reports whether an interceptor's context is that of SendOneWay.
func IsOneWay(ctx context.Context) bool {
	defer func() { _ = recover() }() // GetMethod panics if another interceptor has replaced the context
	return primitive.GetMethod(ctx) == primitive.SendOneway
}

// CalledBy returns the first of a producer's methods that is on the stack, or "". The
// client tells an interceptor of a request or a transaction in no other way.
func CalledBy(methods ...string) string {
	stack := make([]uintptr, 32)
	n := runtime.Callers(2, stack)
	for ; n == len(stack); n = runtime.Callers(2, stack) {
		stack = make([]uintptr, 4*n)
	}
	for _, returnAddress := range stack[:n] {
		function := runtime.FuncForPC(returnAddress - 1).Name()
		if _, method, _ := strings.Cut(function, "Producer)."); strings.Contains(function, "/producer.(*") && slices.Contains(methods, method) {
			return method
		}
	}
	return ""
}
