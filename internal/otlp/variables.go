package otlp

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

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

func (s Signal) word() string { return strings.ToLower(string(s)) }

// checks has every setting, with what finds fault with a variable for it. The
// official clients read the headers, and report on them themselves.
var checks = map[string]func(variable string) error{
	"ENDPOINT":           errorOf(readEndpoint),
	"PROTOCOL":           errorOf(readProtocol),
	"INSECURE":           errorOf(readBool),
	"COMPRESSION":        errorOf(oneOf("gzip", "none")),
	"TIMEOUT":            errorOf(readTimeout),
	"CERTIFICATE":        errorOf(readCertificate),
	"CLIENT_CERTIFICATE": errorOf(readClientCertificate),
	"CLIENT_KEY": func(variable string) error {
		return requireSet(strings.TrimSuffix(variable, "KEY") + "CERTIFICATE")
	},
	"HEADERS": func(string) error { return nil },
}

func errorOf[T any](read func(string) (T, error)) func(string) error {
	return func(variable string) error {
		_, err := read(variable)
		return err
	}
}

// ReportIgnoredVariables reports each OTEL_EXPORTER_OTLP_* variable that cannot
// be honoured in full. All else in this package skips those in silence.
func ReportIgnoredVariables() {
	for _, variable := range env.WithPrefix(prefix) {
		setting := strings.TrimPrefix(variable, prefix)
		if signal, rest, _ := strings.Cut(setting, "_"); Signal(signal) == Traces || Signal(signal) == Metrics {
			setting = rest
		}
		var err error
		switch check := checks[setting]; {
		case check != nil:
			err = check(variable)
		case strings.HasPrefix(setting, "LOGS_"):
			err = ErrNoLogs
		case variable != Metrics.Variable("TEMPORALITY_PREFERENCE") && variable != Metrics.Variable("DEFAULT_HISTOGRAM_AGGREGATION"):
			err = errors.New("the OTLP exporters have no such setting")
		}
		if setting == "PROTOCOL" && strings.EqualFold(env.Get(variable), "http/json") {
			err = errors.New("HTTP is used, but it carries protobuf, not JSON")
		}
		if setting == "ENDPOINT" {
			if e, _ := readEndpoint(variable); e != nil && e.HasCredentials {
				err = ErrCredentialsInURL
			}
		}
		if err != nil {
			env.Ignore(variable, err)
		}
	}
}

// ErrNoLogs is why the variables for logs have no effect.
var ErrNoLogs = errors.New("this library exports no logs")

// lookup returns a setting from the signal's own variable or else the general
// one, and that variable's name. It is empty if neither has a good value.
func lookup[T any](s Signal, setting string, read func(variable string) (T, error)) (none T, variable string) {
	for _, variable := range []string{s.Variable(setting), prefix + setting} {
		if env.Get(variable) == "" {
			continue
		}
		if value, err := read(variable); err == nil {
			return value, variable
		}
	}
	return none, ""
}

func (s Signal) isSet(setting string) bool {
	return cmp.Or(env.Get(s.Variable(setting)), env.Get(prefix+setting)) != ""
}

var readProtocol, readBool = oneOf("grpc", "http/protobuf", "http/json", "http"), oneOf("true", "false")

func (s Signal) hasCertificate() bool { return s.isSet("CERTIFICATE") || s.isSet("CLIENT_CERTIFICATE") }

func oneOf(valid ...string) func(variable string) (string, error) {
	return func(variable string) (string, error) {
		word := strings.ToLower(env.Get(variable))
		if !slices.Contains(valid, word) {
			return "", fmt.Errorf("%q is not one of %s", word, strings.Join(valid, ", "))
		}
		return word, nil
	}
}

func readEndpoint(variable string) (*Endpoint, error) { return ParseEndpoint(env.Get(variable)) }

func readTimeout(variable string) (time.Duration, error) {
	ms, err := strconv.ParseUint(env.Get(variable), 10, 40)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number of milliseconds, such as 10000", env.Get(variable))
	}
	return time.Duration(ms) * time.Millisecond, nil
}

// readFile does not quote the variable, which may hold a key in place of its file's name.
func readFile(variable string) ([]byte, error) {
	if err := requireSet(variable); err != nil {
		return nil, err
	}
	content, err := os.ReadFile(env.Get(variable))
	if err != nil {
		return nil, fmt.Errorf("%s must name a PEM file: %w", variable, errors.Unwrap(err))
	}
	return content, nil
}

func requireSet(variable string) error {
	if env.Get(variable) == "" {
		return fmt.Errorf("%s must be set too", variable)
	}
	return nil
}

func readCertificate(variable string) (*x509.CertPool, error) {
	content, err := readFile(variable)
	pool := x509.NewCertPool()
	if err == nil && !pool.AppendCertsFromPEM(content) {
		err = errors.New("the file holds no certificate in PEM form")
	}
	return pool, err
}

func readClientCertificate(variable string) ([]tls.Certificate, error) {
	certificate, err := readFile(variable)
	key, keyErr := readFile(strings.TrimSuffix(variable, "CERTIFICATE") + "KEY")
	if err = cmp.Or(err, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	return []tls.Certificate{pair}, err
}

// tlsConfig returns nil if no variable names a certificate.
func (s Signal) tlsConfig() *tls.Config {
	roots, _ := lookup(s, "CERTIFICATE", readCertificate)
	own, _ := lookup(s, "CLIENT_CERTIFICATE", readClientCertificate)
	if roots == nil && own == nil {
		return nil
	}
	return &tls.Config{RootCAs: roots, Certificates: own}
}
