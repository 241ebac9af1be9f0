package otlp

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

var errNotOTLP = errors.New("the answer is not OTLP")

// An exchange is what one call of an official HTTP client showed, beside its error.
type exchange struct {
	connected atomic.Bool // in any of its tries
	answers   atomic.Int32
	status    int // only our own transport sets it
	retryAt   time.Time
}

type exchangeKey struct{}

func (e *exchange) observe(ctx context.Context) context.Context {
	trace := &httptrace.ClientTrace{
		GotConn:              func(httptrace.GotConnInfo) { e.connected.Store(true) },
		GotFirstResponseByte: func() { e.answers.Add(1) },
	}
	return httptrace.WithClientTrace(context.WithValue(ctx, exchangeKey{}, e), trace)
}

// httpClient returns nil if the official client has to make its own, because only
// that one has the certificates and the user's options.
func (t *Target) httpClient() *http.Client {
	if t.Protocol != HTTP || t.hasOptions || t.scheme == "https" && t.signal.hasCertificate() {
		return nil
	}
	return &http.Client{
		Transport: transport{&http.Transport{
			Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: concurrency, IdleConnTimeout: 90 * time.Second,
		}},
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			if next.Method != http.MethodPost || len(via) > 5 { // a GET has no spans, and often succeeds
				return http.ErrUseLastResponse
			}
			return nil
		},
	}
}

// A transport notes each answer, and fails a 2xx that is not OTLP. The official
// clients take a web page for a success.
type transport struct{ *http.Transport }

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := t.Transport.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	if e, ok := r.Context().Value(exchangeKey{}).(*exchange); ok {
		e.status, e.retryAt = response.StatusCode, retryAt(response.Header.Get("Retry-After"))
	}
	if response.StatusCode/100 == 2 && !isOTLP(response) {
		return nil, errors.Join(errNotOTLP, response.Body.Close())
	}
	return response, nil
}

// isOTLP leaves protobuf to the official client, which fails if it is malformed.
func isOTLP(response *http.Response) bool {
	body := bufio.NewReader(response.Body)
	response.Body = struct {
		io.Reader
		io.Closer
	}{body, response.Body}
	start, _ := body.Peek(512)
	start, contentType := bytes.TrimSpace(start), response.Header.Get("Content-Type")
	return len(start) == 0 || string(start) == "{}" || bytes.Contains(start, []byte(`"partialSuccess"`)) ||
		strings.Contains(contentType, "protobuf") || strings.Contains(contentType, "octet-stream")
}

func retryAt(retryAfter string) time.Time {
	if date, err := http.ParseTime(retryAfter); err == nil {
		return date
	}
	seconds, _ := strconv.ParseUint(retryAfter, 10, 32) // 0 if it is no number, and the largest if it is too long
	return time.Now().Add(time.Duration(seconds) * time.Second)
}
