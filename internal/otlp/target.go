// Package otlp finds the collector, and ships encoded spans to it through
// the official OTLP clients.
package otlp

import (
	"cmp"
	"net"
	"net/url"
	"slices"
	"strings"

	"google.golang.org/grpc/resolver"

	"github.com/rocketmqotel/rocketmq-otel/internal/env"
)

// Protocol is gRPC or HTTP, or empty if nobody has chosen.
type Protocol string

// The protocols. HTTP always carries protobuf.
const (
	GRPC Protocol = "gRPC"
	HTTP Protocol = "HTTP"
)

func (p Protocol) option() string { return "otelmq.With" + strings.ToUpper(string(p)) }

// A Target is where one signal goes.
type Target struct {
	Signal   Signal
	Protocol Protocol
	Insecure bool   // plain text
	Address  string // host and port, or a name of gRPC's

	// Some endpoints can be read in more than one way.
	FallbackAddress string   // for gRPC, if Address takes no connection
	Paths           []string // for HTTP, escaped; each is tried if those before are not found

	isDefault      bool   // nobody named an endpoint
	protocolSource string // the option or variable that chose it, if one did
}

// Resolve combines what the program chose, which may be nothing, with the
// environment.
func Resolve(signal Signal, protocol Protocol, endpoint *Endpoint) Target {
	// A signal's own variable is a whole URL, and the others are a base. Metrics
	// often go elsewhere than traces, so theirs outranks the program's choice.
	named, variable := lookup(signal, "ENDPOINT", readEndpoint)
	whole := variable == signal.Variable("ENDPOINT") && (endpoint == nil || signal == Metrics)
	if whole || endpoint == nil {
		endpoint = named
	}
	t := Target{Signal: signal, Protocol: protocol, isDefault: endpoint == nil, protocolSource: protocol.option()}
	endpoint = cmp.Or(endpoint, &Endpoint{url: url.URL{Host: "localhost"}})
	u := &endpoint.url
	insecure, _ := lookup(signal, "INSECURE", readBool)
	if endpoint.grpcName {
		t.Protocol, t.protocolSource, t.Address = GRPC, "", u.String()
		t.Insecure = insecure == "true" || insecure == "" && strings.HasPrefix(u.Scheme, "unix")
		return t
	}
	if protocol == "" || whole && signal == Metrics {
		t.chooseProtocol(u)
	}
	// Headers often hold a token, so plain text is guessed only on this host.
	t.Insecure = u.Scheme == "http" || u.Scheme == "" &&
		(insecure == "true" || insecure == "" && isLoopback(u.Hostname()) && !signal.hasCertificate())
	t.chooseAddress(u)
	if t.Protocol == HTTP {
		t.Paths = signal.paths(u.EscapedPath(), whole)
	}
	return t
}

func (t *Target) chooseProtocol(u *url.URL) {
	named, variable := lookup(t.Signal, "PROTOCOL", readProtocol)
	t.Protocol, t.protocolSource = HTTP, ""
	looksLikeGRPC := u.Port() == "4317" || u.Port() != "4318" && strings.Trim(u.Path, "/") == ""
	if named == "grpc" || named == "" && looksLikeGRPC {
		t.Protocol = GRPC
	}
	if named != "" {
		t.protocolSource = variable + "=" + env.Get(variable)
	}
}

func (t *Target) chooseAddress(u *url.URL) {
	t.Address = u.Host
	if u.Port() != "" || u.Scheme != "" && t.Protocol == HTTP {
		return
	}
	port := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	port = cmp.Or(port, map[Protocol]string{GRPC: "4317", HTTP: "4318"}[t.Protocol])
	t.Address = net.JoinHostPort(u.Hostname(), port)
	// The official exporter leaves a missing port to gRPC, which takes 443.
	if t.Protocol == GRPC && port != "443" && !t.isDefault {
		t.FallbackAddress = net.JoinHostPort(u.Hostname(), "443")
	}
}

// paths returns the readings of an endpoint's path, the likeliest first.
func (s Signal) paths(typed string, whole bool) (paths []string) {
	add := func(readings ...string) {
		for _, path := range readings {
			if path != "" && !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	trimmed, standard := strings.TrimRight(typed, "/"), "/v1/"+s.word()
	if whole {
		add(cmp.Or(typed, "/"), cmp.Or(trimmed, standard))
		return paths
	}
	if strings.HasSuffix(trimmed, "/v1/traces") || strings.HasSuffix(trimmed, "/otlp/traces") { // the second is Alibaba Cloud's
		add(s.pathBeside(trimmed))
	}
	add(strings.TrimSuffix(typed, "/") + standard) // as the official exporters read a base
	if trimmed != "" {                             // a server's root often says yes to anything
		add(s.pathBeside(typed))
	}
	return paths
}

// pathBeside returns the signal's path where that of traces is known, or "".
func (s Signal) pathBeside(traces string) string {
	if s == Traces {
		return traces
	}
	if base, ok := strings.CutSuffix(traces, "/traces"); ok {
		return base + "/" + s.word()
	}
	return ""
}

// origin leaves out the path, where some vendors put a key.
func (t Target) origin() string {
	if scheme, _, _ := strings.Cut(t.Address, ":"); t.Protocol == GRPC && resolver.Get(scheme) != nil {
		return t.Address
	}
	return t.scheme() + "://" + t.Address
}

func (t Target) scheme() string {
	if t.Insecure {
		return "http"
	}
	return "https"
}

func (t Target) String() string { return t.origin() + " (" + string(t.Protocol) + ")" }
