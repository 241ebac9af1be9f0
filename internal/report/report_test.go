package report_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.opentelemetry.io/otel"

	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

func TestThrottle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lines := make(chan string, 10)
		otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { lines <- err.Error() }))
		after := func(d time.Duration) (said []string) {
			time.Sleep(d)
			for synctest.Wait(); len(lines) > 0; {
				said = append(said, <-lines)
			}
			return said
		}
		throttle := report.New("{n} lost")

		throttle.Add(1, errors.New("first"))
		assert.Equal(t, []string{"rocketmq-otel: 1 lost: first"}, after(0))

		throttle.Add(2, errors.New("second"))
		throttle.Add(3, errors.New("third"))
		assert.Empty(t, after(59*time.Second))
		assert.Equal(t, []string{"rocketmq-otel: 5 lost: third"}, after(time.Second), "the sum, and the latest cause")

		throttle.Mention(errors.New("too soon"))
		assert.Empty(t, after(time.Hour))
		throttle.Mention(errors.New("passing"))
		assert.Equal(t, []string{"rocketmq-otel: 0 lost: passing"}, after(0))

		throttle.Add(4, errors.New("last"))
		throttle.Flush()
		assert.Equal(t, []string{"rocketmq-otel: 4 lost: last"}, after(0))
		throttle.Flush()
		assert.Empty(t, after(time.Hour))
	})
}
