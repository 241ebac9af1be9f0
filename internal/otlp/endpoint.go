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

	"google.golang.org/grpc/resolver"

	"github.com/rocketmqotel/rocketmq-otel/internal/env"
)

// The official exporters leave these out too.
var errCredentialsInURL = errors.New("a user, password or query in the URL is not sent; put credentials in " + prefix + "HEADERS")

// An Endpoint is a collector's address, as somebody typed it.
type Endpoint struct {
	// The scheme is http, https or empty, unless this is a gRPC name.
	url url.URL
	// grpcName is set for what only gRPC can dial, such as unix:path or dns:///host.
	grpcName bool
}

// ParseEndpoint reads a URL, a host with or without a port, or a name of gRPC's.
// source is the option or variable that has it.
func ParseEndpoint(source, raw string) (*Endpoint, error) {
	raw = strings.TrimSpace(raw)
	u, err := url.Parse(raw)
	if err == nil && resolver.Get(u.Scheme) != nil && strings.Trim(u.Opaque+u.Path, "/") != "" {
		return &Endpoint{url: *u, grpcName: true}, nil
	}
	if err != nil || u.Host == "" {
		u, err = url.Parse("//" + raw)
	}
	if err != nil || !validHost(u) {
		return nil, fmt.Errorf("%s is no endpoint; write one like http://localhost:4317", quoteEndpoint(raw))
	}
	if u.Scheme != "" && u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("%s must start with http:// or https://, for gRPC too", quoteEndpoint(raw))
	}
	if u.User != nil || u.RawQuery != "" {
		env.Ignore(source, errCredentialsInURL)
	}
	return &Endpoint{url: url.URL{Scheme: u.Scheme, Host: strings.ToLower(strings.TrimSuffix(u.Host, ":")), Path: u.Path, RawPath: u.RawPath}}, nil
}

var beforePath = regexp.MustCompile(`^([^/]*:/+)?[^/?#]*`)

// quoteEndpoint leaves out whatever may be a password or a vendor's key.
func quoteEndpoint(raw string) string {
	if strings.Contains(raw, "@") {
		return "the value"
	}
	return strconv.Quote(beforePath.FindString(raw))
}

func validHost(u *url.URL) bool {
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return false
	}
	host := u.Hostname()
	if _, err := netip.ParseAddr(host); err == nil || host == "" && u.Scheme != "" && u.Port() != "" {
		return true
	}
	// Digits alone are a port that has lost its host, and "http:" is a scheme that has lost a slash.
	return strings.ContainsFunc(host, unicode.IsLetter) && !strings.ContainsAny(host, `,;:"'`) &&
		(u.Scheme != "" || !strings.HasSuffix(u.Host, ":"))
}

func isLoopback(host string) bool {
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}
