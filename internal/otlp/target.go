// Package otlp finds the collector, and ships encoded spans to it through
// the official OTLP clients.
package otlp

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strings"

	"github.com/rocketmqotel/rocketmq-otel/internal/env"
)

const prefix = "OTEL_EXPORTER_OTLP_"

// A Signal is spelled as in the variables' names.
type Signal string

// The signals that the library exports.
const (
	Traces  Signal = "TRACES"
	Metrics Signal = "METRICS"
)

// Variable returns the name of the signal's own form of a setting.
func (s Signal) Variable(setting string) string { return prefix + string(s) + "_" + setting }

func (s Signal) path() string { return "/v1/" + strings.ToLower(string(s)) }

func (s Signal) get(setting string) string {
	return cmp.Or(env.Get(s.Variable(setting)), env.Get(prefix+setting))
}

func (s Signal) choice(setting string, valid ...string) string {
	return cmp.Or(env.Choice(s.Variable(setting), valid...), env.Choice(prefix+setting, valid...))
}

// Protocol is gRPC or HTTP, or empty if nobody has chosen.
type Protocol string

// The protocols. HTTP always carries protobuf.
const (
	GRPC Protocol = "gRPC"
	HTTP Protocol = "HTTP"
)

// A Target is where one signal goes.
type Target struct {
	Protocol Protocol
	URL      url.URL
	// Default is set if nobody named an endpoint.
	Default bool
}

// Resolve combines what the program chose, which may be nothing, with the
// environment.
func Resolve(signal Signal, protocol Protocol, endpoint *url.URL) Target {
	signal.choice("COMPRESSION", "gzip", "none") // the clients skip a bad value in silence

	// A signal's own variable is a whole URL, and the others are a base. Metrics
	// often go elsewhere than traces, so theirs outranks the program's choice.
	whole := false
	if endpoint == nil || signal == Metrics {
		if own := endpointIn(signal.Variable("ENDPOINT")); own != nil {
			endpoint, whole = own, true
		}
	}
	if endpoint == nil {
		endpoint = endpointIn(prefix + "ENDPOINT")
	}
	t := Target{Protocol: protocol, URL: url.URL{Host: "localhost"}, Default: endpoint == nil}
	if endpoint != nil {
		t.URL = *endpoint
	}
	if protocol == "" || whole && signal == Metrics || t.URL.Scheme == "unix" {
		t.Protocol = protocolOf(signal, &t.URL)
	}
	t.completeHost(signal)
	t.completePath(signal, whole)
	return t
}

func endpointIn(variable string) *url.URL {
	raw := env.Get(variable)
	if raw == "" {
		return nil
	}
	u, err := ParseEndpoint(raw)
	if err != nil {
		env.Ignore(variable, err)
	}
	return u
}

func protocolOf(signal Signal, u *url.URL) Protocol {
	named := signal.choice("PROTOCOL", "grpc", "http/protobuf", "http/json", "http")
	looksLikeGRPC := u.Port() == "4317" || u.Port() != "4318" && u.Path == ""
	if named == "grpc" || u.Scheme == "unix" || named == "" && looksLikeGRPC {
		return GRPC
	}
	return HTTP
}

func (t *Target) completeHost(signal Signal) {
	u := &t.URL
	port := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	if u.Scheme == "" {
		port = map[Protocol]string{GRPC: "4317", HTTP: "4318"}[t.Protocol]
		// Headers often hold a token, so plain text is guessed only on this host.
		insecure := signal.choice("INSECURE", "true", "false")
		u.Scheme = "https"
		if insecure == "true" || insecure == "" && isLoopback(u.Hostname()) && !hasCertificate(signal) {
			u.Scheme = "http"
		}
	} else if t.Protocol == HTTP {
		return // the scheme implies the port
	}
	if u.Port() == "" && port != "" {
		u.Host = net.JoinHostPort(u.Hostname(), port)
	}
}

func hasCertificate(signal Signal) bool {
	return signal.get("CERTIFICATE") != "" || signal.get("CLIENT_CERTIFICATE") != ""
}

func (t *Target) completePath(signal Signal, whole bool) {
	u := &t.URL
	switch {
	case u.Scheme == "unix":
	case t.Protocol == GRPC:
		u.Path, u.RawPath = "", ""
	case !whole:
		u.RawPath = strings.TrimSuffix(u.EscapedPath(), Traces.path()) + signal.path()
		u.Path = strings.TrimSuffix(u.Path, Traces.path()) + signal.path()
	}
}

// hasSecrets reports whether a request may carry a credential, in a header or in its path.
func (t Target) hasSecrets(signal Signal) bool {
	return signal.get("HEADERS") != "" || t.Protocol == HTTP && t.URL.Path != "" && t.URL.Path != signal.path()
}

// dropsCertificate reports a certificate for which the HTTP clients would refuse to start.
func (t Target) dropsCertificate(signal Signal) bool {
	drops := t.URL.Scheme == "http" && hasCertificate(signal)
	if drops {
		env.Ignore(prefix+"CERTIFICATE", errors.New("the endpoint starts with http://, so it uses no TLS"))
	}
	return drops
}

// String leaves out the path, where some vendors put a key.
func (t Target) String() string {
	where := t.URL.Host
	if t.URL.Scheme == "unix" {
		where = t.URL.Path
	}
	return t.URL.Scheme + "://" + where + " (" + string(t.Protocol) + ")"
}
