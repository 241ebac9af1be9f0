package otlp

import (
	"cmp"
	"fmt"
	"regexp"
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

func (s Signal) word() string { return strings.ToLower(string(s)) }

func (s Signal) isSet(setting string) bool {
	return cmp.Or(env.Get(s.Variable(setting)), env.Get(prefix+setting)) != ""
}

func (s Signal) hasCertificate() bool { return s.isSet("CERTIFICATE") || s.isSet("CLIENT_CERTIFICATE") }

// settings are those whose bad values the official clients pass over in silence, or that we read too.
var settings = map[string]struct {
	valid    *regexp.Regexp
	expected string
}{
	"PROTOCOL":    {regexp.MustCompile(`^(grpc|http(/protobuf|/json)?)$`), "grpc or http/protobuf"},
	"INSECURE":    {regexp.MustCompile(`^(true|false)$`), "true or false"},
	"COMPRESSION": {regexp.MustCompile(`^(gzip|none)$`), "gzip or none"},
	"TIMEOUT":     {regexp.MustCompile(`^\d{1,12}$`), "a whole number of milliseconds, such as 10000"},
}

// lookup returns a good value, in lower case, from the signal's own variable or else the general one.
func (s Signal) lookup(setting string) string {
	for _, variable := range []string{s.Variable(setting), prefix + setting} {
		if value := strings.ToLower(env.Get(variable)); settings[setting].valid.MatchString(value) {
			return value
		}
	}
	return ""
}

// ReportBadVariables reports the values that lookup skips.
func ReportBadVariables() {
	for name, setting := range settings {
		for _, variable := range []string{prefix + name, Traces.Variable(name), Metrics.Variable(name)} {
			if value := env.Get(variable); value != "" && !setting.valid.MatchString(strings.ToLower(value)) {
				env.Ignore(variable, fmt.Errorf("%q is not %s", value, setting.expected))
			}
		}
	}
}

// variables returns all that the official clients read, as one text.
func variables() (all string) {
	for _, variable := range env.WithPrefix(prefix) {
		all += fmt.Sprintf(" %s=%q", variable, env.Get(variable))
	}
	return all
}
