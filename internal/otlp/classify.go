package otlp

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/rocketmqotel/rocketmq-otel/internal/bounded"
)

// classify says what the OTLP specification makes of an export's error. The
// result's own error names the cause and a remedy, and holds no credential.
func (c *connection) classify(err error) bounded.Result {
	if err == nil {
		return bounded.Result{}
	}
	if partial, ok := partialSuccessIn(err); ok {
		what := "a warning"
		if partial.RejectedItems > 0 {
			what = "a partial refusal"
		}
		return bounded.Result{Refused: int(max(partial.RejectedItems, 0)), Err: c.answerError(what, partial.ErrorMessage, remedyLog)}
	}
	if e, ok := errors.AsType[*transportError](err); ok {
		return c.classifyTransport(e)
	}
	if e, ok := errors.AsType[*httpError](err); ok {
		return c.classifyHTTP(e)
	}
	if e, ok := errors.AsType[grpcError](err); ok {
		return c.classifyGRPC(e.GRPCStatus())
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return c.classifyTransport(&transportError{cause: err, timedOut: true})
	}
	if e, ok := errors.AsType[*url.Error](err); ok {
		return refused(fmt.Errorf("the HTTP client failed: %w", e.Err)) // without the URL
	}
	// The client sent nothing. The usual cause is its own limit on a request's size.
	return bounded.Result{Refused: bounded.All, Split: true, Err: err}
}

type grpcError interface {
	error
	GRPCStatus() *status.Status
}

func refused(err error) bounded.Result { return bounded.Result{Refused: bounded.All, Err: err} }

func (c *connection) classifyTransport(e *transportError) bounded.Result {
	result := bounded.Result{Retry: true, Split: e.connected}
	if e.timedOut {
		result.Err = c.timeoutError(e.connected)
		return result
	}
	why := e.Error()
	remedy, isSetting := c.connectionRemedy(why)
	if isSetting {
		result.Split = false
	} else if e.connected {
		remedy = "the collector or a proxy ended the request, as it may on a restart or for a request that is too large; if that lasts, " + remedy
	}
	// An error can quote what a server sent back, or come from the user's code that adds credentials.
	unknownWords := e.connected || c.config.Traces.HTTPClient != nil || strings.Contains(why, "per-RPC creds")
	_, isNetwork := errors.AsType[*net.OpError](e.cause)
	_, isTLS := errors.AsType[*tls.CertificateVerificationError](e.cause)
	if unknownWords && !isNetwork && !isTLS && c.mayCarrySecrets() {
		why = "no valid answer came"
	}
	result.Err = fmt.Errorf("%.300s; %s", why, remedy)
	return result
}

func (c *connection) classifyGRPC(st *status.Status) bounded.Result {
	if e := httpErrorIn(st); e != nil {
		return c.classifyHTTP(e)
	}
	result := bounded.Result{Retry: true, Split: true}
	hasRetryInfo := false
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			result.Wait, hasRetryInfo = info.GetRetryDelay().AsDuration(), true
		}
	}
	message := st.Message()
	answer := func(remedy string) error { return c.answerError(st.Code().String(), message, remedy) }
	// The user's own connection has no interceptor to mark transport errors.
	if cc := c.config.GRPCConn; cc != nil && st.Code() == codes.Unavailable && cc.GetState() != connectivity.Ready {
		return c.classifyTransport(&transportError{cause: errors.New("the connection is not ready")})
	}
	switch st.Code() {
	case codes.DeadlineExceeded:
		result.Err = c.timeoutError(true)
	case codes.Unavailable:
		result.Err = answer(remedyUnavailable)
	case codes.OutOfRange:
		result.Err = answer(remedyLog + ", and its limit on a request's size")
	case codes.Canceled, codes.Aborted, codes.DataLoss:
		result.Err = answer(remedyLog)
	case codes.ResourceExhausted:
		if hasRetryInfo {
			result.Err = answer(remedyRate)
			break
		}
		result = refused(answer("if requests are too large, " + c.sizeRemedy() + "; or else " + remedyRate))
		result.Split = saysTooLarge(message)
	case codes.Unauthenticated, codes.PermissionDenied:
		return refused(c.authError(st.Code().String(), message))
	case codes.Unimplemented:
		return refused(answer(c.noReceiverRemedy()))
	default:
		return refused(answer(remedyLog))
	}
	return result
}

func (c *connection) classifyHTTP(e *httpError) bounded.Result {
	what := strings.TrimSpace(fmt.Sprint(e.code, " ", http.StatusText(e.code)))
	answer := func(remedy string) error { return c.answerError(what, e.message, remedy) }
	retry := func(remedy string) bounded.Result {
		return bounded.Result{Retry: true, Split: true, Wait: e.retryAfter, Err: answer(remedy)}
	}
	switch {
	case e.code == http.StatusTooManyRequests:
		return retry(remedyRate)
	case e.code == http.StatusServiceUnavailable:
		return retry(remedyUnavailable)
	case e.code == http.StatusBadGateway, e.code == http.StatusGatewayTimeout:
		return retry(remedyProxy)
	case e.code == http.StatusUnauthorized, e.code == http.StatusForbidden:
		return refused(c.authError(what, e.message))
	case e.code == http.StatusRequestEntityTooLarge, e.code == http.StatusBadRequest && saysTooLarge(e.message):
		return bounded.Result{Refused: bounded.All, Split: true, Err: answer(c.sizeRemedy())}
	case strings.HasPrefix(e.mediaType, "application/grpc"), c.Protocol == GRPC && e.code < http.StatusInternalServerError:
		return refused(answer(c.protocolRemedy()))
	case e.code/100 == 2:
		what += " with " + cmp.Or(map[string]string{"text/html": "a web page", jsonType: "JSON"}[e.mediaType], "a body") + " that is not OTLP"
		return refused(answer(remedyNotACollector))
	case e.code/100 == 3:
		return refused(answer(remedyRedirect))
	case e.code == http.StatusNotFound, e.code == http.StatusMethodNotAllowed, e.code == http.StatusUnsupportedMediaType:
		return refused(answer(c.noReceiverRemedy()))
	case e.code == http.StatusProxyAuthRequired:
		return refused(answer("give the proxy its credentials in HTTP_PROXY, or list the collector in NO_PROXY"))
	}
	return refused(answer(remedyLog))
}
