package otlp

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
)

// The official clients and gRPC have only words for these.
var (
	partialSuccess = regexp.MustCompile(`(?s)OTLP partial success: (.*) \((\d+) [a-z ]+ rejected\)$`)
	httpAnswer     = regexp.MustCompile(`(?s)(?:failed to send (?:metrics )?to \S+: (\d+)[^(]*\(|retry-able request failure: )body: (.*?)\)?$`)
	httpAnswerGRPC = regexp.MustCompile(`^unexpected HTTP status code received from server: (\d+)`)
	notConnected   = regexp.MustCompile(`^(connection error: desc|name resolver error|latest balancer error)|waiting for connections`)
	// The words of gRPC's servers, the OpenTelemetry Collector, and the clients' own limit.
	tooLarge = regexp.MustCompile(`larger than max|exceeds maximum size|request (body|message) too large`)
)

// export calls an official client, and says what the OTLP specification makes of its
// error. The result's own error names the cause and a remedy, and holds no credential.
func (t *Target) export(ctx context.Context, ownTransport bool, call func(context.Context) error) bounded.Result {
	// A client that is given an HTTP client sets no time-out itself.
	limit := max(t.timeout, time.Minute)
	if ownTransport && t.timeout > 0 {
		limit = t.timeout
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	// If the official client gives up before its time-out, it was asked to wait longer.
	e := exchange{retryAt: time.Now().Add(t.timeout)}
	err := call(e.observe(ctx))
	if err == nil {
		return bounded.Result{Retried: !ownTransport && e.answers.Load() > 1}
	}
	words := err.Error()
	if withStatus, ok := errors.AsType[grpcError](err); ok {
		return t.classifyGRPC(withStatus.GRPCStatus())
	}
	if m := partialSuccess.FindStringSubmatch(words); m != nil {
		rejected, _ := strconv.Atoi(m[2])
		return bounded.Result{Refused: rejected, Err: t.answerError(fmt.Sprint("that it rejected ", rejected), m[1], "")}
	}
	if m := httpAnswer.FindStringSubmatch(words); m != nil {
		code, _ := strconv.Atoi(m[1])
		return t.classifyHTTP(cmp.Or(code, e.status), strings.TrimSuffix(m[2], "(empty)"), time.Until(e.retryAt))
	}
	_, failedToConnect := errors.AsType[*net.OpError](err)
	_, unanswered := errors.AsType[net.Error](err) // which an HTTP client's every error is
	switch {
	case !failedToConnect && (errors.Is(err, context.DeadlineExceeded) || strings.Contains(words, "export timeout")):
		return bounded.Result{Retry: true, TooLarge: e.connected.Load() && e.answers.Load() == 0, Err: t.timeoutError()}
	case unanswered && !errors.Is(err, errNotOTLP), errors.Is(err, io.ErrUnexpectedEOF), ctx.Err() != nil:
		return bounded.Result{Retry: true, Err: t.transportError(err)}
	case tooLarge.MatchString(words):
		return bounded.Result{Refused: bounded.All, TooLarge: true, Err: errors.New("a request is too large for the client's WithMaxRequestSize")}
	default:
		return bounded.Result{Refused: bounded.All, Err: t.answerError("with something that is not OTLP, such as a web page", "", t.addressRemedy())}
	}
}

type grpcError interface {
	error
	GRPCStatus() *status.Status
}

func (t *Target) classifyGRPC(st *status.Status) (result bounded.Result) {
	message, remedy := st.Message(), ""
	if m := httpAnswerGRPC.FindStringSubmatch(message); m != nil {
		code, _ := strconv.Atoi(m[1])
		return t.classifyHTTP(code, "", 0)
	}
	hasRetryInfo := false
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			result.Wait, hasRetryInfo = info.GetRetryDelay().AsDuration(), true
		}
	}
	switch st.Code() {
	case codes.DeadlineExceeded:
		return bounded.Result{Retry: true, Wait: result.Wait, TooLarge: !notConnected.MatchString(message), Err: t.timeoutError()}
	case codes.Canceled, codes.Aborted, codes.OutOfRange, codes.Unavailable, codes.DataLoss:
		if result.Retry = true; notConnected.MatchString(message) {
			result.Err = fmt.Errorf("%.300s; %s", message, t.connectionRemedy(message))
			return result
		}
	case codes.ResourceExhausted:
		if result.Retry, remedy = hasRetryInfo, remedyRate; tooLarge.MatchString(message) {
			result.Retry, result.TooLarge, remedy = false, true, remedySize
		}
	case codes.Unauthenticated, codes.PermissionDenied:
		message, remedy = "", remedyCredentials
	case codes.Unimplemented:
		remedy = t.addressRemedy()
	}
	if result.Err = t.answerError(st.Code().String(), message, remedy); !result.Retry {
		result.Refused = bounded.All
	}
	return result
}

// classifyHTTP takes 0 for a status of which the official client says only that it is retryable.
func (t *Target) classifyHTTP(code int, message string, wait time.Duration) bounded.Result {
	what, remedy := fmt.Sprint(code, " ", http.StatusText(code)), ""
	result := bounded.Result{Refused: bounded.All}
	switch {
	case code == 0:
		result, what = bounded.Result{Retry: true}, "429, 502, 503 or 504"
	case code == http.StatusTooManyRequests:
		result, remedy = bounded.Result{Retry: true, Wait: wait}, remedyRate
	case code == http.StatusBadGateway, code == http.StatusServiceUnavailable, code == http.StatusGatewayTimeout:
		result = bounded.Result{Retry: true, Wait: wait}
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		message, remedy = "", remedyCredentials
	case code == http.StatusRequestEntityTooLarge, code == http.StatusBadRequest && tooLarge.MatchString(message):
		result.TooLarge, remedy = true, remedySize
	case strings.Contains(message, "HTTPS"):
		remedy = remedyTLS
	case code < http.StatusBadRequest, code == http.StatusNotFound, code == http.StatusMethodNotAllowed, code == http.StatusUnsupportedMediaType:
		remedy = t.addressRemedy()
	}
	result.Err = t.answerError(what, message, remedy)
	return result
}

// transportError is for an HTTP request that got no answer. Any error but the
// network's can quote the URL, a server, or the user's code that adds credentials.
func (t *Target) transportError(err error) error {
	why := "no valid answer came"
	if e, ok := errors.AsType[*net.OpError](err); ok {
		why = e.Error()
	} else if e, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		why = e.Error()
	} else if e, ok := errors.AsType[*url.Error](err); ok && !t.mayCarrySecrets() {
		why = e.Err.Error()
	}
	return fmt.Errorf("%.300s; %s", why, t.connectionRemedy(err.Error()))
}
