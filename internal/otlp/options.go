package otlp

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// clientConfig is what this package must know of an official client's
// configuration, under the names that it has there. Giving a client an HTTP
// client or dial options replaces the user's, so they have to be combined.
type clientConfig struct {
	Traces             signalConfig
	ReconnectionPeriod time.Duration
	ServiceConfig      string
	DialOptions        []grpc.DialOption
	GRPCConn           *grpc.ClientConn
}

type signalConfig struct {
	Endpoint            string
	Insecure            bool
	URLPath, URLRawPath string
	Headers             map[string]string
	Compression         int
	Timeout             time.Duration
	TLSCfg              *tls.Config
	GRPCCredentials     credentials.TransportCredentials
	Proxy               func(*http.Request) (*url.URL, error)
	HTTPClient          *http.Client
}

const compressionGzip = 1

// apply changes c as one of the official clients' options would. An option has
// an exported method for that, but its argument's type is internal.
func (c *clientConfig) apply(option any) error {
	method := reflect.ValueOf(option).MethodByName("ApplyHTTPOption")
	if !method.IsValid() {
		method = reflect.ValueOf(option).MethodByName("ApplyGRPCOption")
	}
	if method.IsValid() && method.Type().NumIn() == 1 && method.Type().NumOut() == 1 {
		ours, theirs := reflect.ValueOf(c).Elem(), reflect.New(method.Type().In(0)).Elem()
		if copyFields(theirs, ours, ours.Type()) && copyFields(ours, method.Call([]reflect.Value{theirs})[0], ours.Type()) {
			return nil
		}
	}
	return fmt.Errorf("the options of the OTLP exporter %s cannot be read; use the %s* variables, or update this library", otlptrace.Version(), prefix)
}

// copyFields copies the fields that ours has, and reports whether it found them all.
func copyFields(to, from reflect.Value, ours reflect.Type) bool {
	if !to.IsValid() || !from.IsValid() || to.Kind() != from.Kind() {
		return false
	}
	if ours.Kind() != reflect.Struct {
		convertible := from.CanConvert(to.Type())
		if convertible {
			to.Set(from.Convert(to.Type()))
		}
		return convertible
	}
	for f := range ours.Fields() {
		if !copyFields(to.FieldByName(f.Name), from.FieldByName(f.Name), f.Type) {
			return false
		}
	}
	return true
}
