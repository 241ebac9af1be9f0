// Package clientcompat holds all that depends on private parts of the RocketMQ
// client: its options' fields, the names on its call stack and the wording
// of its errors.
//
// Each assumption is checked once. One that fails is reported, and switches off
// the tracing that needs it; it never changes what the client does.
package clientcompat

import (
	"fmt"
	"reflect"
	"runtime/debug"
	"sync"

	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

const clientModule = "github.com/apache/rocketmq-client-go/v2"

var reported sync.Map

// assume returns holds. If that is false, it reports what is lost, once.
func assume(holds bool, assumption, lost string) bool {
	if holds {
		return true
	}
	if _, already := reported.LoadOrStore(assumption, true); !already {
		// Not on this goroutine: the error handler may well use a client.
		go report.Handle(fmt.Errorf("rocketmq-otel: with rocketmq-client-go %s it no longer holds that %s, so %s; "+
			"messages are not affected; upgrade rocketmq-otel, or use client v2.1.2", clientVersion(), assumption, lost))
	}
	return false
}

func clientVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == clientModule {
				return module.Version
			}
		}
	}
	return "(version unknown)"
}

// fieldOf returns a field of the struct that v is or points to, exported or
// not. The result is invalid if there is no such field.
func fieldOf(v reflect.Value, name string) reflect.Value {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if v.Kind() != reflect.Struct || !v.CanAddr() {
		return reflect.Value{}
	}
	if v = v.FieldByName(name); !v.IsValid() {
		return v
	}
	return reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
}

// pointerTo returns nil unless v is a T.
func pointerTo[T any](v reflect.Value) *T {
	if !v.IsValid() {
		return nil
	}
	p, _ := v.Addr().Interface().(*T)
	return p
}
