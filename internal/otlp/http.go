package otlp

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"io"
	"mime"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	coltracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
)

const (
	protobufType, jsonType = "application/x-protobuf", "application/json"
	maxResponseBytes       = 1 << 20
)

// httpClient returns the client for an official exporter, and what closes its connections.
func (c *connection) httpClient() (client *http.Client, closeIdle func()) {
	s := c.config.Traces
	transport := &http.Transport{
		Proxy: s.Proxy, TLSClientConfig: s.TLSCfg, ForceAttemptHTTP2: true,
		DialContext: (&net.Dialer{Timeout: 30 * time.Second}).DialContext, TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: concurrency, IdleConnTimeout: 90 * time.Second,
	}
	own := *cmp.Or(s.HTTPClient, &http.Client{Transport: transport})
	checker := &responseChecker{next: cmp.Or(own.Transport, http.DefaultTransport), timeout: s.Timeout}
	checker.paths.Store(&c.Paths)
	// The client's own timeout would hide the type of the checker's errors.
	own.Transport, own.Timeout = checker, 0
	return &own, transport.CloseIdleConnections
}

// A responseChecker turns all but a collector's full success into a typed
// error. The official clients take any 200 for one, and put the rest into words.
type responseChecker struct {
	next    http.RoundTripper
	timeout time.Duration
	paths   atomic.Pointer[[]string] // to try in turn; only one, once that has worked
}

func (c *responseChecker) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Response != nil { // a redirect
		return c.send(r)
	}
	releaseSpans(r.Context())
	_ = r.Body.Close() // each try takes a new one
	var first error
	for _, path := range *c.paths.Load() {
		try := r.Clone(r.Context())
		try.URL.RawPath = path
		try.URL.Path, _ = url.PathUnescape(path) // it came from EscapedPath
		try.Body, _ = r.GetBody()                // the official clients' never fails
		response, err := c.send(try)
		switch e := err.(type) { //nolint:errorlint // send wraps none
		case nil, partialSuccess:
			c.paths.Store(&[]string{path})
		case *httpError:
			if e.code == http.StatusNotFound || e.code == http.StatusMethodNotAllowed || e.code < http.StatusBadRequest {
				first = cmp.Or(first, err)
				continue
			}
		}
		return response, err
	}
	return nil, first
}

func (c *responseChecker) send(r *http.Request) (*http.Response, error) {
	var connected atomic.Bool
	ctx := httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	response, err := c.next.RoundTrip(r.WithContext(ctx))
	if err != nil {
		return nil, &transportError{cause: err, connected: connected.Load(), timedOut: ctx.Err() != nil}
	}
	body, err := readBody(response)
	response.Body, response.ContentLength = http.NoBody, 0
	response.Header.Del("Content-Encoding")
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))

	switch code := response.StatusCode; {
	// The other redirects would be followed with a GET, and no spans.
	case (code == http.StatusTemporaryRedirect || code == http.StatusPermanentRedirect) && canFollow(response):
		return response, nil
	case code/100 != 2:
		return nil, &httpError{code, mediaType, errorMessage(mediaType, body), retryAfter(response.Header)}
	case err != nil:
		return nil, &transportError{cause: err, connected: true, timedOut: ctx.Err() != nil}
	}
	switch partial, ok := parseResponse(mediaType, body); {
	case !ok:
		return nil, &httpError{code: response.StatusCode, mediaType: mediaType, message: string(body)}
	case partial != partialSuccess{}:
		return nil, partial
	}
	return response, nil
}

// canFollow is false where the HTTP client would fail with an error that quotes the URL.
func canFollow(redirect *http.Response) bool {
	const maxRedirects = 5
	_, err := redirect.Location()
	redirects := 0
	for r := redirect; r != nil && r.Request != nil; r = r.Request.Response {
		redirects++
	}
	return err == nil && redirects <= maxRedirects
}

func readBody(response *http.Response) (_ []byte, err error) {
	defer response.Body.Close()
	body := io.Reader(response.Body)
	if response.Header.Get("Content-Encoding") == "gzip" { // as a header of the user's may ask
		if body, err = gzip.NewReader(body); err != nil {
			return nil, err
		}
	}
	return io.ReadAll(io.LimitReader(body, maxResponseBytes))
}

// parseResponse reports whether the body of a 2xx is OTLP's. In protobuf, the
// responses for spans and for metrics are alike.
func parseResponse(mediaType string, body []byte) (_ partialSuccess, ok bool) {
	if len(bytes.TrimSpace(body)) == 0 {
		return partialSuccess{}, true
	}
	if mediaType == jsonType {
		var fields map[string]*struct {
			RejectedSpans, RejectedDataPoints json.Number
			ErrorMessage                      string
		}
		// An object of another kind is often an API gateway's error.
		err := json.Unmarshal(body, &fields)
		partial, has := fields["partialSuccess"]
		if partial == nil {
			return partialSuccess{}, has || err == nil && len(fields) == 0
		}
		rejected, _ := cmp.Or(partial.RejectedSpans, partial.RejectedDataPoints).Int64()
		return partialSuccess{rejected, partial.ErrorMessage}, true
	}
	var response coltracepb.ExportTraceServiceResponse
	err := proto.Unmarshal(body, &response)
	partial := response.GetPartialSuccess()
	return partialSuccess{partial.GetRejectedSpans(), partial.GetErrorMessage()}, err == nil && (partial != nil || mediaType == protobufType)
}

// errorMessage reads the Status with which OTLP explains a failure.
func errorMessage(mediaType string, body []byte) string {
	if st := new(statuspb.Status); mediaType == protobufType && proto.Unmarshal(body, st) == nil {
		return st.GetMessage()
	}
	return strings.TrimSpace(string(body))
}

func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if date, err := http.ParseTime(value); err == nil {
		return time.Until(date)
	}
	seconds, _ := strconv.ParseUint(value, 10, 64) // 0 if it is no number, and the largest if it is too long
	return time.Duration(min(seconds, uint64(bounded.MaxWait.Seconds()))) * time.Second
}
