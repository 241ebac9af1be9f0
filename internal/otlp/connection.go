package otlp

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
)

const defaultTimeout = 10 * time.Second

// A Collector is what the program's options say of the collector.
type Collector struct {
	Endpoint *Endpoint
	Protocol Protocol
	GRPC     []otlptracegrpc.Option
	HTTP     []otlptracehttp.Option
	// OptionsID stands for those options, which cannot be compared.
	OptionsID string
}

// A connection is the settings for one signal, from all their sources.
type connection struct {
	Target
	config          clientConfig // for the address and the path, Target decides
	timeoutVariable string       // if that set the timeout
}

// fromVariables returns the connection without the client options.
func (c Collector) fromVariables(signal Signal) *connection {
	conn := &connection{Target: Resolve(signal, c.Protocol, c.Endpoint)}
	s := &conn.config.Traces
	s.TLSCfg, s.Proxy = signal.tlsConfig(), http.ProxyFromEnvironment
	if s.Timeout, conn.timeoutVariable = lookup(signal, "TIMEOUT", readTimeout); conn.timeoutVariable == "" {
		s.Timeout = defaultTimeout
	}
	return conn
}

// connection returns the connection with the client options.
func (c Collector) connection(signal Signal) (*connection, error) {
	conn := c.fromVariables(signal)
	if len(c.GRPC)+len(c.HTTP) == 0 || conn.Protocol != c.Protocol {
		return conn, nil
	}
	s := &conn.config.Traces
	// The options may name a remote host, which must not get our default's plain text.
	insecure, _ := lookup(signal, "INSECURE", readBool)
	s.Insecure = conn.Insecure && (!conn.isDefault || insecure == "true")
	timeout := s.Timeout
	if err := errors.Join(applyAll(&conn.config, c.GRPC), applyAll(&conn.config, c.HTTP)); err != nil {
		return nil, err
	}
	if s.HTTPClient != nil && s.HTTPClient.Timeout > 0 {
		s.Timeout = s.HTTPClient.Timeout
	}
	if s.Timeout != timeout {
		conn.timeoutVariable = ""
	}
	conn.Insecure = s.Insecure
	if cc := conn.config.GRPCConn; cc != nil {
		s.Endpoint = cc.CanonicalTarget()
	}
	if s.Endpoint != "" {
		conn.Address, conn.FallbackAddress = s.Endpoint, ""
	}
	if s.URLPath != "" && conn.Protocol == HTTP {
		path := (&url.URL{Path: s.URLPath, RawPath: s.URLRawPath}).EscapedPath()
		conn.Paths = []string{cmp.Or(signal.pathBeside(path), "/v1/"+signal.word())}
	}
	return conn, nil
}

func applyAll[T any](config *clientConfig, options []T) error {
	for _, option := range options {
		if err := config.apply(option); err != nil {
			return err
		}
	}
	return nil
}

// metricsConnection has the client options, which are written for spans, only
// if metrics then go to the spans' collector and were not told to go elsewhere.
func (c Collector) metricsConnection() (*connection, error) {
	plain := c.fromVariables(Metrics)
	spans, spansErr := c.connection(Traces)
	metrics, err := c.connection(Metrics)
	if err := cmp.Or(spansErr, err); err != nil {
		return nil, err
	}
	_, variable := lookup(Metrics, "ENDPOINT", readEndpoint)
	if variable == Metrics.Variable("ENDPOINT") || metrics.Address != spans.Address || metrics.Address != plain.Address && !plain.isDefault {
		return plain, nil
	}
	if Metrics.isSet("HEADERS") {
		metrics.config.Traces.Headers = nil
	}
	return metrics, nil
}

// url is for HTTP.
func (c *connection) url() string { return c.origin() + c.Paths[0] }

// mayCarrySecrets reports whether a request may hold a credential: in a header,
// in its path, or added by the user's own code.
func (c *connection) mayCarrySecrets() bool {
	s := c.config.Traces
	return c.Signal.isSet("HEADERS") || len(s.Headers) > 0 || s.HTTPClient != nil || s.GRPCCredentials != nil ||
		len(c.config.DialOptions) > 0 || c.config.GRPCConn != nil ||
		c.Protocol == HTTP && strings.Trim(strings.TrimSuffix(c.Paths[0], "/v1/"+c.Signal.word()), "/") != ""
}
