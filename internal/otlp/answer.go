package otlp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
)

const (
	remedyAuth    = "check the credentials in OTEL_EXPORTER_OTLP_HEADERS or the client's options"
	remedyBusy    = "the collector is overloaded or starting; give it more capacity, or sample less"
	remedySize    = "raise the collector's request limit, or set OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT"
	remedyLog     = "see the collector's log"
	remedyPlain   = "that port does not speak TLS; start the endpoint with http://, and set no certificate"
	remedyHeader  = "look for a line break or other odd character in the headers"
	remedyNoRoute = "that is no OTLP receiver for them; check the endpoint's port, and that an HTTP path ends in /v1/traces or /v1/metrics"
)

// Remedies for a failure to connect, by the words of its error.
var connectionRemedies = []struct{ words, remedy string }{
	{"does not look like a TLS handshake", remedyPlain},
	{"HTTP response to HTTPS client", remedyPlain},
	{"x509", "trust the collector's certificate with OTEL_EXPORTER_OTLP_CERTIFICATE"},
	{"certificate required", "set OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY"},
	{"invalid header field", remedyHeader},
	{"HTTP/1.1", "that port speaks HTTP, not gRPC; set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, or use port 4317"},
	{"malformed HTTP response", "that port seems to speak gRPC, not HTTP; set OTEL_EXPORTER_OTLP_PROTOCOL=grpc, or use port 4318"},
	{"", "check that a collector listens there, that its protocol is this one (gRPC on 4317, HTTP on 4318), " +
		"and that the endpoint starts with https:// if it needs TLS"},
}

var (
	httpRefusal = regexp.MustCompile(`(?s)failed to send (?:metrics )?to \S+: (\d{3}).*?\(body: (.*)\)$`)
	partial     = regexp.MustCompile(`(?s)OTLP partial success: (.*) \(-?\d+ [a-z ]+ rejected\)`)
	// How gRPC's own messages start. Any other is the collector's, and may repeat a credential.
	grpcTransport = regexp.MustCompile(`^((last |latest balancer error: )?connection error|name resolver|dns: |error reading from server|write (tcp|unix) )`)
)

// A referee reads the official clients' errors, and words them afresh.
type referee struct {
	protocol Protocol
	secrets  bool // requests may carry credentials
}

// judge says what the OTLP specification makes of an export's error.
func (r referee) judge(err error) bounded.Result {
	if rejected, ok := hiddenField(err, "RejectedItems"); ok {
		what := "a warning"
		if rejected > 0 {
			what = "a partial refusal"
		}
		return bounded.Result{Refused: int(max(rejected, 0)), Err: r.answered(what, submatch(partial, err, 1), remedyLog)}
	}
	if r.protocol == HTTP {
		return r.judgeHTTP(err)
	}
	return r.judgeGRPC(err)
}

func (r referee) judgeGRPC(err error) bounded.Result {
	var carrier interface{ GRPCStatus() *status.Status }
	if !errors.As(err, &carrier) {
		if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
			return unreachable("no answer came in time")
		}
		return refusal(fmt.Errorf("%w; %s", err, remedySize)) // the client's own limit
	}
	st := carrier.GRPCStatus()
	answer := func(remedy string) error { return r.answered(st.Code().String(), st.Message(), remedy) }
	var wait time.Duration
	throttled := false
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			wait, throttled = info.GetRetryDelay().AsDuration(), true
		}
	}
	switch st.Code() {
	case codes.DeadlineExceeded:
		result := unreachable("no answer came in time")
		result.Wait = wait
		return result
	case codes.Unavailable, codes.Canceled, codes.Aborted, codes.OutOfRange, codes.DataLoss:
		if m := st.Message(); grpcTransport.MatchString(m) {
			return unreachable(m)
		}
		return bounded.Result{Retry: true, Wait: wait, Err: answer(remedyBusy)}
	case codes.ResourceExhausted:
		if throttled {
			return bounded.Result{Retry: true, Wait: wait, Err: answer(remedyBusy)}
		}
		return refusal(answer(remedySize))
	case codes.Unauthenticated, codes.PermissionDenied:
		return refusal(r.answered(st.Code().String(), "", remedyAuth))
	case codes.Unimplemented:
		return refusal(answer(remedyNoRoute))
	default:
		if strings.HasPrefix(st.Message(), "header key ") {
			return refusal(errors.New("gRPC cannot send a header; " + remedyHeader))
		}
		return refusal(answer(remedyLog))
	}
}

func (r referee) judgeHTTP(err error) bounded.Result {
	if transport, ok := errors.AsType[*url.Error](err); ok {
		return unreachable(transport.Err.Error())
	}
	if wait, ok := hiddenField(err, "throttle"); ok {
		_, body, _ := strings.Cut(err.Error(), "body: ")
		return bounded.Result{Retry: true, Wait: time.Duration(wait), Err: r.answered("429, 502, 503 or 504", body, remedyBusy)}
	}
	code, _ := strconv.Atoi(submatch(httpRefusal, err, 1))
	what, body, remedy := fmt.Sprint(code, " ", http.StatusText(code)), submatch(httpRefusal, err, 2), remedyLog
	_, cut := errors.AsType[net.Error](err) // a deadline is one too
	switch {
	case code == 0 && (cut || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.Canceled) ||
		strings.Contains(err.Error(), "export timeout")):
		return unreachable("no whole answer came")
	case code == 0 && strings.Contains(err.Error(), "request body too large"):
		return refusal(fmt.Errorf("%w; %s", err, remedySize)) // the client's own limit
	case code == 0:
		what, body = "something that is not OTLP", err.Error()
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		body, remedy = "", remedyAuth
	case code == http.StatusNotFound, code == http.StatusMethodNotAllowed, code == http.StatusUnsupportedMediaType:
		remedy = remedyNoRoute
	case code == http.StatusRequestEntityTooLarge:
		remedy = remedySize
	case strings.Contains(body, "HTTPS"):
		remedy = "that port needs TLS; start the endpoint with https://"
	}
	return refusal(r.answered(what, body, remedy))
}

func refusal(err error) bounded.Result { return bounded.Result{Refused: bounded.All, Err: err} }

func unreachable(why string) (none bounded.Result) {
	for _, c := range connectionRemedies {
		if strings.Contains(why, c.words) {
			return bounded.Result{Retry: true, Err: fmt.Errorf("%s; %s", why, c.remedy)}
		}
	}
	return none
}

// answered quotes a collector only if we sent it no credential that it could
// be repeating.
func (r referee) answered(what, words, remedy string) error {
	if r.secrets || words == "" {
		return fmt.Errorf("the collector answered %s; %s", what, remedy)
	}
	return fmt.Errorf("the collector answered %s: %.300q; %s", what, words, remedy)
}

func submatch(re *regexp.Regexp, err error, i int) string {
	if m := re.FindStringSubmatch(err.Error()); m != nil {
		return m[i]
	}
	return ""
}

// hiddenField finds a number in one of the official clients' errors, whose
// types are internal. The tests of every answer pin the fields' names.
func hiddenField(err error, name string) (int64, bool) {
	if v := reflect.ValueOf(err); v.Kind() == reflect.Struct {
		if f := v.FieldByName(name); f.CanInt() {
			return f.Int(), true
		}
	}
	if inner := errors.Unwrap(err); inner != nil {
		return hiddenField(inner, name)
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, inner := range joined.Unwrap() {
			if n, ok := hiddenField(inner, name); ok {
				return n, true
			}
		}
	}
	return 0, false
}
