// Package otlp finds the collector, sends to it through the official OTLP
// clients, and reads their answers. They read the variables for TLS, headers and
// compression themselves, and the user's options for them are never looked into.
package otlp

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"

	"github.com/rocketmqotel/rocketmq-otel/internal/env"
)

// Protocol is gRPC or HTTP, or empty if nobody has chosen.
type Protocol string

// The protocols. HTTP always carries protobuf.
const (
	GRPC Protocol = "gRPC"
	HTTP Protocol = "HTTP"
)

// A Collector is what the program's options say of the collector.
type Collector struct {
	Endpoint *Endpoint
	Protocol Protocol
	Headers  map[string]string
	// The client options reach only spans.
	GRPC []otlptracegrpc.Option
	HTTP []otlptracehttp.Option
	// OptionsID stands for the client options, which cannot be compared. It is empty without any.
	OptionsID string
}

// A Target is where one signal goes, unless client options say otherwise.
type Target struct {
	Protocol Protocol
	// Origin is a scheme, a host and perhaps a port, or a name of gRPC's.
	Origin string
	// Path is for HTTP, and escaped. Some vendors put a key in it.
	Path string

	signal     Signal
	address    string // Origin without http:// or https://
	scheme     string // http means plain text
	timeout    time.Duration
	headers    map[string]string
	hasOptions bool
}

// Resolve combines the options with the environment. It fails for an endpoint that
// cannot be read: any other address would get the key that was meant for that one.
func (c Collector) Resolve(signal Signal) (*Target, error) {
	// A signal's own variable is a whole URL, and the others are a base. Metrics
	// often go elsewhere than spans, so theirs outranks the program's choice.
	endpoint, variable := c.Endpoint, prefix+"ENDPOINT"
	whole := env.Get(signal.Variable("ENDPOINT")) != "" && (endpoint == nil || signal == Metrics)
	if whole {
		endpoint, variable = nil, signal.Variable("ENDPOINT")
	}
	if endpoint == nil {
		var err error
		if endpoint, err = ParseEndpoint(variable, cmp.Or(env.Get(variable), "localhost")); err != nil {
			return nil, fmt.Errorf("%s: %w", variable, err)
		}
	}
	milliseconds, _ := strconv.Atoi(cmp.Or(signal.lookup("TIMEOUT"), "10000"))
	t := &Target{
		Protocol: c.Protocol, signal: signal, scheme: "https", headers: c.Headers,
		timeout: time.Duration(milliseconds) * time.Millisecond, hasOptions: signal == Traces && c.OptionsID != "",
	}
	u := &endpoint.url
	if t.isPlainText(u) {
		t.scheme = "http"
	}
	if endpoint.grpcName {
		t.Protocol, t.address, t.Origin = GRPC, u.String(), u.String()
		return t, nil
	}
	if t.Protocol == "" || whole && signal == Metrics {
		t.Protocol = signal.protocol(u)
	}
	if t.address = u.Host; u.Port() == "" && (u.Scheme == "" || t.Protocol == GRPC) {
		port := cmp.Or(map[string]string{"http": "80", "https": "443"}[u.Scheme], map[Protocol]string{GRPC: "4317", HTTP: "4318"}[t.Protocol])
		t.address = net.JoinHostPort(u.Hostname(), port)
	}
	if t.Origin = t.scheme + "://" + t.address; t.Protocol == HTTP {
		t.Path = signal.path(u.EscapedPath(), whole)
	}
	return t, nil
}

// isPlainText assumes it only for this host, as headers often hold a key. Client
// options may name any host, so with them the user has to ask for it.
func (t *Target) isPlainText(u *url.URL) bool {
	if u.Scheme == "http" || u.Scheme == "https" {
		return u.Scheme == "http"
	}
	if insecure := t.signal.lookup("INSECURE"); insecure != "" {
		return insecure == "true"
	}
	return strings.HasPrefix(u.Scheme, "unix") || u.Scheme == "" && isLoopback(u.Hostname()) && !t.hasOptions && !t.signal.hasCertificate()
}

func (s Signal) protocol(u *url.URL) Protocol {
	named := s.lookup("PROTOCOL")
	if named == "grpc" || named == "" && (u.Port() == "4317" || u.Port() != "4318" && strings.Trim(u.Path, "/") == "") {
		return GRPC
	}
	return HTTP
}

func (s Signal) path(typed string, whole bool) string {
	trimmed := strings.TrimRight(typed, "/")
	switch {
	case whole && strings.HasSuffix(trimmed, "/v1/"+s.word()):
		return trimmed
	case whole:
		return cmp.Or(typed, "/")
	case strings.HasSuffix(trimmed, "/v1/traces"), strings.HasSuffix(trimmed, "/otlp/traces"): // the second is Alibaba Cloud's
		return strings.TrimSuffix(trimmed, "traces") + s.word()
	default:
		return strings.TrimSuffix(typed, "/") + "/v1/" + s.word()
	}
}

// String names the target in reports.
func (t *Target) String() string {
	if t.hasOptions {
		return fmt.Sprintf("%s (%s, unless the client's options name another address)", t.Origin, t.Protocol)
	}
	return fmt.Sprintf("%s (%s)", t.Origin, t.Protocol)
}

// mayCarrySecrets reports whether a request may hold a credential: in a header,
// in its path, or added by a client option.
func (t *Target) mayCarrySecrets() bool {
	return t.hasOptions || len(t.headers) > 0 || t.signal.isSet("HEADERS") || strings.Trim(strings.TrimSuffix(t.Path, "/v1/"+t.signal.word()), "/") != ""
}
