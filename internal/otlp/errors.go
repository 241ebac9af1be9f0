package otlp

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"time"

	"google.golang.org/grpc/status"
)

// A transportError is a request that got no whole answer.
type transportError struct {
	cause     error
	connected bool // so the request may have arrived
	timedOut  bool
}

func (e *transportError) Error() string { return e.cause.Error() }

// An httpError is a response that is not OTLP's success.
type httpError struct {
	code       int
	mediaType  string
	message    string
	retryAfter time.Duration
}

func (e *httpError) Error() string { return fmt.Sprint("HTTP status ", e.code) }

// gRPC has only words for a web server's or a proxy's response.
var httpStatusInGRPC = regexp.MustCompile(`^unexpected HTTP status code received from server: (\d+)`)

func httpErrorIn(st *status.Status) *httpError {
	m := httpStatusInGRPC.FindStringSubmatch(st.Message())
	if m == nil {
		return nil
	}
	code, _ := strconv.Atoi(m[1])
	return &httpError{code: code}
}

// A partialSuccess has the fields of the official clients' error for one.
type partialSuccess struct {
	RejectedItems int64
	ErrorMessage  string
}

func (p partialSuccess) Error() string { return fmt.Sprint(p.RejectedItems, " rejected") }

// partialSuccessIn finds ours, or the official clients', whose types are internal.
func partialSuccessIn(err error) (p partialSuccess, ok bool) {
	if ours := reflect.ValueOf(&p).Elem(); copyFields(ours, reflect.ValueOf(err), ours.Type()) {
		return p, true
	}
	inner := []error{errors.Unwrap(err)}
	if joined, isJoined := err.(interface{ Unwrap() []error }); isJoined {
		inner = joined.Unwrap()
	}
	for _, err := range inner {
		if err != nil && !ok {
			p, ok = partialSuccessIn(err)
		}
	}
	return p, ok
}
