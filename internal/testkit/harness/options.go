package harness

import (
	"reflect"
	"slices"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// editOptions returns a client option that calls edit on the client's options,
// whose type is private.
func editOptions[Option ~func(*Options), Options any](_ Option, edit func(reflect.Value)) Option {
	return func(o *Options) { edit(reflect.ValueOf(o).Elem()) }
}

// Outermost puts an interceptor between a consumer and all the earlier ones.
func Outermost(interceptor primitive.Interceptor) consumer.Option {
	return editOptions(consumer.WithInterceptor(), func(options reflect.Value) {
		chain := options.FieldByName("Interceptors").Addr().Interface().(*[]primitive.Interceptor)
		*chain = slices.Insert(*chain, 0, interceptor)
	})
}

// WatchInstance returns an option, and the instance name that its latest consumer has.
func WatchInstance() (consumer.Option, func() string) {
	var latest reflect.Value
	return editOptions(consumer.WithInterceptor(), func(options reflect.Value) { latest = options }),
		func() string { return latest.FieldByName("InstanceName").String() }
}
