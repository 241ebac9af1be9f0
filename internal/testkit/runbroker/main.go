// Command runbroker runs the embedded broker for tests that cannot import it.
// It prints its address, and stops when its standard input is closed.
package main

import (
	"fmt"
	"io"
	"log"
	"os"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/broker"
)

func main() {
	b, err := broker.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
	fmt.Println(b.Addr())
	_, _ = io.Copy(io.Discard, os.Stdin)
}
