package otelmq

import (
	"context"
	"os"
	"time"
)

// ProgramVariable turns the test binary into a program that ends one span, and
// shuts down within the variable's duration.
const ProgramVariable = "OTELMQ_TEST_PROGRAM"

// This runs before package harness's init, which replaces the default error handler.
func init() {
	deadline, err := time.ParseDuration(os.Getenv(ProgramVariable))
	if err != nil {
		return
	}
	tel, err := Start(context.Background())
	if err != nil {
		panic(err)
	}
	_, span := tel.TracerProvider().Tracer("test").Start(context.Background(), "span")
	span.End()
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	_ = tel.Shutdown(ctx)
	cancel()
	os.Exit(0)
}
