package main

import (
	"context"
	"log"
	"os"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

func main() {
	ctx, addrs := context.Background(), []string{os.Getenv("ROCKETMQ_NAMESRV")}

	tel, err := otelmq.Start(ctx, otelmq.WithServiceName("orders"), otelmq.WithGlobal())
	check(err)
	defer tel.Shutdown(context.Background())

	p, err := rocketmq.NewProducer(producer.WithNameServer(addrs), tel.ProducerOption())
	check(err)
	check(p.Start())
	defer p.Shutdown()
	_, err = p.SendSync(ctx, primitive.NewMessage("orders", []byte("order 123")))
	check(err)

	done, stop := context.WithCancel(ctx)
	defer stop()
	c, err := rocketmq.NewPushConsumer(consumer.WithNameServer(addrs), consumer.WithGroupName("points"), tel.ConsumerOption())
	check(err)
	check(c.Subscribe("orders", consumer.MessageSelector{},
		func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			log.Printf("got %s", msgs[0].Body) // ctx continues the sender's trace
			stop()
			return consumer.ConsumeSuccess, nil
		}))
	check(c.Start())
	defer c.Shutdown()
	<-done.Done()
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
