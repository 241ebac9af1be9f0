// Package web shows the hooks beside an application's own provider and otelhttp.
package web

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/rocketmqotel/rocketmq-otel/hooks"
	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	rlog.SetLogLevel("fatal")
	broker, err := broker.Start()
	check(err)
	defer broker.Close()

	// The application's own set-up, which otelhttp and the hooks both find.
	spans := tracetest.NewSpanRecorder()
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))

	p, err := rocketmq.NewProducer(producer.WithNameServer([]string{broker.Addr()}), hooks.New().ProducerOption())
	check(err)
	check(p.Start())
	defer p.Shutdown()

	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders", func(w http.ResponseWriter, r *http.Request) {
		// The request's context makes the send a child of the request.
		if _, err := p.SendSync(r.Context(), primitive.NewMessage("orders", []byte("order 123"))); err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
		}
	})
	otelhttp.NewHandler(mux, "shop").ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/orders", nil))

	send, request := spans.Ended()[0], spans.Ended()[1]
	fmt.Println(send.Name(), "is a child of", request.Name()+":", send.Parent().Equal(request.SpanContext()))
	// Output: send orders is a child of POST /orders: true
}
