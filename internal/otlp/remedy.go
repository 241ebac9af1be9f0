package otlp

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

const (
	remedyRate        = "it limits the rate; raise its limit or the vendor's quota, or sample less"
	remedySize        = "raise the request limit of the collector or its proxy, or set OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT"
	remedyCredentials = "check the credentials in " + prefix + "HEADERS, the options or the endpoint's path"
	remedyTLS         = "start the endpoint with https:// if that port has TLS, and with http:// if not; for certificates, set " +
		prefix + "CERTIFICATE, CLIENT_CERTIFICATE and CLIENT_KEY"
)

// answerError quotes a collector only if it was sent no credential that it could be repeating.
func (t *Target) answerError(what, message, remedy string) error {
	if message = strings.TrimSpace(message); message != "" && !t.mayCarrySecrets() {
		what += fmt.Sprintf(": %.200q", message)
	}
	return fmt.Errorf("the collector answered %s; %s", what, cmp.Or(remedy, "see its log"))
}

func (t *Target) timeoutError() error {
	return fmt.Errorf("no answer came in time; check the endpoint and the collector's load, or raise the time-out "+
		"(%sTIMEOUT is %d, in milliseconds)", prefix, t.timeout.Milliseconds())
}

func (t *Target) addressRemedy() string {
	remedy := "check that a collector listens there, on the port for this protocol (gRPC on 4317, HTTP on 4318)"
	if t.Protocol == HTTP {
		remedy += ", and the path (usually /v1/" + t.signal.word() + ")"
	}
	if t.signal == Metrics {
		remedy += "; Jaeger and Tempo take no metrics, so send them elsewhere with " + Metrics.Variable("ENDPOINT")
	}
	return remedy
}

var aboutTLS = regexp.MustCompile(`tls:|x509|HTTPS client`)

// connectionRemedy goes by words, as gRPC keeps no more of a connection's error.
func (t *Target) connectionRemedy(why string) string {
	switch {
	case aboutTLS.MatchString(why):
		return remedyTLS
	case strings.Contains(why, "invalid header"):
		return remedyCredentials + ", and look for a line break"
	default:
		return t.addressRemedy() + "; start the endpoint with https:// if it needs TLS"
	}
}
