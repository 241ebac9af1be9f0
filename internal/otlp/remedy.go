package otlp

import (
	"fmt"
	"strings"

	"github.com/rocketmqotel/rocketmq-otel/internal/env"
)

const (
	remedyLog           = "see the collector's log"
	remedyRate          = "the collector limits the rate; raise its limit or the vendor's quota, or sample less"
	remedyUnavailable   = "the collector is overloaded, starting or cut off from its storage, or a proxy finds none behind it; see their logs"
	remedyProxy         = "a proxy got no answer from the collector; check that it is up, and the proxy's limits on time and size"
	remedyRedirect      = "an export cannot follow that; use the URL that it leads to, often with https://, or if that is a login page set " + prefix + "HEADERS"
	remedyNotACollector = "a web UI or a login page may be there; check the endpoint's port (4318 for HTTP) and path"
)

// saysTooLarge knows the words of gRPC's servers, and of the OpenTelemetry
// Collector's HTTP receiver. Their statuses have other causes too.
func saysTooLarge(message string) bool {
	return containsAny(message, "larger than max", "exceeds maximum size", "request body too large")
}

func containsAny(s string, words ...string) bool {
	for _, w := range words {
		if strings.Contains(s, w) {
			return true
		}
	}
	return false
}

// knownRemedy returns the remedy for words that name their cause, whatever the
// status, or else the status's own.
func (c *connection) knownRemedy(message, otherwise string) string {
	switch {
	case saysTooLarge(message):
		return c.sizeRemedy()
	case strings.Contains(message, "RATE_LIMITED"):
		return remedyRate
	case strings.Contains(message, "TRACE_TOO_LARGE"):
		return "a trace is over Tempo's max_bytes_per_trace; raise that, or make traces shorter with hooks.WithLinksOnly"
	case strings.Contains(message, "LIVE_TRACES_EXCEEDED"):
		return "raise Tempo's max_traces_per_user, or sample less"
	case strings.Contains(message, "no org id"):
		return "name the tenant with " + prefix + "HEADERS=X-Scope-OrgID=TENANT"
	case strings.Contains(message, "high memory usage"):
		return "the collector's memory_limiter refuses data; give it more memory, or sample less"
	case strings.Contains(message, "sending queue is full"):
		return "the collector's own queue is full; mend the back end to which it exports"
	case containsAny(message, "Decompressor is not installed", "unsupported Content-Encoding"):
		return "it cannot read compressed requests; set " + prefix + "COMPRESSION=none"
	case containsAny(message, "HTTP request to an HTTPS server", "HTTP request was sent to HTTPS port"):
		return "that port needs TLS; start the endpoint with https://"
	}
	return otherwise
}

// answerError quotes a collector only if it was sent no credential that it
// could be repeating.
func (c *connection) answerError(what, message, remedy string) error {
	remedy = c.knownRemedy(message, remedy)
	if message == "" || c.mayCarrySecrets() {
		return fmt.Errorf("the collector answered %s; %s", what, remedy)
	}
	return fmt.Errorf("the collector answered %s: %.200q; %s", what, message, remedy)
}

func (c *connection) authError(what, message string) error {
	return c.answerError(what, "", c.knownRemedy(message,
		"check the credentials in "+prefix+"HEADERS, the client's options or the endpoint's path, and that they may write "+c.Signal.word()))
}

func (c *connection) timeoutError(connected bool) error {
	remedy := "raise the client's timeout"
	if c.timeoutVariable != "" {
		remedy = fmt.Sprintf("raise %s=%s, which is in milliseconds", c.timeoutVariable, env.Get(c.timeoutVariable))
	} else if c.config.Traces.Timeout == defaultTimeout {
		remedy = "raise " + prefix + "TIMEOUT, which is in milliseconds"
	}
	check := "whether the collector is overloaded"
	if !connected {
		check = "the endpoint and any firewall, as there was no connection yet"
	}
	return fmt.Errorf("no answer came in time (the limit is %v); %s, or check %s", c.config.Traces.Timeout, remedy, check)
}

func (c *connection) sizeRemedy() string {
	const raise = "raise the request limit of the collector or its proxy"
	if c.Signal == Metrics {
		return raise
	}
	return raise + ", or set OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT"
}

func (c *connection) noReceiverRemedy() string {
	remedy := "that is no OTLP receiver for " + c.Signal.word() + "; check the endpoint's port"
	if c.Protocol == HTTP {
		remedy += " and path (usually /v1/" + c.Signal.word() + ")"
	}
	remedy += ", and that the collector has a pipeline for them"
	if c.Signal == Metrics {
		remedy += ". Jaeger and Tempo take none: send them elsewhere with " + Metrics.Variable("ENDPOINT")
	}
	return remedy
}

func (c *connection) protocolRemedy() string {
	other, value, port := HTTP, "http/protobuf", "4317"
	if c.Protocol == HTTP {
		other, value, port = GRPC, "grpc", "4318"
	}
	change := "set " + prefix + "PROTOCOL=" + value
	if c.protocolSource != "" {
		change = "change " + c.protocolSource + ", which chose it"
	}
	return fmt.Sprintf("that port seems to speak %s, not %s; use port %s, or %s", other, c.Protocol, port, change)
}

// connectionRemedy goes by words, as gRPC keeps no more of a connection's error.
// It also reports whether they show that a setting is wrong.
func (c *connection) connectionRemedy(why string) (remedy string, isSetting bool) {
	switch {
	case containsAny(why, "does not look like a TLS handshake", "HTTP response to HTTPS client"):
		return "that port does not speak TLS; start the endpoint with http://, and set no certificate", true
	case containsAny(why, "certificate is valid for", "certificate is not valid for", "IP SANs"):
		return "use the host name that the collector's certificate has", true
	case strings.Contains(why, "certificate has expired"):
		return "renew the collector's certificate, or set this machine's clock", true
	case strings.Contains(why, "x509"):
		return "trust the collector's certificate with " + prefix + "CERTIFICATE", true
	case containsAny(why, "certificate required", "bad certificate", "unknown certificate"):
		return "set " + prefix + "CLIENT_CERTIFICATE and " + prefix + "CLIENT_KEY to what the collector trusts", true
	case containsAny(why, "invalid header field", "header key "):
		return "look for a line break or other odd character in the headers", true
	case containsAny(why, "HTTP/1.1", "malformed HTTP response", "ALPN", "no application protocol"):
		return c.protocolRemedy(), true
	case containsAny(why, "no such host", "name resolver", "server misbehaving"):
		return "check the endpoint's host name, and this machine's DNS", true
	}
	remedy = "check that a collector listens there, that its protocol is this one (gRPC on 4317, HTTP on 4318"
	if c.protocolSource != "" {
		remedy += "; " + c.protocolSource + " chose it"
	}
	return remedy + "), and that the endpoint starts with https:// if it needs TLS", false
}
