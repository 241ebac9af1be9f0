package otlp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// An error leaves out the path, where some vendors put a key.
var beforePath = regexp.MustCompile(`^([^/]*:/+)?[^/#]*`)

// ParseEndpoint reads a collector's address. Its scheme is http, https, unix or
// empty, and its path has no trailing slash.
func ParseEndpoint(raw string) (*url.URL, error) {
	raw = strings.TrimSpace(raw)
	if strings.ContainsAny(raw, "@?") {
		// The value is not quoted: what follows these is often a secret.
		return nil, errors.New("a user, password or query in the URL would not be sent; " +
			"put credentials in OTEL_EXPORTER_OTLP_HEADERS")
	}
	full := raw
	if !strings.Contains(raw, "://") {
		full = "//" + raw
	}
	shown := beforePath.FindString(raw)
	u, err := url.Parse(full)
	if err == nil && u.Scheme == "unix" && u.Path != "" {
		return u, nil
	}
	if err != nil || !validHost(u) {
		return nil, fmt.Errorf("%q is no endpoint; write one like http://localhost:4317", shown)
	}
	if u.Scheme != "" && u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("%q must start with http:// or https://, for gRPC too", shown)
	}
	u.Host = strings.ToLower(u.Host)
	u.Path, u.RawPath, u.Fragment = strings.TrimRight(u.Path, "/"), strings.TrimRight(u.RawPath, "/"), ""
	return u, nil
}

func validHost(u *url.URL) bool {
	if port, err := strconv.ParseUint(u.Port(), 10, 16); strings.HasSuffix(u.Host, ":") || u.Port() != "" && (err != nil || port == 0) {
		return false
	}
	host := u.Hostname()
	if _, err := netip.ParseAddr(host); err == nil {
		return true
	}
	// Digits alone are a port that has lost its host.
	return strings.ContainsFunc(host, unicode.IsLetter) && !strings.ContainsAny(host, `,;:"'`)
}

func isLoopback(host string) bool {
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}
